"""Qwen2, which is LLaMA with biases on queries, keys and values, and Qwen3, which normalises queries and keys."""

from dataclasses import replace
from typing import Any

from diji.checkpoints.hub import llama
from diji.checkpoints.hub.family import Stored
from diji.errors import DijiError
from diji.models.config import ModelConfig

DEFAULTS = llama.DEFAULTS | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
    "bos_token_id": None,
    "eos_token_id": None,
}


def _window(stored: Stored) -> int | None:
    if not stored["use_sliding_window"]:
        return None
    by_depth = (layer >= stored["max_window_layers"] for layer in range(stored["num_hidden_layers"]))
    sliding = {kind == "sliding_attention" for kind in stored.get("layer_types", ())} or set(by_depth)
    if len(sliding) > 1:
        raise DijiError("the model has a sliding window in only some layers, which diji lacks: use another model")
    return stored["sliding_window"] if sliding.pop() else None


def _stored_window(config: ModelConfig) -> dict[str, Any]:
    return {"use_sliding_window": bool(config.window), "sliding_window": config.window, "max_window_layers": 0}


QWEN2 = replace(
    llama.FAMILY,
    defaults=DEFAULTS,
    config=lambda stored: llama.config_with(stored, attention_bias="qkv", window=_window(stored)),
    stored=lambda config: llama.stored_with(config, "Qwen2ForCausalLM", **_stored_window(config)),
)
QWEN3 = replace(
    llama.FAMILY,
    defaults=DEFAULTS | {"head_dim": 128},
    config=lambda stored: llama.config_with(
        stored, attention_bias=stored["attention_bias"], qk_norm=True, window=_window(stored)
    ),
    stored=lambda config: llama.stored_with(
        config, "Qwen3ForCausalLM", attention_bias=bool(config.attention_bias), **_stored_window(config)
    ),
)
