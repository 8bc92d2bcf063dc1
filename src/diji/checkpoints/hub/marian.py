"""Marian, the family of the OPUS-MT models."""

import re
from dataclasses import replace
from typing import Any

from diji.checkpoints.files import CONFIG, ModelFiles
from diji.checkpoints.hub import bart
from diji.checkpoints.hub.family import Stored, special, tidies
from diji.checkpoints.prompts import Framing, Prompts, TargetTagPrompts
from diji.models.config import ModelConfig
from diji.text.tokenizers import PieceTokenizer, Tokenizer

TOKENIZER_CLASS = "MarianTokenizer"
DEFAULTS = {"vocab_size": 58101, "decoder_start_token_id": 58100, "eos_token_id": 0, "forced_eos_token_id": 0}


def config(stored: Stored) -> ModelConfig:
    particular = {"sinusoid_interleaved": False, "output_bias": True}
    if stored.get("share_encoder_decoder_embeddings", True):
        return bart.config_with(stored, **particular)
    sizes = {
        "source_vocab_size": stored["vocab_size"],
        "vocab_size": stored.get("decoder_vocab_size", stored["vocab_size"]),
    }
    return bart.config_with(stored, share_embeddings=False, **particular, **sizes)


def stored(config: ModelConfig) -> dict[str, Any]:
    sizes = {"vocab_size": config.source_vocab_size or config.vocab_size, "decoder_vocab_size": config.vocab_size}
    return bart.stored(config, "MarianMTModel") | sizes | {"share_encoder_decoder_embeddings": config.share_embeddings}


def has_tokenizer(files: ModelFiles) -> bool:
    """diji exports its own tokenizer in this form, whatever the model's family."""
    stated = files.json("tokenizer_config.json").get("tokenizer_class")
    return stated == TOKENIZER_CLASS or files.json(CONFIG).get("model_type") == "marian"


def tokenizer(files: ModelFiles) -> Tokenizer:
    vocabulary = files.json("vocab.json", required=True)
    return PieceTokenizer(files.require("source.spm"), vocabulary, _target_vocabulary(files), tidy=tidies(files))


def target_tokenizer(files: ModelFiles) -> Tokenizer:
    return PieceTokenizer(files.require("target.spm"), _target_vocabulary(files))


def _target_vocabulary(files: ModelFiles) -> dict[str, int]:
    separate = files.json("tokenizer_config.json").get("separate_vocabs")
    return files.json("target_vocab.json" if separate else "vocab.json", required=True)


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    stated = files.json("tokenizer_config.json")
    sources, targets = (re.findall(r"[^+\s]+", stated.get(key) or "") for key in ("source_lang", "target_lang"))
    tags = {token[2:-2]: number for token, number in tokenizer.vocabulary().items() if re.fullmatch(">>.+<<", token)}
    return TargetTagPrompts(files.name, Framing(after=special(tokenizer, "</s>")), sources, targets, tags)


FAMILY = replace(
    bart.FAMILY,
    defaults=bart.DEFAULTS | DEFAULTS,
    config=config,
    stored=stored,
    tokenizer=tokenizer,
    prompts=prompts,
)
