"""T5 and Flan-T5."""

import re
from typing import Any

import tokenizers
from tokenizers import models, pre_tokenizers

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub import common
from diji.checkpoints.hub.family import (
    GATED,
    OUTPUT,
    SOURCE_EMBEDDING,
    TARGET_EMBEDDING,
    Family,
    SettingNames,
    Stored,
    activation,
    activation_name,
    special,
    tidies,
    ungated,
)
from diji.checkpoints.prompts import Framing, PrefixPrompts, Prompts
from diji.errors import DijiError
from diji.models.config import ModelConfig, make_config
from diji.text.tokenizers import JsonTokenizer, PieceTokenizer, Tokenizer

DEFAULTS = {
    "vocab_size": 32128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 6,
    "num_heads": 8,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "dropout_rate": 0.1,
    "layer_norm_epsilon": 1e-6,
    "feed_forward_proj": "relu",
    "tie_word_embeddings": True,
    "decoder_start_token_id": 0,
    "eos_token_id": 1,
}
SETTINGS = SettingNames(
    vocab_size="vocab_size",
    d_model="d_model",
    encoder_layers="num_layers",
    dropout="dropout_rate",
    heads="num_heads",
    d_k="d_kv",
    d_ff="d_ff",
    norm_eps="layer_norm_epsilon",
    relative_buckets="relative_attention_num_buckets",
    relative_reach="relative_attention_max_distance",
    tie_output="tie_word_embeddings",
)


def config(stored: Stored) -> ModelConfig:
    named = "gelu_new" if stored["feed_forward_proj"] == "gated-gelu" else stored["feed_forward_proj"]
    function = activation("feed_forward_proj", stored.get("dense_act_fn", named.removeprefix("gated-")))
    scaled = stored.get("scale_decoder_outputs", stored["tie_word_embeddings"])
    return make_config(
        **SETTINGS.read(stored),
        decoder_layers=stored.get("num_decoder_layers", stored["num_layers"]),
        attention_scale=1,
        activation=GATED[function] if _is_gated(stored) else function,
        ff_bias=False,
        norm="rms",
        norm_placement="pre",
        positions="relative",
        scale_embeddings=False,
        output_scale=stored["d_model"] ** -0.5 if scaled else 1,
    )


def stored(config: ModelConfig) -> dict[str, Any]:
    function = ungated(config.activation)
    named = "gelu_python" if function == "gelu" else activation_name(function)  # "gated-gelu" means the tanh form
    settings = SETTINGS.write(config)
    settings["feed_forward_proj"] = named if function == config.activation else f"gated-{named}"
    return settings | {"num_decoder_layers": config.decoder_layers, "architectures": ["T5ForConditionalGeneration"]}


def names(config: ModelConfig) -> dict[str, str]:
    found = {SOURCE_EMBEDDING: "encoder.embed_tokens.weight", TARGET_EMBEDDING: "decoder.embed_tokens.weight"}
    found[OUTPUT] = "lm_head.weight"
    attention = {"query": "q", "key": "k", "value": "v", "output": "o"}
    widening = {"gate": "wi_0", "up": "wi_1"} if config.activation in GATED.values() else {"up": "wi"}
    own = ("self_attention", "self_residual", "SelfAttention", attention)
    cross = ("cross_attention", "cross_residual", "EncDecAttention", attention)
    feed = ("feed_forward", "feed_forward_residual", "DenseReluDense", widening | {"down": "wo"})
    stacks = {"encoder": (config.encoder_layers, [own, feed]), "decoder": (config.decoder_layers, [own, cross, feed])}
    for stack, (layers, sublayers) in stacks.items():
        found[f"{stack}.final_norm"] = f"{stack}.final_layer_norm"
        found[f"{stack}.relative_bias.table"] = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        block = {}
        for index, (sublayer, residual, their_sublayer, parts) in enumerate(sublayers):
            block[f"{residual}.norm"] = f"layer.{index}.layer_norm"
            block |= {f"{sublayer}.{a}": f"layer.{index}.{their_sublayer}.{b}" for a, b in parts.items()}
        found |= common.layer_names(stack, f"{stack}.block", layers, block)
    return found


def tokenizer(files: ModelFiles) -> Tokenizer:
    if (path := files.find("tokenizer.json")) is None:
        return PieceTokenizer(files.require("spiece.model"), tidy=tidies(files))
    backend = tokenizers.Tokenizer.from_file(str(path))
    if not isinstance(backend.model, models.Unigram):
        raise DijiError(f"{files.name} has a {type(backend.model).__name__} tokenizer, not T5's: use another model")
    # transformers puts these in place of the file's, which in Flan-T5 would make a token of a trailing space.
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    return JsonTokenizer(backend, tidies(files))


def prompts(files: ModelFiles, stored: Stored, tokenizer: Tokenizer) -> Prompts:
    plain, pairs = Framing(after=special(tokenizer, "</s>")), {}
    if tokenizer.id_of("<2en>") is not None:  # MADLAD-400 reads tags, and would translate an instruction
        return Prompts(files.name, plain)
    for task, settings in stored.get("task_specific_params", {}).items():
        if (pair := re.fullmatch(r"translation_(.+)_to_(.+)", task)) and "prefix" in settings:
            pairs[pair[1], pair[2]] = settings["prefix"]
    # Flan-T5, which is gated as T5 is not, only inherits T5's list of tasks. It follows any instruction.
    return PrefixPrompts(files.name, plain, {} if _is_gated(stored) else pairs, instructed=bool(pairs))


def _is_gated(stored: Stored) -> bool:
    return bool(stored.get("is_gated_act", stored["feed_forward_proj"].startswith("gated-")))


FAMILY = Family(
    DEFAULTS,
    config,
    stored,
    names,
    tokenizer,
    prompts,
    "shared.weight",
    redundant=("EncDecAttention.relative_attention_bias.weight",),
)
