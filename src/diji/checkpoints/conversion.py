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

_FOLDED = {"max_length", "attention_scale", "scale_embeddings", "output_scale", "dropout"}
_ZEROS_WILL_DO = {"attention_bias", "ff_bias", "output_bias", "token_types"}
_NORMS = nn.LayerNorm | nn.RMSNorm
_ONLY_WITH = {"rotary": "rotary", "relative": "relative", "sinusoid": "sinusoidal"}
"""Settings that start so mean nothing with other positions."""


def converted(module: Transformer) -> tuple[str, dict[str, Any], Transformer]:
    """A `model_type`, its config.json, and a module of that configuration which computes the same logits."""
    ours, options = _explicit(module.config), []
    for kind, family in FAMILIES.items():
        usual = family.config(family.defaults)
        if (bool(usual.encoder_layers), bool(usual.decoder_layers)) != (bool(module.encoder), bool(module.decoder)):
            continue
        stored = family.stored(ours)
        try:
            theirs = family.config(family.defaults | stored)
        except DijiError:  # such as RoBERTa with another activation
            continue
        if not (obstacles := _obstacles(ours, theirs)):
            return kind, stored, _rewritten(module, theirs)
        options.append((len(obstacles), kind, obstacles))
    _, kind, obstacles = min(options)
    has = ", ".join(f"{key}={getattr(ours, key)}" for key in obstacles)
    needs = ", ".join(f"{key}={value}" for key, value in obstacles.items())
    raise DijiError(
        f"no family in transformers that diji knows can express {has}; the nearest, {kind}, needs {needs}: "
        "the presets t5, marian, gpt, llama and bert all export"
    )


def _explicit(config: ModelConfig) -> ModelConfig:
    """The same model, with every size that follows from others spelt out."""
    with torch.device("meta"):
        module = Transformer(config)
    blocks = [stack.layers[0] for stack in (module.encoder, module.decoder) if stack]
    encoder, decoder = blocks[0], blocks[-1]
    first, second = encoder.self_attention, decoder.self_attention
    sizes = {"ff_ratio": None, "d_ff": encoder.feed_forward.d_ff, "decoder_d_ff": decoder.feed_forward.d_ff}
    sizes |= {"decoder_heads": second.heads, "d_k": first.d_k if first.d_k == second.d_k else None}
    sizes |= {"kv_heads": None if first.kv_heads == first.heads and second.kv_heads == second.heads else first.kv_heads}
    sizes |= {"rotary_width": config.rotary_width or first.d_k}
    return config.model_copy(update=sizes | {"source_vocab_size": config.source_vocab_size or config.vocab_size})


def _obstacles(ours: ModelConfig, theirs: ModelConfig) -> dict[str, Any]:
    """The family's value for each setting that no rewriting of the weights can change."""
    found = {}
    for key, value in _explicit(theirs):
        idle = _ONLY_WITH.get(key.partition("_")[0], ours.positions) != ours.positions
        idle |= key == "classifier_activation" and not ours.labels
        more = key in _ZEROS_WILL_DO and (value is True or (value and not getattr(ours, key)))
        rewritable = key in _FOLDED or more or (key == "sinusoid_interleaved" and not value)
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

    for name, after in new.named_modules():
        if isinstance(after, MultiHeadAttention) and isinstance(before := old.get_submodule(name), MultiHeadAttention):
            _scale(after.query_norm if config.qk_norm else after.query, _score_scale(before) / _score_scale(after))
    old_stack, stacks = old.decoder or old.encoder, [stack for stack in (new.encoder, new.decoder) if stack]
    assert old_stack
    factor, rescaling = (
        old_stack.embedding_scale / stacks[-1].embedding_scale,
        old.config.output_scale / config.output_scale,
    )
    for embedding in {stack.embedding for stack in stacks}:
        _scale(embedding, factor)
    if config.tie_output:  # the last norm makes up for what the table cannot
        [*_, last_norm] = (
            part for part in (*stacks[-1].modules(), *new.transform.modules()) if isinstance(part, _NORMS)
        )
        _scale(last_norm, rescaling / factor)
    elif isinstance(new.output, nn.Linear):
        new.output.weight *= rescaling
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
