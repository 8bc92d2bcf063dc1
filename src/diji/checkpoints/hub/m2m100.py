"""M2M-100 and NLLB, which differ only in their tokenizers."""

import re
from dataclasses import replace
from typing import Any

import tokenizers

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub import bart
from diji.checkpoints.hub.family import Stored, special, tidies
from diji.checkpoints.multilingual import M2M_100, WMT_21
from diji.checkpoints.prompts import Framing, PairTagPrompts, Prompts
from diji.models.config import ModelConfig
from diji.text.tokenizers import JsonTokenizer, PieceTokenizer, Tokenizer

DEFAULTS = {"vocab_size": 128112, "activation_function": "relu", "scale_embedding": True, "forced_eos_token_id": None}


def config(stored: Stored) -> ModelConfig:
    offset = stored.get("pad_token_id", 1) + 1
    return bart.config_with(
        stored, norm_placement="pre", sinusoid_interleaved=False, sinusoid_endpoint=True, position_offset=offset
    )


def stored(config: ModelConfig) -> dict[str, Any]:
    # The padding token takes no position, so it must be one that never occurs.
    return bart.stored(config, "M2M100ForConditionalGeneration") | {"pad_token_id": 1}


def tokenizer(files: ModelFiles) -> Tokenizer:
    if vocabulary := files.json("vocab.json"):
        return PieceTokenizer(files.require("sentencepiece.bpe.model"), vocabulary, tidy=tidies(files))
    return JsonTokenizer(tokenizers.Tokenizer.from_file(str(files.require("tokenizer.json"))), tidies(files))


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    stated = files.json("tokenizer_config.json")
    if isinstance(tokenizer, JsonTokenizer):
        added = tokenizer.backend.get_added_tokens_decoder().items()
        tags = {
            token.content: number for number, token in added if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", token.content)
        }
    else:  # M2M-100's tags are in no file: they follow the vocabulary
        codes = {"m2m100": M2M_100, "wmt21": WMT_21}[stated.get("language_codes", "m2m100")].split()
        tags = {code: number for number, code in enumerate(codes, len(tokenizer.vocabulary()))}
    return PairTagPrompts(
        files.name, Framing(after=special(tokenizer, "</s>")), tags, bool(stated.get("legacy_behaviour"))
    )


FAMILY = replace(
    bart.FAMILY,
    defaults=bart.DEFAULTS | DEFAULTS,
    config=config,
    stored=stored,
    tokenizer=tokenizer,
    prompts=prompts,
    redundant=("embed_positions.weights", "embed_positions._float_tensor", ".version"),
)
