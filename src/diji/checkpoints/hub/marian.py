"""Marian, the family of the OPUS-MT models."""

import re
from dataclasses import replace

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub import bart
from diji.checkpoints.hub.family import Stored, special, tidies
from diji.checkpoints.prompts import Framing, Prompts, TargetTagPrompts
from diji.models.config import ModelConfig
from diji.text.tokenizers import PieceTokenizer, Tokenizer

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


def tokenizer(files: ModelFiles) -> Tokenizer:
    separate = files.json("tokenizer_config.json").get("separate_vocabs")
    target_vocabulary = files.json("target_vocab.json", required=True) if separate else None
    vocabulary = files.json("vocab.json", required=True)
    return PieceTokenizer(files.require("source.spm"), vocabulary, target_vocabulary, tidy=tidies(files))


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    stated = files.json("tokenizer_config.json")
    sources, targets = (re.findall(r"[^+\s]+", stated.get(key) or "") for key in ("source_lang", "target_lang"))
    tags = {token[2:-2]: number for token, number in tokenizer.vocabulary().items() if re.fullmatch(">>.+<<", token)}
    return TargetTagPrompts(files.name, Framing(after=special(tokenizer, "</s>")), sources, targets, tags)


FAMILY = replace(
    bart.FAMILY,
    defaults=bart.DEFAULTS | DEFAULTS,
    config=config,
    tokenizer=tokenizer,
    prompts=prompts,
)
