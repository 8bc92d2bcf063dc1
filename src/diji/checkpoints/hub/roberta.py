"""RoBERTa and XLM-R: BERT, with positions that start after the padding token's id."""

from dataclasses import replace
from functools import partial
from typing import Any

from diji.checkpoints.hub import bert
from diji.checkpoints.hub.family import Stored, refuse_unless
from diji.models.config import ModelConfig

HEADS = {
    "masked": {
        "transform.linear": "lm_head.dense",
        "transform.norm": "lm_head.layer_norm",
        "output.weight": "lm_head.decoder.weight",
        "output.bias": "lm_head.bias",
    },
    "classifier": {"transform.linear": "classifier.dense", "output": "classifier.out_proj"},
}


def config(stored: Stored) -> ModelConfig:
    refuse_unless(stored, {"hidden_act": "gelu"})  # its masked head has GELU whatever the layers have
    offset = stored["pad_token_id"] + 1
    return bert.config(stored, position_offset=offset, max_length=stored["max_position_embeddings"] - offset)


def stored(family: str, config: ModelConfig) -> dict[str, Any]:
    return bert.stored(config, family) | {"max_position_embeddings": config.max_length + 2, "pad_token_id": 1}


ROBERTA, XLM_ROBERTA = (
    replace(
        bert.FAMILY,
        defaults=bert.DEFAULTS | {"vocab_size": size, "pad_token_id": 1},
        config=config,
        stored=partial(stored, family),
        names=lambda config: bert.names_with(config, "roberta", HEADS),
        prefix="roberta.",
    )
    for family, size in (("Roberta", 50265), ("XLMRoberta", 30522))
)
