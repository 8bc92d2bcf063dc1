"""`diji.train`: from the user's files to a trained model in a run folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.weights import assembled, load_own_module
from diji.errors import DijiError, describe_invalid
from diji.tasks.model import Model, load, load_unsaved
from diji.text.columns import Wanted
from diji.training import announcements
from diji.training.display import Display
from diji.training.folder import RESUME, START, RunFolder
from diji.training.hardware import Hardware, find_hardware
from diji.training.loop import Loop
from diji.training.preparation import new_module, prepare
from diji.training.processes import joined
from diji.training.progress import Progress
from diji.training.records import check_tensorboard
from diji.training.request import Request, check_same_data, make_request
from diji.training.settings import make_recipe, read_settings
from diji.training.signals import deferred_signals
from diji.training.tasks.base import Data, Report, Task
from diji.training.tasks.classification import Classification
from diji.training.tasks.language import Filling, Generation
from diji.training.tasks.translation import Translation
from diji.training.trainer import training

Files = Path | Sequence[Path]
TASKS: dict[str, type[Task]] = {
    "translate": Translation,
    "generate": Generation,
    "fill": Filling,
    "classify": Classification,
}


def train(data: str | Path | Sequence[str | Path], out: str | Path, **options: Any) -> Model:
    """Train a model, or go on with the run in `out`, and load the result. The options are those of `Command`."""
    command = Command.checked(data=data, out=out, **options)
    command.run()
    return load(command.out, device=command.device, threads=command.threads)


class Options(BaseModel):
    """Those of every command that trains."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    data: Files
    out: Path
    valid: Files = ()
    source: str | None = None
    target: str | None = None
    columns: str | None = None
    encoding: str = "utf-8"
    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    config: Path | None = None
    """A TOML file of settings."""
    settings: Mapping[str, Any] | None = None
    """Fields of `ModelConfig` and `Recipe`. They win over the file's."""
    tensorboard: bool = False
    quiet: bool = False
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None

    @classmethod
    def checked(cls, **options: Any) -> Self:
        """None leaves an option at its default."""
        try:
            return cls.model_validate({key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            raise DijiError(f"bad option {describe_invalid(error)}") from None

    def all_settings(self) -> dict[str, Any]:
        return (read_settings(self.config.expanduser()) if self.config else {}) | dict(self.settings or {})

    def request(self, task: str, preset: str | None, init: str | Path | None, settings: Mapping[str, Any]) -> Request:
        return make_request(task, preset, init, settings, minutes=self.minutes, steps=self.steps, seed=self.seed)

    def files(self) -> Data:
        return Data(paths(self.data), paths(self.valid), Wanted(self.source, self.target, self.columns), self.encoding)


class Command(Options):
    task: str = "translate"
    preset: str | None = None
    init: str | Path | None = None

    def run(self, started: float | None = None) -> None:
        """A time budget counts from `started`, by `time.monotonic`, or else from now."""
        started = started or time.monotonic()
        request = self.request(self.task, self.preset, self.init, self.all_settings())
        if self.tensorboard:
            check_tensorboard()
        with joined(self.device) as processes:
            hardware = find_hardware(self.device, self.precision, self.threads, processes)
            if processes.rank:
                _follow(hardware)
                return
            folder = RunFolder(self.out.expanduser())
            try:
                self._lead(folder, request, hardware, started)
            except OSError as error:
                remedy = "mend that, and the same command goes on from its last checkpoint"
                raise DijiError(f"cannot write to {folder.path} ({error.strerror or error}): {remedy}") from None

    def _lead(self, folder: RunFolder, request: Request, hardware: Hardware, started: float) -> None:
        display = Display(self.quiet)
        if run := folder.config():  # so that a mistake shows before a large corpus is read
            request.check_same_settings(run, folder.path)
        init = Checkpoint(request.init) if request.init and not run else None
        task = TASKS[self.task](self.files(), request.checked)
        with nullcontext() if folder.summary() and not (folder / RESUME).exists() else folder.held():
            if run := folder.config():
                request.check_same_settings(run, folder.path)
                check_same_data(run, task.digest, task.languages, folder.path)
            if progress := folder.summary():
                hardware.processes.shared(None)
            else:
                task.announce(display)
                with nullcontext() if run else folder.beginning():
                    if not run:
                        announcements.findings(display, surveyed := list(task.findings))
                        prepare(folder, request, task, init, hardware)
                        announcements.findings(display, task.findings[len(surveyed) :])
                    progress = self._loop(folder, request, task, hardware, display, started)
        announcements.result(display, progress, folder.path)

    def _loop(
        self, folder: RunFolder, request: Request, task: Task, hardware: Hardware, display: Display, started: float
    ) -> Progress:
        checkpoint = Checkpoint(folder.path)
        assert checkpoint.run
        recipe = make_recipe(**checkpoint.run.training["recipe"] | request.recipe)
        batches, hardware = task.batches(checkpoint, folder.tokens(), recipe), hardware.for_model(checkpoint.config)

        def validate(weights: dict[str, Tensor]) -> Report:
            precision = "bfloat16" if hardware.uses_triton else "auto"
            module = assembled(checkpoint.config, weights, str, folder.path)
            return task.validate(load_unsaved(checkpoint, module, hardware.device, precision, hardware.threads))

        if self.init:
            module = load_own_module(folder / START, checkpoint.config, "float32")
        else:
            module = new_module(checkpoint.config, recipe.seed)
        announcements.picks(display, module, recipe, hardware)
        hardware.processes.shared((checkpoint.config, recipe, batches.longest))
        if hardware.device == "cpu" and checkpoint.config.architecture == "transformer":
            from diji.engines.cpu.compiler import entry_point

            entry_point()  # now, or the first validation would seem slow, and too much time be kept for the last
        with training(module, recipe, hardware, batches.longest) as trainer:
            return Loop(
                trainer, batches, validate, folder, display, started, self.tensorboard, tunes=bool(self.init)
            ).run()


def _follow(hardware: Hardware) -> None:
    if (start := hardware.processes.shared()) is None:
        return
    config, recipe, longest = start
    module = new_module(config, recipe.seed)
    with training(module, recipe, hardware.for_model(config), longest) as trainer, deferred_signals():
        trainer.synchronise()
        while order := hardware.processes.shared():
            trainer.step(order)


def paths(files: Files) -> list[Path]:
    return [file.expanduser() for file in ([files] if isinstance(files, Path) else files)]
