"""One model with one seed: training it, and gathering what is measured of it."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from diji.errors import DijiError, DivergedError
from diji.insight.compare import probes
from diji.insight.compare.entries import LAYERS, Entry
from diji.insight.compare.exam import Exam
from diji.insight.compare.folder import MEASUREMENTS, RUNS, ComparisonFolder
from diji.insight.compare.terms import Terms
from diji.insight.compare.trained import Trained
from diji.storage import digest
from diji.training.display import Display
from diji.training.folder import RunFolder
from diji.training.hardware import Hardware
from diji.training.train import Command
from diji.training.workers import working


@dataclass
class Bench:
    """What every run of a comparison is made with."""

    folder: ComparisonFolder
    terms: Terms
    data: dict[str, Any]
    """A description, for the results."""
    exam: Exam
    command: Command
    hardware: Hardware
    display: Display
    probes: bool
    _is_warm = False

    def run(self, entry: Entry, seed: int) -> dict[str, Any]:
        """Does only what no earlier command has done. A run that diverged has no scores."""
        name = f"{entry.folder}/seed-{seed}"
        trained = Trained(self.folder / RUNS / name, seed, self.exam, self.hardware)
        if not trained.path.exists():
            shutil.rmtree(self.folder / MEASUREMENTS / name, ignore_errors=True)
        results: dict[str, Any] = {"seed": seed, "folder": f"{RUNS}/{name}"}
        results |= self.folder.measured(f"{name}/training", lambda: self._train(entry, trained))
        if results["diverged"]:
            self.display.say("Diverged", f"{entry.name}, seed {seed}: {results['diverged']}")
        else:
            results |= _history(RunFolder(trained.path))
            for measure in (trained.scores, trained.speeds, trained.insides):
                results |= self._measured(f"{name}/{measure.__name__}-{self.exam.digest}", measure)
            self.display.say("Scored", f"{entry.name}, seed {seed}: BLEU {results['bleu']:.2f}")
        return results | {"probes": self._probed(entry, seed) if self.probes else None}

    def _train(self, entry: Entry, trained: Trained) -> dict[str, Any]:
        if "minutes" in self.terms.shared and not self._is_warm:
            self._warm_up()
        self.display.say("Training", f"{entry.name}, seed {trained.seed}")
        own = {"out": trained.path, "preset": entry.preset, "seed": trained.seed}
        try:
            self.command.model_copy(update=own | {"settings": self.terms.entries[entry.name]}).run()
        except DivergedError as error:
            return {"diverged": str(error).partition(", and ")[0]}
        with _without_notices():
            return {"diverged": None, "trainer": trained.trainer(), "hardware": self.hardware.describe()}

    def _warm_up(self) -> None:
        """Or the first model's time would go on compiling kernels and importing libraries."""
        settings = dict.fromkeys(LAYERS, 1) | {"d_model": 32, "keep_misaligned": True}
        with tempfile.TemporaryDirectory(dir=self.folder.drafts) as path, _without_notices():
            self.command.model_copy(update={"out": Path(path), "steps": 1, "settings": settings, "quiet": True}).run()
        self._is_warm = True

    def _probed(self, entry: Entry, seed: int) -> dict[str, list[float]]:
        """Entries that differ only in size or in training share these."""
        config = probes.small_config(entry.preset, self.terms.entries[entry.name])
        return {
            name: self._measured(
                f"probes/{digest(name, probes.described(), config, seed)}",
                partial(probes.run_probe, probe, config, seed, self.hardware),
            )
            for name, probe in probes.PROBES.items()
        }

    def _measured(self, name: str, measure: Callable[[], Any]) -> Any:
        with _without_notices(), working(1, self.hardware.threads):
            return self.folder.measured(name, measure)


@contextmanager
def _without_notices() -> Iterator[None]:
    """Those about trainers and engines were given once already, and the report has them."""
    log = logging.getLogger("diji")
    usual = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(usual)


def _history(run: RunFolder) -> dict[str, Any]:
    if not (config := run.config()) or not (progress := run.summary()) or not progress.best:
        raise DijiError(f"{run.path} has lost some of its files: delete it, and it is trained again")
    records = run.metrics()
    steps = [record for record in records if "loss" in record]
    return {
        "steps": progress.step,
        "best_step": progress.best.step,
        "tokens": progress.tokens_seen,
        "seconds": progress.seconds,
        "training_tokens_per_second": median(record["tokens_per_second"] for record in steps),
        "learning_rate": config.training["recipe"]["learning_rate"],
        "optimizer": config.training["recipe"]["optimizer"],
        "loss_curve": _columns(steps, "loss"),
        "validation_curve": _columns([record for record in records if "bleu" in record], "bleu", "chrf"),
    }


def _columns(records: list[dict[str, float]], *keys: str) -> dict[str, list[float]]:
    return {key: [round(record[key], 4) for record in records] for key in ("step", "seconds", *keys)}
