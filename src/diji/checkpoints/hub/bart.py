"""BART. Marian and M2M-100 store their settings and weights under the same names."""

from typing import Any

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub import common
from diji.checkpoints.hub.family import (
    OUTPUT,
    SOURCE_EMBEDDING,
    TARGET_EMBEDDING,
    Family,
    SettingNames,
    Stored,
    activation,
    activation_name,
    refuse_unless,
    special,
)
from diji.checkpoints.prompts import Framing, Prompts
from diji.models.config import ModelConfig, make_config
from diji.text.tokenizers import Tokenizer

DEFAULTS = {
    "vocab_size": 50265,
    "max_position_embeddings": 1024,
    "d_model": 1024,
    "encoder_layers": 12,
    "decoder_layers": 12,
    "encoder_attention_heads": 16,
    "decoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "decoder_ffn_dim": 4096,
    "activation_function": "gelu",
    "dropout": 0.1,
    "scale_embedding": False,
    "tie_word_embeddings": True,
    "decoder_start_token_id": 2,
    "eos_token_id": 2,
    "forced_eos_token_id": 2,
}
BLOCK = {
    "self_residual.norm": "self_attn_layer_norm",
    "cross_residual.norm": "encoder_attn_layer_norm",
    "feed_forward_residual.norm": "final_layer_norm",
    "feed_forward.up": "fc1",
    "feed_forward.down": "fc2",
} | {
    f"{ours}.{projection}": f"{theirs}.{short}_proj"
    for ours, theirs in {"self_attention": "self_attn", "cross_attention": "encoder_attn"}.items()
    for projection, short in {"query": "q", "key": "k", "value": "v", "output": "out"}.items()
}
STACK = {"positions.table": "embed_positions", "embedding_norm": "layernorm_embedding", "final_norm": "layer_norm"}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    max_length="max_position_embeddings",
    d_model="d_model",
    encoder_layers="encoder_layers",
    decoder_layers="decoder_layers",
    dropout="dropout",
    heads="encoder_attention_heads",
    decoder_heads="decoder_attention_heads",
    d_ff="encoder_ffn_dim",
    decoder_d_ff="decoder_ffn_dim",
    scale_embeddings="scale_embedding",
    tie_output="tie_word_embeddings",
)


def config_with(stored: Stored, **particular: Any) -> ModelConfig:
    shared = SETTINGS.read(stored)
    shared |= {"attention_bias": True, "activation": activation("activation_function", stored["activation_function"])}
    config = make_config(**shared | particular)
    # Early files spelt out what is now fixed for each family.
    pre_norm, learned = config.norm_placement == "pre", config.positions == "learned"
    spelt_out = {
        "normalize_before": pre_norm,
        "add_final_layer_norm": pre_norm,
        "static_position_embeddings": not learned,
    }
    refuse_unless(stored, spelt_out | {"normalize_embedding": config.embedding_norm})
    return config


def config(stored: Stored) -> ModelConfig:
    return config_with(stored, positions="learned", position_offset=2, embedding_norm=True, output_bias=True)


def stored(config: ModelConfig, architecture: str = "BartForConditionalGeneration") -> dict[str, Any]:
    settings = SETTINGS.write(config)
    return settings | {"activation_function": activation_name(config.activation), "architectures": [architecture]}


def names(config: ModelConfig) -> dict[str, str]:
    found = {
        SOURCE_EMBEDDING: "model.encoder.embed_tokens.weight",
        TARGET_EMBEDDING: "model.decoder.embed_tokens.weight",
    }
    found |= {OUTPUT: "lm_head.weight", "output.bias": "final_logits_bias"}
    for stack, layers in {"encoder": config.encoder_layers, "decoder": config.decoder_layers}.items():
        found |= {f"{stack}.{ours}": f"model.{stack}.{theirs}" for ours, theirs in STACK.items()}
        found |= common.layer_names(stack, f"model.{stack}.layers", layers, BLOCK)
    return found


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    return Prompts(files.name, Framing(before=special(tokenizer, "<s>"), after=special(tokenizer, "</s>")))


FAMILY = Family(
    DEFAULTS,
    config,
    stored,
    names,
    common.tokenizer,
    prompts,
    "model.shared.weight",
    "model.",
    redundant=(".version",),
)
