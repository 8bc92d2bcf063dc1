"""`diji.train`: from the user's files to a trained model in a run folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, ValidationError

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.weights import load_own_module
from diji.engines.cpu.compiler import entry_point
from diji.errors import DijiError, describe_invalid
from diji.models.config import ModelConfig
from diji.models.transformer import Transformer
from diji.tasks.model import Model, load
from diji.text.columns import Wanted
from diji.training import announcements
from diji.training.data.survey import Survey, survey
from diji.training.display import Display
from diji.training.folder import RESUME, START, RunFolder
from diji.training.hardware import Hardware, find_hardware
from diji.training.loop import Loop
from diji.training.preparation import prepare
from diji.training.processes import joined
from diji.training.progress import Progress
from diji.training.records import check_tensorboard
from diji.training.request import Request, check_same_data, make_request
from diji.training.settings import Recipe, make_recipe, read_settings
from diji.training.signals import deferred_signals
from diji.training.trainer import training
from diji.training.translation import TranslationTask

Files = Path | Sequence[Path]


def train(data: str | Path | Sequence[str | Path], out: str | Path, **options: Any) -> Model:
    """Train a translator, or go on with the run in `out`, and load the result. The options are those of `Command`."""
    try:
        command = Command.model_validate(
            {"data": data, "out": out} | {key: value for key, value in options.items() if value is not None}
        )
    except ValidationError as error:
        raise DijiError(f"bad option {describe_invalid(error)}") from None
    command.run()
    return load(command.out, device=command.device, threads=command.threads)


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    data: Files
    """Two aligned text files, or one TSV, CSV, JSON Lines or TMX file."""
    out: Path
    valid: Files = ()
    task: str = "translate"
    source: str | None = None
    target: str | None = None
    columns: str | None = None
    encoding: str = "utf-8"
    preset: str | None = None
    init: str | Path | None = None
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

    def run(self, started: float | None = None) -> None:
        """A time budget counts from `started`, by `time.monotonic`, or else from now."""
        started = started or time.monotonic()
        if self.task != "translate":
            raise DijiError(f"diji cannot train for the task {self.task!r}: the only one is translate")
        settings = (read_settings(self.config.expanduser()) if self.config else {}) | dict(self.settings or {})
        request = make_request(self.preset, self.init, settings, minutes=self.minutes, steps=self.steps, seed=self.seed)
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
        wanted, keep = Wanted(self.source, self.target, self.columns), request.checked.keep_misaligned
        corpus = survey(_paths(self.data), _paths(self.valid), wanted, self.encoding, keep_misaligned=keep)
        with nullcontext() if folder.summary() and not (folder / RESUME).exists() else folder.held():
            if run := folder.config():
                request.check_same_settings(run, folder.path)
                check_same_data(run, corpus.digest, (corpus.source, corpus.target), folder.path)
            if progress := folder.summary():
                hardware.processes.shared(None)
            else:
                announcements.corpus(display, corpus)
                with nullcontext() if run else folder.beginning():
                    if not run:
                        announcements.findings(display, corpus.findings)
                        announcements.findings(display, prepare(folder, request, corpus, init, hardware))
                    progress = self._loop(folder, request, corpus, hardware, display, started)
        announcements.result(display, progress, folder.path)

    def _loop(
        self, folder: RunFolder, request: Request, corpus: Survey, hardware: Hardware, display: Display, started: float
    ) -> Progress:
        checkpoint = Checkpoint(folder.path)
        assert checkpoint.run
        recipe = make_recipe(**checkpoint.run.training["recipe"] | request.recipe)
        task = TranslationTask(checkpoint, folder.tokens(), corpus.valid, recipe, hardware)
        if self.init:
            module = load_own_module(folder / START, checkpoint.config, "float32")
        else:
            module = _new_module(checkpoint.config, recipe)
        announcements.picks(display, module, recipe, hardware)
        hardware.processes.shared((checkpoint.config, recipe, task.batches.longest))
        if hardware.device == "cpu":
            entry_point()  # now, or the first validation would seem slow, and too much time be kept for the last
        with training(module, recipe, hardware, task.batches.longest) as trainer:
            return Loop(trainer, task, folder, display, started, self.tensorboard, tunes=bool(self.init)).run()


def _follow(hardware: Hardware) -> None:
    if (start := hardware.processes.shared()) is None:
        return
    config, recipe, longest = start
    with training(_new_module(config, recipe), recipe, hardware, longest) as trainer, deferred_signals():
        trainer.synchronise()
        while order := hardware.processes.shared():
            trainer.step(order)


def _new_module(config: ModelConfig, recipe: Recipe) -> Transformer:
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        return Transformer(config)


def _paths(files: Files) -> list[Path]:
    return [file.expanduser() for file in ([files] if isinstance(files, Path) else files)]
