"""`diji.explain`: a model's forward pass, with its shapes and costs, from its configuration alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from diji.checkpoints.checkpoint import read_config
from diji.checkpoints.files import CONFIG, ModelFiles
from diji.errors import DijiError
from diji.insight.tracing import Step, trace
from diji.models.ancestor import Ancestor
from diji.models.build import Network, build
from diji.models.config import PRESETS, ModelConfig, make_config, settings_of
from diji.nn import KeyValueCache
from diji.training.settings import split_settings

VOCABULARY = 32_000
"""For a preset, which names none."""
MAX_BATCH, MAX_LAYERS = 1 << 16, 256
MAX_RECURRENT_STEPS = 4096
"""Layers times tokens: a recurrent layer is traced one token at a time."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it for the table."""

    name: str
    config: ModelConfig
    batch: int
    length: int
    steps: list[Step]
    parameters: int
    flops: int
    """Of matrix products and convolutions, at two for a multiplication with its addition."""
    cache: int
    """The numbers that the decoder keeps for the batch while it writes, of the source and of the target."""

    def __repr__(self) -> str:
        header = ("step", "gives", "shape", "parameters", "FLOPs")
        rows = [header, *_rows([*self.steps, Step("total", parameters=self.parameters, flops=self.flops)])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map("{:{}{}}".format, row, "<<<>>", widths, strict=True)).rstrip() for row in rows]
        title = f"{self.name}: {self.parameters:,} parameters, on a batch of {self.batch:,} × {self.length:,} tokens"
        memory = [
            f"{name:8} {_bytes(4 * count)} in float32, {_bytes(2 * count)} in bfloat16, {_bytes(count)} in int8"
            for name, count in (("weights", self.parameters), ("cache", self.cache))
            if count
        ]
        notes = ["A row with × and the rows under it give the figures of one. Shared weights count where first used."]
        return "\n\n".join("\n".join(lines) for lines in ([title], table, memory, notes))


def explain(
    model: str | Path | ModelConfig, batch: int = 2, length: int = 10, settings: Mapping[str, Any] | None = None
) -> Explanation:
    """`model` is a preset, a hub name or a folder, and `settings` change it. Source and target have `length` tokens."""
    config = _changed(model if isinstance(model, ModelConfig) else _config_of(model), settings or {})
    _check_sizes(config, batch, length)
    try:
        with torch.device("meta"):
            module = build(config)
        cache = _cache(module, batch, length)
        whole = trace(module, batch, length)
    except RuntimeError as error:  # with no content to go wrong, only a size can
        raise DijiError(f"PyTorch has no tensors this large ({str(error)[:80]}): choose smaller sizes") from None
    name = config.architecture if isinstance(model, ModelConfig) else str(model)
    return Explanation(name, config, batch, length, whole.steps, whole.parameters, whole.flops, cache)


def _config_of(name: str | Path) -> ModelConfig:
    if name in PRESETS:
        return make_config(vocab_size=VOCABULARY, **PRESETS[str(name)])
    try:
        stored = (files := ModelFiles(name)).json(CONFIG, required=True)
    except DijiError as error:
        raise DijiError(f"{error}, or give one of the presets {', '.join(PRESETS)}") from None
    return read_config(files, stored)


def _changed(config: ModelConfig, settings: Mapping[str, Any]) -> ModelConfig:
    asked, _ = split_settings(settings)
    if "ff_ratio" in asked:  # a stated width would win over it
        asked = {"d_ff": None, "decoder_d_ff": None} | asked
    config = make_config(**config.model_dump() | asked)
    if idle := [key for key in settings if key not in settings_of(config.architecture)]:
        raise DijiError(f"{idle[0]} plays no part in this model's forward pass: leave it out")
    return config


def _check_sizes(config: ModelConfig, batch: int, length: int) -> None:
    layers = config.encoder_layers + config.decoder_layers
    if not 0 < batch <= MAX_BATCH:
        raise DijiError(f"a batch of {batch:,} is out of range: give a number from 1 to {MAX_BATCH:,}")
    if layers > MAX_LAYERS:
        raise DijiError(f"{layers:,} layers are over the limit of {MAX_LAYERS}: set fewer, since they are all alike")
    longest = min(config.max_length, MAX_RECURRENT_STEPS // layers if config.is_recurrent else length)
    if not 0 < length <= longest:
        longest = longest if length > 0 else config.max_length
        raise DijiError(f"a length of {length:,} is out of this model's range: give a number from 1 to {longest:,}")


def _cache(module: Network, batch: int, length: int) -> int:
    if isinstance(module, Ancestor):
        source = torch.zeros(batch, length, dtype=torch.int64, device="meta")
        memory, state = module.encode(source, source == 0)
        return sum(part.numel() for part in (memory.keys, memory.values, *state) if part.is_floating_point())
    blocks = module.decoder.layers if module.decoder else []
    attentions = [one for block in blocks for one in (block.self_attention, block.cross_attention) if one]
    caches = [KeyValueCache.empty(attention, batch, length) for attention in attentions]
    return sum(cache.keys.numel() + cache.values.numel() for cache in caches)


def _rows(steps: list[Step], depth: int = 0) -> Iterator[tuple[str, ...]]:
    for step in steps:
        name = "  " * depth + step.name + f" × {step.times}" * (step.times > 1)
        axes, shape = (f"({inside})" if inside else "" for inside in (step.axes, ", ".join(map(str, step.shape))))
        yield name, axes, shape, f"{step.parameters:,}" if step.parameters else "", _rounded(step.flops)
        yield from _rows(step.steps, depth + 1)


def _rounded(count: int) -> str:
    """Three digits, and a metric prefix."""
    digits, _, exponent = f"{count:.2e}".partition("e")
    thousands = min(int(exponent) // 3, 8)
    return f"{float(digits) * 10 ** (int(exponent) - 3 * thousands):g} {' kMGTPEZY'[thousands]}" if count else ""


def _bytes(count: int) -> str:
    return f"{_rounded(count)}B".replace("  ", " ")
