"""The cache folder. Everything in it can be made again, so it may be deleted at any time."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("DIJI_CACHE") or platformdirs.user_cache_dir("diji")) / name


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def source_digest(*packages: str) -> str:
    """Changes with any source file of these packages of diji's, so that no cache outlives the code that made it."""
    files = (file for package in packages for file in sorted((Path(__file__).parent / package).rglob("*.py")))
    return digest(*(hashlib.sha256(file.read_bytes()).digest() for file in files))


def write_cached(path: Path, chunks: Iterable[bytes | memoryview]) -> bool:
    """Write the whole file or none of it. A cache that cannot be written costs only time, so this never raises."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with (draft := Path(folder) / path.name).open("wb") as file:
                file.writelines(chunks)
            draft.replace(path)
    except OSError as error:
        log.warning("cannot write %s (%s): set DIJI_CACHE to a writable folder to start faster", path, error.strerror)
        return False
    return True
