"""GPT-2."""

from typing import Any

from diji.checkpoints.hub import common
from diji.checkpoints.hub.family import (
    OUTPUT,
    TARGET_EMBEDDING,
    Family,
    SettingNames,
    Stored,
    activation,
    activation_name,
    refuse_unless,
)
from diji.models.config import ModelConfig, make_config

DEFAULTS = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "n_inner": None,
    "activation_function": "gelu_new",
    "resid_pdrop": 0.1,
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
    "bos_token_id": 50256,
    "eos_token_id": 50256,
}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    max_length="n_positions",
    d_model="n_embd",
    decoder_layers="n_layer",
    heads="n_head",
    d_ff="n_inner",
    dropout="resid_pdrop",
    norm_eps="layer_norm_epsilon",
    tie_output="tie_word_embeddings",
)
BLOCK = {
    "self_residual.norm": "ln_1",
    "self_attention.query": "attn.c_attn.0",
    "self_attention.key": "attn.c_attn.1",
    "self_attention.value": "attn.c_attn.2",
    "self_attention.output": "attn.c_proj",
    "feed_forward_residual.norm": "ln_2",
    "feed_forward.up": "mlp.c_fc",
    "feed_forward.down": "mlp.c_proj",
}


def config(stored: Stored) -> ModelConfig:
    refuse_unless(stored, {"scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False})
    return make_config(
        **SETTINGS.read(stored),
        encoder_layers=0,
        attention_bias=True,
        attention_scale=None if stored["scale_attn_weights"] else 1,
        activation=activation("activation_function", stored["activation_function"]),
        norm_placement="pre",
        positions="learned",
        scale_embeddings=False,
    )


def stored(config: ModelConfig) -> dict[str, Any]:
    settings = SETTINGS.write(config)
    return settings | {"activation_function": activation_name(config.activation), "architectures": ["GPT2LMHeadModel"]}


def names(config: ModelConfig) -> dict[str, str]:
    found = {TARGET_EMBEDDING: "transformer.wte.weight", OUTPUT: "lm_head.weight"}
    found |= {"decoder.positions.table": "transformer.wpe", "decoder.final_norm": "transformer.ln_f"}
    return found | common.layer_names("decoder", "transformer.h", config.decoder_layers, BLOCK)


FAMILY = Family(
    DEFAULTS,
    config,
    stored,
    names,
    common.tokenizer,
    common.prompts,
    prefix="transformer.",
    redundant=(".attn.bias", ".attn.masked_bias"),
    fused={"c_attn": 3},
    transposed=("c_attn", "c_proj", "c_fc"),
)
