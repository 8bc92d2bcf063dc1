"""LLaMA, of which SmolLM2 is one. Mistral, Qwen and GLM store their settings and weights under the same names."""

from collections.abc import Mapping
from typing import Any

from diji.checkpoints.hub import common
from diji.checkpoints.hub.family import (
    GATED,
    OUTPUT,
    TARGET_EMBEDDING,
    Family,
    SettingNames,
    Stored,
    activation,
    activation_name,
    ungated,
)
from diji.errors import DijiError
from diji.models.config import ModelConfig, make_config

DEFAULTS = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "attention_bias": False,
    "mlp_bias": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    max_length="max_position_embeddings",
    d_model="hidden_size",
    decoder_layers="num_hidden_layers",
    heads="num_attention_heads",
    kv_heads="num_key_value_heads",
    d_k="head_dim",
    d_ff="intermediate_size",
    norm_eps="rms_norm_eps",
    tie_output="tie_word_embeddings",
)
BLOCK = {
    "self_residual.norm": "input_layernorm",
    "self_attention.query": "self_attn.q_proj",
    "self_attention.key": "self_attn.k_proj",
    "self_attention.value": "self_attn.v_proj",
    "self_attention.output": "self_attn.o_proj",
    "self_attention.query_norm": "self_attn.q_norm",
    "self_attention.key_norm": "self_attn.k_norm",
    "feed_forward_residual.norm": "post_attention_layernorm",
    "feed_forward.gate": "mlp.gate_proj",
    "feed_forward.up": "mlp.up_proj",
    "feed_forward.down": "mlp.down_proj",
}


def config_with(stored: Stored, **particular: Any) -> ModelConfig:
    shared = {"encoder_layers": 0, "dropout": 0, "norm": "rms", "norm_placement": "pre", "scale_embeddings": False}
    shared |= {"ff_bias": False, "activation": GATED[activation("hidden_act", stored["hidden_act"])]}
    return make_config(**SETTINGS.read(stored) | shared | _rotary(stored) | particular)


def config(stored: Stored) -> ModelConfig:
    return config_with(stored, attention_bias=stored["attention_bias"], ff_bias=stored["mlp_bias"])


def rotary_parameters(stored: Stored) -> dict[str, Any]:
    """Files from before transformers 5 keep these apart."""
    apart = {key: stored[key] for key in ("rope_theta", "partial_rotary_factor") if key in stored}
    return apart | dict(stored.get("rope_scaling") or stored.get("rope_parameters") or {})


def _rotary(stored: Stored) -> dict[str, Any]:
    given = rotary_parameters(stored)
    found, kind = (
        {"positions": "rotary", "rotary_base": given["rope_theta"]},
        given.get("rope_type") or given.get("type"),
    )
    if kind == "llama3":
        length = given.get("original_max_position_embeddings", stored["max_position_embeddings"])
        found["rotary_ramp"] = length / given["high_freq_factor"], length / given["low_freq_factor"]
    elif kind not in (None, "default", "linear"):
        raise DijiError(
            f"the model scales its rotary positions by {kind!r}, which diji lacks: it has linear and llama3"
        )
    return found | ({"rotary_stretch": given["factor"]} if kind in ("llama3", "linear") else {})


def stored_with(config: ModelConfig, architecture: str, **particular: Any) -> dict[str, Any]:
    rotary: dict[str, Any] = {"rope_theta": config.rotary_base, "rope_type": "default"}
    if config.rotary_stretch != 1:
        rotary |= {"rope_type": "linear", "factor": config.rotary_stretch}
    if config.rotary_ramp:
        length = round(config.rotary_ramp[1])
        factors = {
            "high_freq_factor": length / config.rotary_ramp[0],
            "low_freq_factor": length / config.rotary_ramp[1],
        }
        rotary |= {
            "rope_type": "llama3",
            "factor": config.rotary_stretch,
            "original_max_position_embeddings": length,
        } | factors
    settings = SETTINGS.write(config)
    settings |= {"hidden_act": activation_name(ungated(config.activation)), "rope_parameters": rotary}
    return settings | {"architectures": [architecture]} | particular


def stored(config: ModelConfig) -> dict[str, Any]:
    return stored_with(config, "LlamaForCausalLM", attention_bias=bool(config.attention_bias), mlp_bias=config.ff_bias)


def names(config: ModelConfig, block: Mapping[str, str] = BLOCK) -> dict[str, str]:
    found = {
        TARGET_EMBEDDING: "model.embed_tokens.weight",
        OUTPUT: "lm_head.weight",
        "decoder.final_norm": "model.norm",
    }
    return found | common.layer_names("decoder", "model.layers", config.decoder_layers, block)


FAMILY = Family(
    DEFAULTS, config, stored, names, common.tokenizer, common.prompts, prefix="model.", redundant=(".inv_freq",)
)
