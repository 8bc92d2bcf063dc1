"""How far a run has come, which is all that the loop must remember, and the learning rate that follows from it."""

import math
from typing import Literal

from pydantic import BaseModel

from diji.training.batches import Batch
from diji.training.settings import Recipe

SCORES = {
    "bleu": "BLEU {:.2f}",
    "chrf": "chrF {:.2f}",
    "validation_loss": "loss {:.4f}",
    "perplexity": "perplexity {:.2f}",
    "accuracy": "accuracy {:.2%}",
}
LOWER_IS_BETTER = {"validation_loss", "perplexity"}


class Validation(BaseModel):
    step: int
    scores: dict[str, float]
    """The one that counts most first."""

    @property
    def merit(self) -> tuple[float, ...]:
        return tuple(-value if name in LOWER_IS_BETTER else value for name, value in self.scores.items())

    def describe(self) -> str:
        return ", ".join(SCORES[name].format(value) for name, value in self.scores.items())


class Window(BaseModel):
    """Sums over the steps since something was last reported."""

    surprise: float = 0.0
    labels: int = 0
    tokens: int = 0
    seconds: float = 0.0

    def add(self, loss: float, batch: Batch, seconds: float) -> None:
        self.surprise += loss * batch.labelled
        self.labels += batch.labelled
        self.tokens += len(batch.labels)
        self.seconds += seconds

    @property
    def loss(self) -> float:
        return self.surprise / self.labels

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds


class Progress(BaseModel):
    step: int = 0
    examples_seen: int = 0
    tokens_seen: int = 0
    share: float = 0.0
    """Of the budget, from 0 to 1."""
    seconds: float = 0.0
    """Over all the commands that worked on this run, up to their last checkpoints."""
    validations_passed: int = 0
    """Of the recipe's, whether they were made or left out for lack of time."""
    validation_seconds: float = 0.0
    """How long the last one took."""
    untuned: Validation | None = None
    """Of the model that a fine-tuning started from."""
    best: Validation | None = None
    validations_since_best: int = 0
    skipped_steps: int = 0
    metrics_bytes: int = 0
    unrecorded: Window = Window()
    ended_by: Literal["budget", "patience"] | None = None

    def advance(self, recipe: Recipe, seconds: float, seconds_left: float) -> None:
        """After a step that took `seconds`. With a time budget, the share reaches 1 just as the time runs out."""
        self.step += 1
        if recipe.steps:
            self.share = self.step / recipe.steps
        elif seconds_left < seconds:
            self.share = 1.0
        else:
            self.share += (1 - self.share) * seconds / (seconds + seconds_left)

    def validations_due(self, recipe: Recipe) -> int:
        """With a time budget one comes early in any case, to learn how much time the last will need."""
        return max(math.floor(self.share * recipe.validations + 1e-9), bool(recipe.minutes) and self.share >= 0.25)

    def note(self, validation: Validation, recipe: Recipe) -> None:
        """Of equal scores the later is kept. It counts as progress only at 0, where a model that is learning starts."""
        new, old = (one.merit if one else (-math.inf,) for one in (validation, self.best))
        self.best = validation if new >= old else self.best
        self.validations_since_best = 0 if new > old or not old[0] else self.validations_since_best + 1
        if self.share >= 1:
            self.ended_by = "budget"
        elif 0 < recipe.patience <= self.validations_since_best:
            self.ended_by = "patience"


LONGEST_WARMUP = 0.2
"""Of the budget, in the linear schedule."""


def learning_rate(recipe: Recipe, step: int, share: float) -> float:
    """For step number `step`, which starts when `share` of the budget is used."""
    warmup = max(1, recipe.warmup_steps)
    if recipe.schedule == "inverse_sqrt":  # Vaswani et al. 2017, section 5.3
        return recipe.learning_rate * min(step / warmup, math.sqrt(warmup / step))
    return recipe.learning_rate * min(1, max(step / warmup, share / LONGEST_WARMUP)) * (1 - share)
