"""Writing files whole, and the cache folder, which may be deleted at any time."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from diji.errors import DijiError

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("DIJI_CACHE") or platformdirs.user_cache_dir("diji")) / name


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def source_digest(*packages: str | Path) -> str:
    """Changes with any source file of these packages of diji's, so that no cache outlives the code that made it."""
    return digest(*(content_digest(Path(__file__).parent / package, "*.py") for package in packages))


def content_digest(folder: Path, pattern: str) -> str:
    return digest(*(hashlib.sha256(file.read_bytes()).digest() for file in sorted(folder.rglob(pattern))))


@contextmanager
def replacing(path: Path, drafts: Path | None = None, durable: bool = True) -> Iterator[Path]:
    """Where to write a file or a folder that then becomes `path` in one step. If `durable`, a power cut is safe too."""
    with tempfile.TemporaryDirectory(dir=drafts or path.parent) as folder:
        yield (draft := Path(folder) / path.name)
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]) if durable else ():
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def replacing_output(path: Path) -> Iterator[Path]:
    """`replacing`, for a file that the user named. Entered before the work, it shows a bad path at once."""
    try:
        if path == Path("-") or (path.exists() and not path.is_file()):
            raise DijiError(f"{path} is no ordinary file: give the name of a file to write")
        if not path.parent.is_dir():
            raise DijiError(f"cannot write {path}: there is no folder {path.parent}, so make it first")
        with replacing(path.resolve()) as draft:
            yield draft
    except OSError as error:
        raise DijiError(f"cannot write {path}: {error.strerror}") from None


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
