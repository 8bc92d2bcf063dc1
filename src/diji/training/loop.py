"""The one training loop: steps, weight averaging, validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import torch
from torch import Tensor

from diji.checkpoints.run import WEIGHTS
from diji.errors import DivergedError
from diji.training.batches import Batch
from diji.training.display import Display, duration
from diji.training.folder import SUMMARY, RunFolder
from diji.training.optimizer import Outcome
from diji.training.progress import Progress, Validation, Window, learning_rate
from diji.training.records import Records
from diji.training.sampling import Batches
from diji.training.signals import deferred_signals
from diji.training.tasks.base import Report
from diji.training.trainer import Order, Trainer

AVERAGE_EVERY = 4
"""Steps."""
MOST_SKIPPED = 5
"""Steps in a row whose loss or gradient is not finite, after which training gives up."""
RECORDS, RECORD_SECONDS, DISPLAY_SECONDS = 200, 60, 0.5
"""A run's metrics have about RECORDS lines, or more if they would be further apart than RECORD_SECONDS."""
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 10, 0.01
"""Checkpoints are this far apart or, where they are slow, take this share of the time."""
VALIDATION_SHARE = 0.15
"""With a time budget, a validation is left out if it would take more than this of the time since the last."""
CLOSING_SECONDS = 1.5
"""For the last checkpoint, and for Python to exit."""


class _Taken(NamedTuple):
    """A step whose outcome has not been looked at."""

    outcome: Outcome
    batch: Batch
    rate: float
    seconds: float
    whereabouts: dict[str, float]
    is_recorded: bool


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        batches: Batches,
        validate: Callable[[dict[str, Tensor]], Report],
        folder: RunFolder,
        display: Display,
        started: float,
        tensorboard: bool,
        tunes: bool,
    ) -> None:
        """`started` is the command's start, by `time.monotonic`. If it `tunes` a model, that is scored first."""
        self.trainer, self.recipe, self.batches, self.validate = trainer, trainer.recipe, batches, validate
        self.folder, self.display, self.tunes = folder, display, tunes
        self.processes = trainer.hardware.processes
        self.average = trainer.weights.values[: len(trainer.weights.gradient)].clone()
        self.progress = folder.restore(self._state())
        self.records = Records(folder, self.progress.metrics_bytes, self.progress.step, tensorboard)
        self._origin = started - self.progress.seconds
        self._unshown = Window()
        self._began: tuple[float, float] | None = None
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
        self._last_validation = time.monotonic()
        self._skipped_in_a_row = 0
        self._taken: _Taken | None = None

    def run(self) -> Progress:
        """After Ctrl-C or SIGTERM, the step ends, a checkpoint is saved, and then the signal takes its usual course."""
        progress = self.progress
        with closing(self.records), deferred_signals() as interrupted, self.display.live():
            if progress.step:
                self.display.say("Resuming", f"at step {progress.step:,}, {progress.share:.0%} of the way")
                self._publish()
            elif self.tunes:
                progress.untuned = self._validation()
                progress.validation_seconds = time.monotonic() - self._last_validation
                self._last_validation = time.monotonic()
            self.trainer.synchronise()
            while not progress.ended_by and not interrupted():
                if progress.share < 1:
                    self._step()
                pauses = self._is_time_to_validate() or time.monotonic() > self._next_checkpoint
                if pauses:
                    self._settle()
                if self._is_time_to_validate():
                    self._validate()
                elif pauses and not self._skipped_in_a_row:
                    self._checkpoint()
            self._settle()
            if progress.ended_by:
                self.folder.write_text(
                    SUMMARY, progress.model_dump_json(indent=2, exclude={"metrics_bytes", "unrecorded"}) + "\n"
                )
            elif progress.step:
                self._checkpoint()
                self.display.say("Stopped", f"at step {progress.step:,}: the same command goes on from there")
            self.processes.shared(None)
        return progress

    def _step(self) -> None:
        progress, began = self.progress, time.monotonic()
        batch = self.batches.at(progress.examples_seen, by_length=not self.trainer.packs)
        rate = learning_rate(self.recipe, progress.step + 1, progress.share)
        outcome = self.trainer.step(self.processes.shared(Order(progress.step + 1, batch, rate, self.trainer.shares)))
        self._settle()  # the step before, while this one runs
        seconds, earlier_share = time.monotonic() - began, progress.share
        progress.advance(self.recipe, seconds, self._seconds_left())
        progress.examples_seen += batch.sentences
        progress.tokens_seen += len(batch.labels)
        if progress.step % AVERAGE_EVERY == 0 or self._is_time_to_validate():
            weight = AVERAGE_EVERY / max(AVERAGE_EVERY, self.recipe.averaging * progress.step)
            self.average.lerp_(self.trainer.weights.values[: len(self.average)], weight)
        is_recorded = int(progress.share * RECORDS) > int(earlier_share * RECORDS)
        self._taken = _Taken(outcome, batch, rate, seconds, self._whereabouts(), is_recorded)

    def _settle(self) -> None:
        """Wait for the last step's outcome, and take note of it."""
        taken, self._taken = self._taken, None
        if taken and not taken.outcome.finite:
            self._skip(int(taken.whereabouts["step"]))
        elif taken:
            self._skipped_in_a_row = 0
            for window in (self.progress.unrecorded, self._unshown):
                window.add(taken.outcome.loss, taken.batch, taken.seconds)
            if taken.is_recorded or self.progress.unrecorded.seconds > RECORD_SECONDS:
                self._record(taken)
            if self._unshown.seconds > DISPLAY_SECONDS:
                self._show()

    def _skip(self, step: int) -> None:
        self.progress.skipped_steps += 1
        self._skipped_in_a_row += 1
        self.display.say("Skipped", f"step {step:,}, whose loss or gradient is not finite")
        if self._skipped_in_a_row >= MOST_SKIPPED:
            self._diverged()

    def _diverged(self) -> None:
        kept = (
            f"{self.folder.path} keeps its last good model" if (self.folder / WEIGHTS).exists() else "nothing is saved"
        )
        remedy = f"train into a new folder with a learning_rate below {self.recipe.learning_rate:g}"
        raise DivergedError(f"the loss is not finite at step {self.progress.step:,}, and {kept}: {remedy}")

    def _record(self, last: _Taken) -> None:
        window, self.progress.unrecorded = self.progress.unrecorded, Window()
        values = {"loss": window.loss, "learning_rate": last.rate, "gradient_norm": last.outcome.gradient_norm}
        self.records.add(last.whereabouts | values | {"tokens_per_second": round(window.speed, 1)})

    def _show(self) -> None:
        window, self._unshown, progress = self._unshown, Window(), self.progress
        now, (began, first_share) = time.monotonic(), self._began or (0, progress.share)
        self._began = self._began or (now, progress.share)  # only now, since the first steps are slow
        if self.recipe.minutes:
            left = duration(60 * self.recipe.minutes - (now - self._origin))
        else:
            left = duration((now - began) * (1 - progress.share) / (progress.share - first_share)) if began else "?"
        status = f"step {progress.step:,}  loss {window.loss:.3f}  {window.speed:,.0f} tokens/s  {left} left"
        self.display.progress(progress.share, status)

    def _is_time_to_validate(self) -> bool:
        return self.progress.share >= 1 or self.progress.validations_due(self.recipe) > self.progress.validations_passed

    def _validate(self) -> None:
        progress, began = self.progress, time.monotonic()
        progress.validations_passed = progress.validations_due(self.recipe)
        too_slow = self.recipe.minutes and progress.validation_seconds > VALIDATION_SHARE * (
            began - self._last_validation
        )
        if progress.share < 1 and (too_slow or self._skipped_in_a_row):
            return
        progress.note(self._validation(), self.recipe)
        self.records.plot()
        progress.validation_seconds = time.monotonic() - began
        if self.recipe.minutes and self._seconds_left() <= 0:  # there is no time for another
            progress.ended_by = progress.ended_by or "budget"
        self._checkpoint()
        self._last_validation = time.monotonic()
        progress.validation_seconds = self._last_validation - began

    def _validation(self) -> Validation:
        scores, samples = self.validate(self._averaged())
        if not all(map(math.isfinite, scores.values())):
            self._diverged()
        validation = Validation(step=self.progress.step, scores=scores)
        self.display.say("Validation", f"step {validation.step:,}: {validation.describe()}")
        for label, text in samples:
            self.display.quote(label, text)
        self.records.add(self._whereabouts() | scores)
        return validation

    def _checkpoint(self) -> None:
        """The state goes first, and holds the weights to publish, so a death between the two files loses nothing."""
        began, state = time.monotonic(), self._state()
        if not torch.isfinite(self.trainer.weights.values.sum() + self.trainer.optimizer.momentum.sum()):
            self._diverged()
        self.progress.seconds, self.progress.metrics_bytes = began - self._origin, self.records.size
        self.folder.save(state, self.progress)
        self._publish()
        now = time.monotonic()
        self._next_checkpoint = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def _publish(self) -> None:
        if self.progress.best is None or self.progress.best.step == self.progress.step:
            self.folder.write_tensors(WEIGHTS, self._averaged())

    def _averaged(self) -> dict[str, Tensor]:
        if not torch.isfinite(self.average.sum()):
            self._diverged()
        return self.trainer.plain_weights(self.average)

    def _state(self) -> dict[str, Tensor]:
        return self.trainer.state() | self.trainer.weights.named("average", self.average)

    def _seconds_left(self) -> float:
        """Of a time budget, for steps."""
        reserved = 1.25 * self.progress.validation_seconds + CLOSING_SECONDS
        return 60 * (self.recipe.minutes or 0) - (time.monotonic() - self._origin) - reserved

    def _whereabouts(self) -> dict[str, float]:
        progress = self.progress
        seconds = round(time.monotonic() - self._origin, 2)
        return {
            "step": progress.step,
            "examples": progress.examples_seen,
            "tokens": progress.tokens_seen,
            "seconds": seconds,
        }
