"""What is measured of a trained model, on the exam's pairs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import torch

from diji.checkpoints.checkpoint import Checkpoint
from diji.insight.compare.exam import Exam
from diji.insight.compare.forcing import forced_batch, forced_tensors
from diji.insight.compare.gradients import gradient_by_distance
from diji.insight.compare.units import idle_units
from diji.tasks.model import Model, load
from diji.training.batches import Part
from diji.training.eager import EagerLearner
from diji.training.hardware import Hardware
from diji.training.preparation import SPECIAL_TOKENS, new_module
from diji.training.sampling import Frames
from diji.training.settings import make_recipe
from diji.training.trainer import training

TIMED_PAIRS, UNIT_PAIRS, GRADIENT_ROWS, GRADIENT_REACH = 200, 1000, 32, 48
FAST_TRAINER, AUTOGRAD = "diji's CPU trainer", "PyTorch's autograd"


@dataclass(frozen=True)
class Trained:
    path: Path
    seed: int
    exam: Exam
    hardware: Hardware

    def trainer(self) -> str:
        with training(self._checkpoint.load_module(), make_recipe(), self.hardware, longest=2) as trainer:
            return FAST_TRAINER if trainer.packs else AUTOGRAD

    def scores(self) -> dict[str, Any]:
        outputs = [output.text for output in self.exam.translate(self._model)]
        scores = self.exam.score(outputs, range(len(outputs)))
        by_length = [self.exam.score(outputs, group["rows"]).bleu for group in self.exam.length_groups]
        return {"bleu": scores.bleu, "chrf": scores.chrf, "bleu_by_length": by_length, "outputs": outputs}

    def speeds(self) -> dict[str, Any]:
        """Target tokens a second: on the engine that `diji.load` picks, and like for like in PyTorch's float32."""
        own = self._decoding_speed(self._model)
        precision = self._model.precision
        return {
            "engine": "diji's int8 engine" if precision == "int8" else f"PyTorch, {precision}",
            "decoding_tokens_per_second": own,
            "float32_decoding_tokens_per_second": (
                own if precision == "float32" else self._decoding_speed(self._load("float32"))
            ),
            "float32_training_tokens_per_second": self._gradient_speed(),
            "timed_on": self.hardware.describe().rpartition(",")[0],
        }

    def insides(self) -> dict[str, Any]:
        module, frames = self._checkpoint.load_module().eval(), Frames.of(self._checkpoint)
        sources, targets = self._tokens(UNIT_PAIRS)
        alone = (forced_tensors(frames, [source], [target]) for source, target in zip(sources, targets, strict=True))
        long = forced_tensors(frames, self._run_together(sources), self._run_together(targets))
        long[1:] = [tokens[:, :-1] for tokens in long[1:]]  # the text is cut off, so the end token would not be next
        untrained = new_module(module.config, self.seed).eval()
        return {
            "units": idle_units(module, ((source, target) for source, target, _ in alone)),
            "gradients": {
                "untrained": gradient_by_distance(untrained, *long),
                "trained": gradient_by_distance(module, *long),
            },
        }

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.path)

    @cached_property
    def _model(self) -> Model:
        return self._load("auto")

    def _load(self, precision: str) -> Model:
        return load(self.path, device=self.hardware.device, precision=precision, threads=self.hardware.threads)

    def _tokens(self, count: int) -> list[list[list[int]]]:
        """Sources and references from the shortest to the longest, cut to what the model can take."""
        rows, longest = self.exam.sample(count), self._checkpoint.config.max_length - SPECIAL_TOKENS
        sides = ([texts[row] for row in rows] for texts in (self.exam.sources, self.exam.references))
        return [[tokens[:longest] for tokens in self._checkpoint.tokenizer.encode(texts)] for texts in sides]

    def _run_together(self, sentences: list[list[int]]) -> list[list[int]]:
        """Rows of one length, each of which starts with one of the longest sentences and goes on with the next."""
        length = min(GRADIENT_REACH, self._checkpoint.config.max_length - SPECIAL_TOKENS)
        endless = (islice(cycle(reversed(sentences)), row, None) for row in range(GRADIENT_ROWS))
        return [list(islice(chain.from_iterable(row), length)) for row in endless]

    def _decoding_speed(self, model: Model) -> float:
        self.exam.translate(model, self.exam.sample(8))  # the first call pays for memory and threads
        outputs, seconds = _timed(lambda: self.exam.translate(model, self.exam.sample(TIMED_PAIRS)))
        return sum(len(output.tokens) for output in outputs) / seconds

    def _gradient_speed(self) -> float:
        """The forward and backward passes, without the optimiser."""
        recipe, batch = make_recipe(), forced_batch(Frames.of(self._checkpoint), *self._tokens(TIMED_PAIRS))
        module = self._checkpoint.load_module().to(self.hardware.device).requires_grad_()
        learner = EagerLearner(module, recipe.label_smoothing, torch.float32)
        parts = [Part(part, self.seed) for part in batch.split(recipe.part_tokens, 1)]
        with torch.enable_grad():
            return batch.labelled / min(_timed(lambda: learner.backward(parts, 1))[1] for _ in range(2))


def _timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started
