"""What diji picks when the user does not: the vocabulary, the model and the recipe. docs/training.md has the rules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diji.models.config import ModelConfig, make_config, preset_settings
from diji.nn.feedforward import GATED
from diji.training.settings import Recipe, make_recipe

SIZES = [(64, 2, 2), (96, 3, 2), (128, 3, 2), (192, 3, 2), (256, 4, 3), (384, 6, 3), (512, 6, 6), (1024, 6, 6)]
"""Width, encoder layers and decoder layers."""
SINGLE_SIZES = [
    (64, 2, 2),
    (128, 4, 4),
    (192, 4, 4),
    (256, 6, 6),
    (384, 6, 6),
    (512, 8, 8),
    (768, 12, 12),
    (1024, 24, 24),
]
"""For a model that keeps one of the two stacks."""
TOKENS_PER_WEIGHT = 2
"""A size is picked only if the budget shows it this many tokens for each of its weights,"""
WEIGHTS_PER_TOKEN = 12
"""and if it has no more weights than this for each target token in the corpus."""
PRODUCT_SHARE = 0.55
"""Of the hardware's rate for large products, what a training step reaches."""
ANCESTOR_SHARE = 0.15
"""The same on autograd."""
FULL_GPU_WIDTH = 768
"""A narrower model reaches that much less on a GPU."""
RATE_FACTORS = {"gnmt": 1.8}
TUNING_RATE = 0.002
"""Of the weights' size."""
MOST_DROPOUT, MOST_DROPOUT_WITH_CONSISTENCY = 0.2, 0.1
"""Unless the model is too large for its corpus."""
SUBWORD_DROPOUT_EPOCHS = 10
LEAST_STEPS = 1500
MAX_LENGTH = 1024


@dataclass(frozen=True)
class Job:
    """What the picks depend on."""

    corpus_tokens: int
    """On the target side."""
    product_rate: float
    on_cpu: bool
    tunes: bool = False
    may_subdivide: bool = True
    """Whether the longest sentence would fit the model with each of its pieces cut in two."""


def vocabulary_size(characters: int, distinct_characters: int) -> int:
    """Merges grow with the root of the text's size. Scripts with many characters get room for those besides."""
    merges = np.clip(2 * math.sqrt(characters), 200, 32_000)
    return int(round((merges + distinct_characters) / 500 + 0.5) * 500)


def pick_model(
    job: Job, vocabulary: int, preset: str, asked: Mapping[str, Any], asked_recipe: Mapping[str, Any]
) -> ModelConfig:
    fixed = preset_settings(preset) | dict(asked) | {"vocab_size": vocabulary}
    configs = [
        _completed({"d_model": width, "encoder_layers": encoder, "decoder_layers": decoder} | fixed)
        for width, encoder, decoder in (SIZES if make_config(**fixed).task == "translate" else SINGLE_SIZES)
    ]
    config = configs[0]
    for larger in configs[1:]:
        if _tokens(job, larger, asked_recipe) >= TOKENS_PER_WEIGHT * _weights(larger) and _suits_corpus(job, larger):
            config = larger
    epochs = _tokens(job, config, asked_recipe) / job.corpus_tokens
    dropout = round(float(np.interp(math.log(epochs), np.log([4, 16, 200]), [0, 0.12, 0.3])), 2)
    if _suits_corpus(job, config):
        dropout = min(dropout, MOST_DROPOUT_WITH_CONSISTENCY if asked_recipe.get("consistency") else MOST_DROPOUT)
    return config.model_copy(update={"dropout": fixed.get("dropout", dropout)})


def pick_recipe(job: Job, config: ModelConfig, asked: Mapping[str, Any], weight_size: float | None) -> Recipe:
    """`weight_size` is the usual root mean square of a trained model's matrices: it varies tenfold by family."""
    tokens = _tokens(job, config, asked)
    batch = asked.get("batch_tokens") or _batch_tokens(job, tokens, asked.get("steps"))
    picked: dict[str, Any] = {"batch_tokens": batch, "part_tokens": 1024 if job.on_cpu else 32768}
    if "minutes" not in asked and "steps" not in asked:
        picked["steps"] = max(LEAST_STEPS // (15 if job.tunes else 1), round(tokens / batch))
    steps = (picked | dict(asked)).get("steps") or tokens / batch
    picked["warmup_steps"] = int(np.clip(steps / 20, 1, 4000))
    picked["validations"] = int(np.clip(math.sqrt(steps) / 12, 4, 100))
    if config.task != "translate":
        picked["label_smoothing"] = 0.0
    rate = 0.014 * math.sqrt(128 / config.d_model) * RATE_FACTORS.get(config.architecture, 1)
    if weight_size is not None:
        rate = TUNING_RATE * max(weight_size, 0.01) * (10 if asked.get("lora_rank") else 1)
        picked |= {"optimizer": "adamw", "weight_decay": 0.0}
    elif job.may_subdivide and tokens >= SUBWORD_DROPOUT_EPOCHS * job.corpus_tokens:
        picked["subword_dropout"] = 0.05
    picked["learning_rate"] = float(f"{rate:.2g}")
    return make_recipe(**picked | dict(asked))


def _completed(settings: dict[str, Any]) -> ModelConfig:
    width = settings["d_model"]
    d_k = next((d_k for d_k in (64 if width >= 256 else 32, 32, 16) if width % d_k == 0), width)
    picked = {"heads": width // d_k}
    if make_config(**settings).activation in GATED and "ff_ratio" not in settings:
        picked["d_ff"] = 32 * math.ceil(width / 12)  # 8/3 of the width, rounded for the kernels
    return make_config(**picked | settings)


def _weights(config: ModelConfig) -> int:
    """Roughly, those that a token is multiplied by."""
    per_layer = 13 * config.encoder_layers + (17 if config.encoder_layers else 13) * config.decoder_layers
    return config.d_model * ((len(config.labels) or config.vocab_size) + config.d_model * per_layer)


def _suits_corpus(job: Job, config: ModelConfig) -> bool:
    return _weights(config) <= WEIGHTS_PER_TOKEN * job.corpus_tokens


def _tokens(job: Job, config: ModelConfig, asked: Mapping[str, Any]) -> float:
    """Target tokens that the budget allows."""
    if minutes := asked.get("minutes"):
        share = PRODUCT_SHARE if config.architecture == "transformer" else ANCESTOR_SHARE
        if not job.on_cpu:
            share *= min(1, config.d_model / FULL_GPU_WIDTH)
        return 60 * minutes * job.product_rate * share / (6 * _weights(config))
    if steps := asked.get("steps"):
        return steps * (asked.get("batch_tokens") or _batch_tokens(job, 0, steps))
    epochs = np.interp(math.log(job.corpus_tokens), np.log([1e6, 1e9]), [3, 1] if job.tunes else [30, 3])
    return job.corpus_tokens * float(epochs)


def _batch_tokens(job: Job, tokens: float, steps: int | None) -> int:
    """The batch grows with the root of the tokens, and so equals the steps, near enough."""
    wanted = max(steps or math.sqrt(tokens), 1536)
    return min(512 * round(wanted / 512), 32768, job.corpus_tokens)
