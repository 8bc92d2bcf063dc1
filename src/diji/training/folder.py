"""A run folder while it is being trained. Whenever the process dies, what it leaves can be taken up again."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import safetensors
from torch import Tensor

from diji.checkpoints.files import CONFIG, ModelFiles
from diji.checkpoints.run import BASE, TOKENIZERS, WEIGHTS, RunConfig, read_run_config
from diji.checkpoints.weights import write_tensors
from diji.errors import DijiError
from diji.training.data.tokens import TokenPairs
from diji.training.progress import Progress
from diji.training.workplace import Workplace

METRICS, CURVES, FINDINGS, SUMMARY = "metrics.jsonl", "curves.png", "findings.jsonl", "summary.json"
TENSORBOARD = "tensorboard"
RESUME = "resume"
"""What only an unfinished run needs."""
TOKENS, START, STATE = (f"{RESUME}/{name}" for name in ("tokens", "start.safetensors", "state.safetensors"))


class RunFolder(Workplace):
    WORK, WORKER = RESUME, "trainer"

    def config(self) -> RunConfig | None:
        """None if no run has begun here. A folder that holds anything else is refused."""
        names = self.names()
        if CONFIG in names and (run := read_run_config(ModelFiles(self.path).json(CONFIG), str(self.path))):
            return run
        is_half_prepared = self.lock.exists() and names <= {RESUME, FINDINGS, *TOKENIZERS.values()}
        is_bare = names == {RESUME} and not any((self / RESUME).iterdir())
        if names and not is_half_prepared and not is_bare:
            raise self.taken_by(names)
        return None

    def summary(self) -> Progress | None:
        """None until the run has ended."""
        try:
            return Progress.model_validate_json((self / SUMMARY).read_bytes()) if (self / SUMMARY).exists() else None
        except ValueError:
            raise DijiError(f"{self / SUMMARY} is damaged: the run has ended, and its model does not need it") from None

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self / METRICS).read_bytes().splitlines()]

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as afterwards, super().held():
            afterwards.callback(self._tidy_up)  # only by the lock's holder, and once it has let go
            yield

    def _tidy_up(self) -> None:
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
        except FileNotFoundError, ValueError:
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
        except safetensors.SafetensorError, RuntimeError, ValueError, KeyError:
            raise self._lost(STATE) from None
