"""A run folder while it is being trained. Whenever the process dies, what it leaves can be taken up again."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import filelock
import safetensors
from torch import Tensor

from diji.checkpoints.files import CONFIG, ModelFiles
from diji.checkpoints.run import BASE, TOKENIZERS, WEIGHTS, RunConfig, read_run_config
from diji.checkpoints.weights import write_tensors
from diji.errors import DijiError
from diji.storage import replacing
from diji.training.data.tokens import TokenPairs
from diji.training.progress import Progress

METRICS, CURVES, FINDINGS, SUMMARY, TENSORBOARD = (
    "metrics.jsonl",
    "curves.png",
    "findings.jsonl",
    "summary.json",
    "tensorboard",
)
RESUME = "resume"
"""What only an unfinished run needs."""
LOCK, DRAFTS, TOKENS, START, STATE = (
    f"{RESUME}/{name}" for name in ("lock", "drafts", "tokens", "start.safetensors", "state.safetensors")
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def config(self) -> RunConfig | None:
        """None if no run has begun here. A folder that holds anything else is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise DijiError(f"{self.path} is a file: give --out a folder")
        names = {entry.name for entry in self.path.iterdir()} - {".DS_Store"} if self.path.exists() else set()
        if CONFIG in names and (run := read_run_config(ModelFiles(self.path).json(CONFIG), str(self.path))):
            return run
        if (
            names
            and not ((self / LOCK).exists() and names <= {RESUME, FINDINGS, *TOKENIZERS.values()})
            and not self._bare(names)
        ):
            raise DijiError(f"{self.path} holds other files, such as {min(names)}: give --out a new or empty folder")
        return None

    def _bare(self, names: set[str]) -> bool:
        return names == {RESUME} and not any((self / RESUME).iterdir())

    def summary(self) -> Progress | None:
        """None until the run has ended."""
        try:
            return Progress.model_validate_json((self / SUMMARY).read_bytes()) if (self / SUMMARY).exists() else None
        except ValueError:
            raise DijiError(f"{self / SUMMARY} is damaged: the run has ended, and its model does not need it") from None

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the lock when its process dies, however that happens."""
        (self / RESUME).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self / LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DijiError(
                f"another trainer is working on {self.path}: wait for it, or choose another --out"
            ) from None
        try:
            shutil.rmtree(self / DRAFTS, ignore_errors=True)
            (self / DRAFTS).mkdir()
            yield
        finally:
            lock.release()
            if (self / SUMMARY).exists():
                shutil.rmtree(self / RESUME, ignore_errors=True)

    @contextmanager
    def beginning(self) -> Iterator[None]:
        """If a mistake ends the run before its first checkpoint, the folder is left free for the mended command."""
        self._clear()
        try:
            yield
        except DijiError:
            if not (self / STATE).exists():
                self._clear()
            raise

    def writing(self, name: str) -> AbstractContextManager[Path]:
        return replacing(self / name, self / DRAFTS)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8")

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
        with self.writing(name) as draft:
            write_tensors(draft, tensors, metadata)

    def _clear(self) -> None:
        for name in (CONFIG, TOKENIZERS["own"], TOKENIZERS["json"], FINDINGS, METRICS, START):
            (self / name).unlink(missing_ok=True)
        for name in (BASE, TOKENS, TENSORBOARD):
            shutil.rmtree(self / name, ignore_errors=True)

    def tokens(self) -> TokenPairs:
        try:
            return TokenPairs(self / TOKENS)
        except (FileNotFoundError, ValueError):
            raise self._lost(TOKENS) from None

    def _lost(self, name: str) -> DijiError:
        remedy = f"give --init {self.path} and a new --out" if (self / WEIGHTS).exists() else "give a new --out"
        return DijiError(f"{self / name} is missing or damaged, so training cannot go on: {remedy}")

    def save(self, state: Mapping[str, Tensor], progress: Progress) -> None:
        self.write_tensors(STATE, state, {"progress": progress.model_dump_json()})

    def restore(self, state: Mapping[str, Tensor]) -> Progress:
        """Fills `state`'s tensors, if there is a checkpoint."""
        if not (self / STATE).exists():
            if (self / WEIGHTS).exists():
                raise self._lost(STATE)
            return Progress()
        try:
            with safetensors.safe_open(self / STATE, "pt") as file:
                for name, tensor in state.items():
                    tensor.copy_(file.get_tensor(name))
                return Progress.model_validate_json(file.metadata()["progress"])
        except (safetensors.SafetensorError, RuntimeError, ValueError, KeyError):
            raise self._lost(STATE) from None
