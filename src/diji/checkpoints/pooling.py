"""How a sentence-transformers model turns its tokens' vectors into one."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import safetensors.numpy

from diji.checkpoints.files import ModelFiles
from diji.errors import DijiError
from diji.search.decoder import Floats

_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Each mode, in the order in which they are joined, and the end of the key that older files turn it on with."""


@dataclass(frozen=True)
class Dense:
    weight: Floats
    bias: Floats | float
    tanh: bool


@dataclass(frozen=True)
class Pooling:
    """The defaults are those of sentence-transformers for a plain encoder."""

    modes: tuple[str, ...] = ("mean",)
    layers: tuple[Dense, ...] = ()
    normalised: bool = False
    max_length: int | None = None
    lower_case: bool = False
    prefix: str = ""

    def __call__(self, vectors: list[Floats]) -> Floats:
        """From `(length, d_model)` for each text to `(texts, width)`."""
        pooled = np.hstack([[_pooled(rows, mode) for rows in vectors] for mode in self.modes])
        for layer in self.layers:
            # One row at a time, so that a text's result does not depend on the others.
            pooled = np.stack([layer.weight @ row for row in pooled]) + layer.bias
            pooled = np.tanh(pooled) if layer.tanh else pooled
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True).clip(min=1e-12) if self.normalised else pooled


def _pooled(rows: Floats, mode: str) -> Floats:
    match mode:
        case "cls" | "lasttoken":
            return rows[0 if mode == "cls" else -1]
        case "max":
            return rows.max(axis=0)
        case "weightedmean":
            return np.average(rows, axis=0, weights=np.arange(1, len(rows) + 1, dtype=np.float32))
        case _:
            return rows.sum(axis=0) / len(rows) ** (1 if mode == "mean" else 0.5)


def read_pooling(files: ModelFiles) -> Pooling:
    modes, layers, normalised = Pooling.modes, [], False
    stated, general = files.json("sentence_bert_config.json"), files.json("config_sentence_transformers.json")
    prefix = general.get("prompts", {}).get(general.get("default_prompt_name"), "")
    for module in files.json_list("modules.json"):
        kind, folder = module["type"].rpartition(".")[2], PurePosixPath(module["path"]).name
        if kind == "Pooling":
            settings = files.json(f"{folder}/config.json", required=True)
            named = settings.get("pooling_mode") or [
                mode for mode, flag in _FLAGS.items() if settings.get(f"pooling_mode_{flag}")
            ]
            modes = (named,) if isinstance(named, str) else tuple(named)
            if not modes or set(modes) - _FLAGS.keys() or (prefix and not settings.get("include_prompt", True)):
                raise DijiError(f"{files.name} pools its tokens in a way that diji lacks: use another model")
        elif kind == "Dense" and not normalised:
            layers.append(_dense(files, folder))
        elif kind == "Normalize":
            normalised = True
        elif kind != "Transformer":
            raise DijiError(
                f"{files.name} has the sentence-transformers module {kind}, which diji lacks: use another model"
            )
    return Pooling(
        modes, tuple(layers), normalised, stated.get("max_seq_length"), bool(stated.get("do_lower_case")), prefix
    )


def _dense(files: ModelFiles, folder: str) -> Dense:
    function = files.json(f"{folder}/config.json", required=True)["activation_function"].rpartition(".")[2]
    if function not in ("Tanh", "Identity"):
        raise DijiError(f"{files.name} has a dense layer with {function}, which diji lacks: use another model")
    tensors = safetensors.numpy.load_file(files.require(f"{folder}/model.safetensors"))
    return Dense(tensors["linear.weight"], tensors.get("linear.bias", 0.0), function == "Tanh")
