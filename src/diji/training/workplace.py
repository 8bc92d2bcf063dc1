"""A folder that one command at a time works in, and in which each file appears whole."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import ClassVar

import filelock

from diji.errors import DijiError
from diji.storage import replacing


class Workplace:
    WORK: ClassVar[str]
    """The folder inside it that has the lock and the drafts."""
    WORKER: ClassVar[str]
    """What a message calls the command."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock, self.drafts = path, path / self.WORK / "lock", path / self.WORK / "drafts"

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def names(self) -> set[str]:
        """Of what it holds."""
        if self.path.exists() and not self.path.is_dir():
            raise DijiError(f"{self.path} is a file: give --out a folder")
        return {entry.name for entry in self.path.iterdir()} - {".DS_Store"} if self.path.exists() else set()

    def taken_by(self, names: set[str]) -> DijiError:
        return DijiError(f"{self.path} holds other files, such as {min(names)}: give --out a new or empty folder")

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the lock when its process dies, however that happens."""
        self.lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.lock, blocking=False).acquire()
        except filelock.Timeout:
            remedy = "wait for it, or choose another --out"
            raise DijiError(f"another {self.WORKER} is working on {self.path}: {remedy}") from None
        with lock:
            shutil.rmtree(self.drafts, ignore_errors=True)
            self.drafts.mkdir()
            yield

    def writing(self, name: str) -> AbstractContextManager[Path]:
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        return replacing(self / name, self.drafts)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8")
