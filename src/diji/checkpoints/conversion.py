"""Finds a Hugging Face family that can express a model, and rewrites the weights where its conventions differ."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from diji.checkpoints.hub import FAMILIES
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.models.transformer import Transformer
from diji.nn import MultiHeadAttention

_FOLDED = {"max_length", "attention_scale", "scale_embeddings", "output_scale"}
_ZEROS_WILL_DO = {"attention_bias", "ff_bias", "output_bias"}
_ONLY_WITH = {"rotary": "rotary", "relative": "relative", "sinusoid": "sinusoidal"}
"""Settings that start so mean nothing with other positions."""


def converted(module: Transformer) -> tuple[str, dict[str, Any], Transformer]:
    """A `model_type`, its config.json, and a module of that configuration which computes the same logits."""
    ours, options = _explicit(module.config), []
    for kind, family in FAMILIES.items():
        stored = family.stored(ours)
        theirs = family.config(family.defaults | stored)
        if not (obstacles := _obstacles(ours, theirs)):
            return kind, stored, _rewritten(module, theirs)
        options.append((len(obstacles), kind, obstacles))
    _, kind, obstacles = min(options)
    has = ", ".join(f"{key}={getattr(ours, key)}" for key in obstacles)
    needs = ", ".join(f"{key}={value}" for key, value in obstacles.items())
    raise DijiError(
        f"no family in transformers that diji knows can express {has}; the nearest, {kind}, needs {needs}: "
        "train with --preset t5 or --preset marian"
    )


def _explicit(config: ModelConfig) -> ModelConfig:
    """The same model, with every size that follows from others spelt out."""
    with torch.device("meta"):
        module = Transformer(config)
    encoder, decoder = (stack.layers[0] for stack in (module.encoder, module.decoder) if stack)
    first, second = encoder.self_attention, decoder.self_attention
    sizes = {"ff_ratio": None, "d_ff": encoder.feed_forward.d_ff, "decoder_d_ff": decoder.feed_forward.d_ff}
    sizes |= {"decoder_heads": second.heads, "d_k": first.d_k if first.d_k == second.d_k else None}
    return config.model_copy(update=sizes | {"source_vocab_size": config.source_vocab_size or config.vocab_size})


def _obstacles(ours: ModelConfig, theirs: ModelConfig) -> dict[str, Any]:
    """The family's value for each setting that no rewriting of the weights can change."""
    found = {}
    for key, value in _explicit(theirs):
        idle = _ONLY_WITH.get(key.partition("_")[0], ours.positions) != ours.positions
        rewritable = (
            key in _FOLDED or (key in _ZEROS_WILL_DO and value) or (key == "sinusoid_interleaved" and not value)
        )
        shiftable = key == "position_offset" and ours.positions != "sinusoidal"
        if value != getattr(ours, key) and not (idle or rewritable or shiftable):
            found[key] = value
    return found


@torch.no_grad()
def _rewritten(old: Transformer, config: ModelConfig) -> Transformer:
    new, weights = Transformer(config), old.state_dict()
    for name, weight in new.named_parameters():
        weight.zero_()
        if name in weights:  # a table of learned positions may start at another row
            rows = config.max_length if name.endswith("positions.table.weight") else len(weight)
            weight[-rows:] = weights[name][-rows:]
    if config.positions == "sinusoidal" and old.config.sinusoid_interleaved:
        _reorder_features(new, torch.cat([torch.arange(start, config.d_model, 2) for start in (0, 1)]))

    for before, after in zip(old.modules(), new.modules(), strict=True):
        if isinstance(before, MultiHeadAttention) and isinstance(after, MultiHeadAttention):
            _scale(after.query, _score_scale(before) / _score_scale(after))
    assert old.decoder and new.encoder and new.decoder
    factor = old.decoder.embedding_scale / new.decoder.embedding_scale
    for embedding in {new.encoder.embedding, new.decoder.embedding}:
        _scale(embedding, factor)
    post_norm = config.norm_placement == "post"
    last_norm = new.decoder.layers[-1].feed_forward_residual.norm if post_norm else new.decoder.final_norm
    _scale(last_norm, old.config.output_scale / config.output_scale / (factor if config.tie_output else 1))
    return new


def _reorder_features(module: Transformer, order: Tensor) -> None:
    """Renumber the residual stream's features, as putting all sines before all cosines does."""
    for name, weight in module.named_parameters():
        writes_stream = "norm" in name or ("blocks" in name and name.split(".")[-2] in ("output", "down"))
        if writes_stream or weight.dim() == 2:
            weight.copy_(weight.index_select(0 if writes_stream else 1, order))


def _score_scale(attention: MultiHeadAttention) -> float:
    return attention.scale or 1 / math.sqrt(attention.d_k)


def _scale(layer: nn.Module, factor: float) -> None:
    for weight in layer.parameters():
        weight.mul_(factor)
