"""The terms of a comparison: what all its runs share, and each model's size. They are settled once, and stored."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.run import RunConfig
from diji.errors import DijiError
from diji.insight.compare.entries import LAYERS, Entry, applicable, spelt
from diji.insight.compare.exam import Exam
from diji.insight.compare.folder import TERMS, ComparisonFolder
from diji.insight.compare.matching import configured, matched
from diji.models.build import count_weights
from diji.models.config import ModelConfig, preset_settings
from diji.training import plan
from diji.training.folder import RunFolder
from diji.training.hardware import Hardware
from diji.training.preparation import prepare
from diji.training.request import DEFAULT_PRESETS, NEW_FOLDER, Request
from diji.training.tasks.translation import Translation

REFERENCE = DEFAULT_PRESETS["translate"]
_SHARED_PICKS = ("minutes", "steps", "batch_tokens", "warmup_steps", "validations", "subword_dropout")


class Terms(BaseModel):
    format_version: Literal[1] = 1
    asked: dict[str, Any]
    """The user's settings, budget and number of parameters."""
    digest: str
    """Of the training and validation pairs."""
    reference: ModelConfig
    """The model that `diji train` would pick."""
    parameters: int
    shared: dict[str, Any]
    """The settings of every run: the user's, over what `diji train` would pick."""
    entries: dict[str, dict[str, Any]] = {}
    """By name, all the settings that each is trained with, but for the seed."""

    def admit(self, entry: Entry) -> None:
        if entry.name not in self.entries:
            settings = self._layers(entry) | applicable(entry.preset, self.shared) | entry.settings
            self.entries[entry.name] = settings | matched(entry.preset, settings, self.reference, self.parameters)

    def _layers(self, entry: Entry) -> dict[str, int]:
        """A preset that names its own depth keeps it."""
        return {key: preset_settings(entry.preset).get(key, getattr(self.reference, key)) for key in LAYERS}

    def config(self, entry: Entry) -> ModelConfig:
        return configured(entry.preset, self.entries[entry.name], self.reference.vocab_size)


def settle_terms(
    folder: ComparisonFolder,
    request: Request,
    parameters: int | None,
    task: Translation,
    exam: Exam,
    hardware: Hardware,
) -> Terms:
    """Those in the folder, if it has any and they were asked for in the same way."""
    settings = {key: value for key, value in (request.model | request.recipe).items() if key != "seed"}
    asked = settings | ({"parameters": parameters} if parameters else {})
    if (folder / TERMS).exists():
        return _stored(folder, asked, task.digest)
    request = replace(request, model=applicable(REFERENCE, request.model))
    run = _rehearsal(folder, request, task, exam, hardware)
    if parameters:
        request = replace(request, model=_size_near(parameters, run.model.vocab_size) | request.model)
        run = _rehearsal(folder, request, task, exam, hardware)
    picks = {key: value for key in _SHARED_PICKS if (value := run.training["recipe"][key]) is not None}
    # Stopping early would give one model less of the budget than another.
    shared = picks | run.model.model_dump(include={"dropout", "max_length"}) | {"patience": 0} | settings
    parameters = parameters or count_weights(run.model)
    return Terms(asked=asked, digest=task.digest, reference=run.model, parameters=parameters, shared=shared)


def _rehearsal(
    folder: ComparisonFolder, request: Request, task: Translation, exam: Exam, hardware: Hardware
) -> RunConfig:
    """Begins a run of the default preset, to learn what the trainer picks for this data and budget."""
    with tempfile.TemporaryDirectory(dir=folder.drafts) as path, (run := RunFolder(Path(path))).held():
        prepare(run, request, task, None, hardware)
        exam.check_fits(checkpoint := Checkpoint(path))
    assert checkpoint.run
    return checkpoint.run


def _size_near(parameters: int, vocabulary: int) -> dict[str, int]:
    sizes = [dict(zip(("d_model", *LAYERS), size, strict=True)) for size in plan.SIZES]
    return min(sizes, key=lambda size: abs(count_weights(configured(REFERENCE, size, vocabulary)) - parameters))


def _stored(folder: ComparisonFolder, asked: dict[str, Any], digest: str) -> Terms:
    try:
        terms = Terms.model_validate_json((folder / TERMS).read_bytes())
    except ValidationError:
        raise DijiError(f"{folder / TERMS} is damaged, or from a newer release: give a new --out") from None
    for key in (*asked, *terms.asked):
        if asked.get(key) != terms.asked.get(key):
            had, has = (f"{key}={spelt(side[key])}" if key in side else f"no {key}" for side in (terms.asked, asked))
            raise DijiError(f"{folder.path} holds a comparison with {had}, and this command has {has}: {NEW_FOLDER}")
    if digest != terms.digest:
        raise DijiError(f"{folder.path} holds a comparison on other training or validation data: {NEW_FOLDER}")
    return terms
