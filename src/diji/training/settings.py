"""How a model is trained, and the user's ways of saying so."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
)

from diji.errors import DijiError, describe_invalid
from diji.models.config import ModelConfig, make_config
from diji.text.lines import read_text

_OPTIONS = {
    "columns",
    "device",
    "encoding",
    "from",
    "init",
    "out",
    "precision",
    "preset",
    "task",
    "threads",
    "to",
    "valid",
}
_OTHER_NAMES = {"lr": "learning_rate", "epochs": "steps", "hidden_size": "d_model", "wd": "weight_decay"}


class Recipe(BaseModel):
    """`plan.py` picks the batch, the learning rate, the warm-up and the validations in place of these defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    minutes: float | None = Field(None, gt=0, le=1e7)
    steps: int | None = Field(None, ge=1, le=10**12)
    seed: int = Field(1, ge=0, lt=1 << 63)

    tokenizer: Literal["subword", "character"] = "subword"
    max_tokens: int = Field(256, ge=1, le=8192)
    """Longer examples are left out. A plain text is cut into stretches of this many."""
    keep_misaligned: bool = False
    subword_dropout: float = Field(0.0, ge=0, lt=1)
    """The chance that a piece is cut into the two that it was merged from."""
    batch_tokens: int = Field(2048, ge=1, le=1 << 24)
    """Target tokens in a step, over all processes."""
    part_tokens: int = Field(1024, ge=1, le=1 << 18)
    """Tokens that go through the model at once. A step adds up the gradients of as many parts as it needs."""

    label_smoothing: float = Field(0.1, ge=0, lt=1)
    consistency: float = Field(0.0, ge=0, le=100)
    """Above 0, each example goes through the model twice, and this weighs their disagreement (R-Drop)."""
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(0.005, gt=0, le=100)
    """At its peak."""
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup_steps: int = Field(100, ge=0, le=10**12)
    weight_decay: float = Field(0.15, ge=0, le=100)
    clip: NonNegativeFloat = 1.0
    """The gradient's largest norm; 0 for no limit."""
    muon_momentum: float = Field(0.9, ge=0, lt=1)
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    adam_beta2: float = Field(0.98, ge=0, lt=1)
    averaging: float = Field(0.1, ge=0, le=1)
    """The saved weights are a running average over about this share of the steps so far."""
    lora_rank: int = Field(0, ge=0, le=1024)
    """Above 0, only a correction of this rank to each matrix is trained."""

    validations: int = Field(5, ge=1, le=100_000)
    """Spread evenly over the budget."""
    patience: NonNegativeInt = 5
    """Stop after this many validations in a row without a better BLEU; 0 never stops."""


def make_recipe(**settings: Any) -> Recipe:
    try:
        return Recipe(**settings)
    except ValidationError as error:
        raise DijiError(f"bad training setting {describe_invalid(error)}") from None


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's settings and the recipe's, checked, and as values of their own types."""
    known = [*ModelConfig.model_fields, *Recipe.model_fields]
    for key in settings:
        if key not in known:
            raise DijiError(f"there is no setting {key!r}: {_hint(str(key).lower(), known)}")
    model, recipe = (
        {key: settings[key] for key in kind.model_fields if key in settings} for kind in (ModelConfig, Recipe)
    )
    checked = make_config(**{"vocab_size": 1} | model), make_recipe(**recipe)
    return checked[0].model_dump(include=set(model)), checked[1].model_dump(include=set(recipe))


def _hint(key: str, known: list[str]) -> str:
    if key in _OPTIONS:
        return f"use the option --{key}"
    return f"did you mean {_OTHER_NAMES.get(key) or difflib.get_close_matches(key, known, n=1, cutoff=0)[0]}?"


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE`, as after --set. Pydantic gives each value its type."""
    settings = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise DijiError(f"--set {assignment} has no value: write KEY=VALUE, as in --set dropout=0.2")
        settings[key] = None if value.lower() == "none" and key not in ("positions", "norm") else value
    return settings


def read_settings(path: Path) -> dict[str, Any]:
    """A TOML file. Its keys may stand alone, or under [model] and [training]."""
    try:
        settings = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DijiError(f"{path} is not valid TOML ({error}): write one `key = value` on each line") from None
    for name in ("model", "training"):
        if isinstance(settings.get(name), dict):
            if twice := settings.keys() & (table := settings.pop(name)).keys():
                raise DijiError(f"{path} sets {min(twice)} twice: keep one")
            settings |= table
    return settings
