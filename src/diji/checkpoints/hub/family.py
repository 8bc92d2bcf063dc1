"""What diji must know of a family of checkpoints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.prompts import Prompts
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.text.tokenizers import Tokenizer

Stored = Mapping[str, Any]
"""The content of config.json."""

SOURCE_EMBEDDING, TARGET_EMBEDDING, OUTPUT = "encoder.embedding.weight", "decoder.embedding.weight", "output.weight"

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "swish",
    "swish": "swish",
}
GATED = {"relu": "reglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh", "swish": "swiglu"}


@dataclass(frozen=True)
class Family:
    defaults: dict[str, Any]
    """What transformers assumes for a key that config.json leaves out."""
    config: Callable[[Stored], ModelConfig]
    stored: Callable[[ModelConfig], dict[str, Any]]
    """The nearest config.json to a configuration. Reading it back shows what the family cannot say."""
    names: Callable[[ModelConfig], dict[str, str]]
    """From diji's name for a module or parameter to the checkpoint's. It is one to one, so it reads both ways."""
    tokenizer: Callable[[ModelFiles], Tokenizer]
    prompts: Callable[[ModelFiles, Stored, Tokenizer], Prompts]
    shared_embedding: str | None = None
    """Where the family keeps the table of both stacks."""
    prefix: str = ""
    """Starts most names, except in a checkpoint that was saved without its output layer."""
    redundant: tuple[str, ...] = ()
    """Endings of the names of stored tensors that play no part."""
    fused: Mapping[str, int] = field(default_factory=dict)
    """Layers that hold this many of diji's, one above the other. `names` adds .0, .1 and so on to them."""
    transposed: tuple[str, ...] = ()
    """Layers whose matrix is stored as (inputs, outputs)."""


class SettingNames(dict[str, str]):
    """From a field of `ModelConfig` to the key in config.json that holds the same value."""

    def read(self, stored: Stored) -> dict[str, Any]:
        return {ours: stored[theirs] for ours, theirs in self.items()}

    def write(self, config: ModelConfig) -> dict[str, Any]:
        return {theirs: getattr(config, ours) for ours, theirs in self.items()}


def refuse_unless(stored: Stored, supported: Stored) -> None:
    for key, value in supported.items():
        if stored.get(key) not in (None, value):
            raise DijiError(f"the model sets {key}={stored[key]!r}, which diji does not implement: use another model")


def activation(key: str, name: str) -> str:
    if name not in _ACTIVATIONS:
        raise DijiError(f"the model's {key} uses {name!r}, which diji lacks: it has {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def activation_name(function: str) -> str:
    """transformers' name. A gated form has none, and gets one that will not read back as it."""
    return next((theirs for theirs, ours in _ACTIVATIONS.items() if ours == function), "relu")


def ungated(function: str) -> str:
    return next((plain for plain, gated in GATED.items() if gated == function), function)


def special(tokenizer: Tokenizer, token: str) -> tuple[int]:
    if (number := tokenizer.id_of(token)) is None:
        raise DijiError(f"the model's tokenizer has no {token}: use the tokenizer that it was trained with")
    return (number,)


def tidies(files: ModelFiles) -> bool:
    return bool(files.json("tokenizer_config.json").get("clean_up_tokenization_spaces"))
