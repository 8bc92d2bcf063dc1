"""DistilBERT: BERT with no token types, and ReLU in its classifier."""

from dataclasses import replace
from typing import Any

from diji.checkpoints.hub import bert
from diji.checkpoints.hub.family import SettingNames, Stored, activation_name
from diji.models.config import ModelConfig

DEFAULTS = {"dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072, "dropout": 0.1, "activation": "gelu"}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    max_length="max_position_embeddings",
    d_model="dim",
    encoder_layers="n_layers",
    heads="n_heads",
    d_ff="hidden_dim",
    dropout="dropout",
)
BLOCK = {
    "self_attention.query": "attention.q_lin",
    "self_attention.key": "attention.k_lin",
    "self_attention.value": "attention.v_lin",
    "self_attention.output": "attention.out_lin",
    "self_residual.norm": "sa_layer_norm",
    "feed_forward.up": "ffn.lin1",
    "feed_forward.down": "ffn.lin2",
    "feed_forward_residual.norm": "output_layer_norm",
}
HEADS = {
    "masked": {
        "transform.linear": "vocab_transform",
        "transform.norm": "vocab_layer_norm",
        "output": "vocab_projector",
        "output.weight": "vocab_projector.weight",
    },
    "classifier": {"transform.linear": "pre_classifier", "output": "classifier"},
}


def config(stored: Stored) -> ModelConfig:
    settings = SETTINGS.read(stored)
    return bert.config_with(stored, "activation", **settings, norm_eps=1e-12, classifier_activation="relu")


def stored(config: ModelConfig) -> dict[str, Any]:
    settings = SETTINGS.write(config)
    return settings | {"activation": activation_name(config.activation)} | bert.stored_head(config, "DistilBert")


FAMILY = replace(
    bert.FAMILY,
    defaults=bert.DEFAULTS | DEFAULTS,
    config=config,
    stored=stored,
    names=lambda config: bert.names_with(config, "distilbert", HEADS, "transformer.layer", BLOCK),
    prefix="distilbert.",
)
