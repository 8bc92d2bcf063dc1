"""Two made-up tasks, each of which needs one ability. A small model of each architecture learns them from scratch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from diji.insight.compare.forcing import forced_batch, forced_tensors
from diji.insight.compare.matching import configured
from diji.models.build import Network
from diji.models.config import ModelConfig
from diji.search.decoder import Ints
from diji.text.subwords import END, START
from diji.training import plan
from diji.training.hardware import Hardware
from diji.training.preparation import new_module
from diji.training.progress import learning_rate
from diji.training.sampling import Frames
from diji.training.trainer import Order, training

MARK, FIRST_WORD, VOCABULARY = 3, 4, 16
WORDS = np.arange(FIRST_WORD, VOCABULARY)
WIDTH, STEPS, BATCH, TESTS, LONGEST = 32, 400, 32, 200, 160
_FRAMES = Frames((), (END,), START, (), END)
_SIZES = {"heads", "decoder_heads", "kv_heads", "d_k", "d_ff", "decoder_d_ff", "rotary_width"}
"""Settings that suit the full model's width only."""

Examples = tuple[Ints, Ints]
"""Sources and targets, a row for each."""


def word_order(count: int, length: int, random: np.random.Generator) -> Examples:
    """Repeat different words in their order. Without it, a model can guess one in `length` factorial."""
    words = random.permuted(np.tile(WORDS, (count, 1)), axis=1)[:, :length]
    return words, words


def recall(count: int, distance: int, random: np.random.Generator) -> Examples:
    """Name the word after the mark. As many others stand on each side, so reading backwards is no help."""
    words = random.choice(WORDS, (count, 2 * distance + 1))
    return np.insert(words, distance, MARK, axis=1), words[:, distance, None]


@dataclass(frozen=True)
class Probe:
    examples: Callable[[int, int, np.random.Generator], Examples]
    levels: tuple[int, ...]


PROBES = {"word_order": Probe(word_order, (2, 4, 6, 8, 12)), "recall": Probe(recall, (1, 2, 4, 8, 16, 32, 64))}


def described() -> dict[str, Any]:
    return {"width": WIDTH, "steps": STEPS, "levels": {name: list(probe.levels) for name, probe in PROBES.items()}}


def small_config(preset: str, settings: Mapping[str, Any]) -> ModelConfig:
    kept = {key: value for key, value in settings.items() if key not in _SIZES}
    return configured(preset, kept | {"d_model": WIDTH, "heads": 2, "dropout": 0, "max_length": LONGEST}, VOCABULARY)


def run_probe(probe: Probe, config: ModelConfig, seed: int, hardware: Hardware) -> list[float]:
    """For each level, the share of new examples that the model gets wholly right."""
    module, random = new_module(config, seed), np.random.default_rng(seed)
    recipe = plan.pick_recipe(plan.Job(1 << 30, 0, on_cpu=True), config, {"steps": STEPS, "seed": seed}, None)
    plain = replace(hardware, device="cpu", threads=1, product_type=torch.float32)  # enough for so small a model
    with training(module, recipe, plain, LONGEST) as trainer:
        for step in range(STEPS):
            batch = forced_batch(_FRAMES, *probe.examples(BATCH, probe.levels[step % len(probe.levels)], random))
            trainer.step(Order(step + 1, batch, learning_rate(recipe, step + 1, step / STEPS), trainer.shares))
        return [_accuracy(module.eval(), probe.examples(TESTS, level, random)) for level in probe.levels]


@torch.no_grad()
def _accuracy(module: Network, examples: Examples) -> float:
    """If each right token is the likeliest after those before it, greedy search would write them all."""
    source, target, labels = forced_tensors(_FRAMES, *examples)
    return int((module(source, target).argmax(dim=-1) == labels).all(dim=1).sum()) / len(labels)
