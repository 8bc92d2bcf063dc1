"""Writing files whole, and the cache folder, which may be deleted at any time."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("DIJI_CACHE") or platformdirs.user_cache_dir("diji")) / name


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def source_digest(*packages: str | Path) -> str:
    """Changes with any source file of these packages of diji's, so that no cache outlives the code that made it."""
    files = (file for package in packages for file in sorted((Path(__file__).parent / package).rglob("*.py")))
    return digest(*(hashlib.sha256(file.read_bytes()).digest() for file in files))


@contextmanager
def replacing(path: Path, drafts: Path | None = None, durable: bool = True) -> Iterator[Path]:
    """Where to write a file or a folder that then becomes `path` in one step. If `durable`, a power cut is safe too."""
    with tempfile.TemporaryDirectory(dir=drafts or path.parent) as folder:
        yield (draft := Path(folder) / path.name)
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]) if durable else ():
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        draft.replace(path)


def write_cached(path: Path, chunks: Iterable[bytes | memoryview]) -> bool:
    """Write the whole file or none of it. A cache that cannot be written costs only time, so this never raises."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as draft, draft.open("wb") as file:
            file.writelines(chunks)
    except OSError as error:
        log.warning("cannot write %s (%s): set DIJI_CACHE to a writable folder to start faster", path, error.strerror)
        return False
    return True
