"""Mistral: LLaMA with a sliding window."""

from dataclasses import replace
from typing import Any

from diji.checkpoints.hub import llama
from diji.checkpoints.hub.family import Stored
from diji.models.config import ModelConfig

DEFAULTS = {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}


def config(stored: Stored) -> ModelConfig:
    return llama.config_with(stored, window=stored["sliding_window"])


def stored(config: ModelConfig) -> dict[str, Any]:
    return llama.stored_with(config, "MistralForCausalLM", sliding_window=config.window)


FAMILY = replace(llama.FAMILY, defaults=llama.DEFAULTS | DEFAULTS, config=config, stored=stored)
