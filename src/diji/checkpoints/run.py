"""diji's own folder format, which docs/run-folder.md describes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from diji.checkpoints.prompts import Framing
from diji.errors import DijiError, describe_invalid
from diji.models.config import ModelConfig

FORMAT, FORMAT_VERSION = "diji", 1
WEIGHTS, BASE = "model.safetensors", "base"
TOKENIZERS = {"own": "tokenizer.model", "json": "tokenizer.json", "base": BASE}
"""SentencePiece's file, that of `tokenizers`, or a folder with the files of a hub model, less its weights."""


class RunConfig(BaseModel):
    """The content of config.json."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    task: str
    model: ModelConfig
    tokenizer: Literal["own", "json", "base"]
    framing: Framing
    start_token: NonNegativeInt
    search: dict[str, Any]
    """Values for `SearchSettings`."""
    chat_template: str | None = None
    """If the model was taught to chat with another than its base's."""
    training: dict[str, Any]
    """What was asked for and what was picked. Running the model needs none of it."""


def read_run_config(stored: dict[str, Any], name: str) -> RunConfig | None:
    """None if this is some other config.json."""
    if stored.get("format") != FORMAT:
        return None
    if (version := stored.get("format_version")) != FORMAT_VERSION:
        raise DijiError(f"{name} has format version {version!r}, and this diji reads {FORMAT_VERSION}: upgrade diji")
    try:
        return RunConfig(**stored)
    except ValidationError as error:
        raise DijiError(f"{name} has a damaged config.json ({describe_invalid(error)}): restore it") from None
