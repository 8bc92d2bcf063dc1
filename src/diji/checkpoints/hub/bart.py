"""BART. Marian and M2M-100 store their settings and weights under the same names."""

from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub.family import (
    OUTPUT,
    SOURCE_EMBEDDING,
    TARGET_EMBEDDING,
    Family,
    Stored,
    activation,
    activation_name,
    refuse_unless,
    special,
)
from diji.checkpoints.prompts import Framing, Prompts
from diji.models.config import ModelConfig, make_config
from diji.text.tokenizers import JsonTokenizer, Tokenizer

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
SETTINGS = {
    "vocab_size": "vocab_size",
    "max_length": "max_position_embeddings",
    "d_model": "d_model",
    "encoder_layers": "encoder_layers",
    "decoder_layers": "decoder_layers",
    "dropout": "dropout",
    "heads": "encoder_attention_heads",
    "decoder_heads": "decoder_attention_heads",
    "d_ff": "encoder_ffn_dim",
    "decoder_d_ff": "decoder_ffn_dim",
    "scale_embeddings": "scale_embedding",
    "tie_output": "tie_word_embeddings",
}


def config_with(stored: Stored, **particular: Any) -> ModelConfig:
    common = {ours: stored[theirs] for ours, theirs in SETTINGS.items()}
    common |= {"attention_bias": True, "activation": activation("activation_function", stored["activation_function"])}
    config = make_config(**common | particular)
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


def stored(config: ModelConfig) -> dict[str, Any]:
    settings = {theirs: getattr(config, ours) for ours, theirs in SETTINGS.items()}
    return settings | {"activation_function": activation_name(config.activation)}


def names(config: ModelConfig) -> dict[str, str]:
    found = {
        SOURCE_EMBEDDING: "model.encoder.embed_tokens.weight",
        TARGET_EMBEDDING: "model.decoder.embed_tokens.weight",
    }
    found |= {OUTPUT: "lm_head.weight", "output.bias": "final_logits_bias"}
    for stack, layers in {"encoder": config.encoder_layers, "decoder": config.decoder_layers}.items():
        found |= {f"{stack}.{ours}": f"model.{stack}.{theirs}" for ours, theirs in STACK.items()}
        for layer in range(layers):
            found |= {f"{stack}.blocks.{layer}.{a}": f"model.{stack}.layers.{layer}.{b}" for a, b in BLOCK.items()}
    return found


def tokenizer(files: ModelFiles) -> Tokenizer:
    if path := files.find("tokenizer.json"):
        return JsonTokenizer(tokenizers.Tokenizer.from_file(str(path)))
    backend = tokenizers.Tokenizer(
        models.BPE.from_file(str(files.require("vocab.json")), str(files.require("merges.txt")))
    )
    spaced = bool(files.json("tokenizer_config.json").get("add_prefix_space"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=spaced), decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", "<pad>", "<unk>", "<mask>"])
    return JsonTokenizer(backend)


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    return Prompts(files.name, Framing(before=special(tokenizer, "<s>"), after=special(tokenizer, "</s>")))


FAMILY = Family(
    DEFAULTS,
    config,
    stored,
    "BartForConditionalGeneration",
    names,
    tokenizer,
    prompts,
    "model.shared.weight",
    "model.",
    redundant=(".version",),
)
