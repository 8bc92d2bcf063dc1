"""ChatGLM as transformers has it: `glm`, and `glm4`, which also normalises each sublayer's output."""

from dataclasses import replace
from functools import partial
from typing import Any

from diji.checkpoints.hub import llama
from diji.checkpoints.hub.family import Stored
from diji.models.config import ModelConfig

DEFAULTS = {
    "vocab_size": 151552,
    "intermediate_size": 13696,
    "num_hidden_layers": 40,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1.5625e-7,
    "partial_rotary_factor": 0.5,
    "attention_bias": True,
    "bos_token_id": None,
    "eos_token_id": [151329, 151336, 151338],
}
BLOCK = llama.BLOCK | {
    "feed_forward.gate": "mlp.gate_up_proj.0",
    "feed_forward.up": "mlp.gate_up_proj.1",
    "self_residual.output_norm": "post_self_attn_layernorm",
    "feed_forward_residual.output_norm": "post_mlp_layernorm",
}


def config(placement: str, stored: Stored) -> ModelConfig:
    d_k = stored["head_dim"] or stored["hidden_size"] // stored["num_attention_heads"]
    rotary = {
        "rotary_interleaved": True,
        "rotary_width": int(d_k * llama.rotary_parameters(stored)["partial_rotary_factor"]),
    }
    return llama.config_with(
        stored, attention_bias=stored["attention_bias"] and "qkv", norm_placement=placement, **rotary
    )


def stored(architecture: str, config: ModelConfig) -> dict[str, Any]:
    share = config.rotary_width / config.d_k if config.rotary_width and config.d_k else 1.0
    return llama.stored_with(
        config, architecture, attention_bias=bool(config.attention_bias), partial_rotary_factor=share
    )


GLM, GLM4 = (
    replace(
        llama.FAMILY,
        defaults=llama.DEFAULTS | DEFAULTS,
        config=partial(config, placement),
        stored=partial(stored, architecture),
        names=partial(llama.names, block=BLOCK),
        fused={"gate_up_proj": 2},
    )
    for placement, architecture in (("pre", "GlmForCausalLM"), ("sandwich", "Glm4ForCausalLM"))
)
