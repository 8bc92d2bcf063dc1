"""BERT. RoBERTa stores its settings and its layers under the same names, and DistilBERT has the same heads."""

from collections.abc import Mapping
from typing import Any

from diji.checkpoints.hub import common
from diji.checkpoints.hub.family import (
    SOURCE_EMBEDDING,
    Family,
    SettingNames,
    Stored,
    activation,
    activation_name,
    refuse_unless,
)
from diji.errors import DijiError
from diji.models.config import ModelConfig, make_config

DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "tie_word_embeddings": True,
}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    max_length="max_position_embeddings",
    d_model="hidden_size",
    encoder_layers="num_hidden_layers",
    heads="num_attention_heads",
    d_ff="intermediate_size",
    dropout="hidden_dropout_prob",
    norm_eps="layer_norm_eps",
    token_types="type_vocab_size",
)
BLOCK = {f"self_attention.{part}": f"attention.self.{part}" for part in ("query", "key", "value")} | {
    "self_attention.output": "attention.output.dense",
    "self_residual.norm": "attention.output.LayerNorm",
    "feed_forward.up": "intermediate.dense",
    "feed_forward.down": "output.dense",
    "feed_forward_residual.norm": "output.LayerNorm",
}
HEADS = {
    "masked": {
        "transform.linear": "cls.predictions.transform.dense",
        "transform.norm": "cls.predictions.transform.LayerNorm",
        "output.weight": "cls.predictions.decoder.weight",
        "output.bias": "cls.predictions.bias",
    },
    "classifier": {"transform.linear": "bert.pooler.dense", "output": "classifier"},
}
_CLASSES = {
    "ForMaskedLM": "masked",
    "ForSequenceClassification": "classifier",
    "Model": "none",
    "ForPreTraining": "masked",
}


def config_with(stored: Stored, function: str, **particular: Any) -> ModelConfig:
    """The class that a checkpoint was saved from says which head it has."""
    refuse_unless(stored, {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False})
    [name, *_] = stored.get("architectures") or ["ForMaskedLM"]
    if (head := next((head for ending, head in _CLASSES.items() if name.endswith(ending)), None)) is None:
        raise DijiError(
            f"the model is a {name}, whose head diji lacks: it can fill masks, classify texts and embed them"
        )
    shared = {"decoder_layers": 0, "attention_bias": True, "positions": "learned", "embedding_norm": True}
    shared |= {"scale_embeddings": False, "activation": activation(function, stored[function]), "head": head}
    shared |= {"output_bias": head != "none", "tie_output": head == "masked" and stored["tie_word_embeddings"]}
    if head == "classifier":
        if stored.get("problem_type") == "regression":
            raise DijiError("the model predicts numbers, not labels, which diji does not implement: use another model")
        named = stored.get("id2label") or {number: f"LABEL_{number}" for number in range(stored.get("num_labels", 2))}
        shared["labels"] = [str(named[number]) for number in sorted(named, key=int)]
        shared["exclusive_labels"] = len(named) > 1 and stored.get("problem_type") != "multi_label_classification"
    return make_config(**shared | particular)


def config(stored: Stored, **particular: Any) -> ModelConfig:
    return config_with(stored, "hidden_act", **SETTINGS.read(stored) | particular)


def stored_head(config: ModelConfig, family: str) -> dict[str, Any]:
    ending = next((ending for ending, head in _CLASSES.items() if head == config.head), "Model")
    found: dict[str, Any] = {
        "architectures": [family + ending],
        "tie_word_embeddings": config.tie_output or config.head != "masked",
    }
    if config.labels:
        found |= {
            "id2label": dict(enumerate(config.labels)),
            "label2id": {label: i for i, label in enumerate(config.labels)},
        }
        found["problem_type"] = f"{'single' if config.exclusive_labels else 'multi'}_label_classification"
    return found


def stored(config: ModelConfig, family: str = "Bert") -> dict[str, Any]:
    settings = SETTINGS.write(config)
    settings |= {"hidden_act": activation_name(config.activation), "type_vocab_size": max(1, config.token_types)}
    return settings | stored_head(config, family)


def names_with(
    config: ModelConfig,
    prefix: str,
    heads: Mapping[str, dict[str, str]],
    layers: str = "encoder.layer",
    block: Mapping[str, str] = BLOCK,
) -> dict[str, str]:
    found = {
        SOURCE_EMBEDDING: f"{prefix}.embeddings.word_embeddings.weight",
        "encoder.embedding_norm": f"{prefix}.embeddings.LayerNorm",
    }
    found["encoder.positions.table"] = f"{prefix}.embeddings.position_embeddings"
    found["encoder.positions.types"] = f"{prefix}.embeddings.token_type_embeddings"
    return (
        found
        | common.layer_names("encoder", f"{prefix}.{layers}", config.encoder_layers, block)
        | heads.get(config.head, {})
    )


FAMILY = Family(
    DEFAULTS,
    config,
    stored,
    lambda config: names_with(config, "bert", HEADS),
    common.tokenizer,
    common.prompts,
    prefix="bert.",
    redundant=(
        *(f"{layer}.{kind}" for layer in ("pooler.dense", "seq_relationship") for kind in ("weight", "bias")),
        ".position_ids",
        ".decoder.bias",
    ),
)
