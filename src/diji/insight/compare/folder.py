"""A comparison's folder: its terms, a run folder for each model and seed, and what has been measured so far."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from diji.errors import DijiError
from diji.training.workplace import Workplace

TERMS, RESULTS, REPORT = "comparison.json", "results.json", "report.html"
RUNS, MEASUREMENTS = "runs", "measurements"


class ComparisonFolder(Workplace):
    WORK, WORKER = ".work", "comparison"

    @contextmanager
    def held(self) -> Iterator[None]:
        """A folder that holds anything but a comparison is refused."""
        if (names := self.names() - {self.WORK}) and TERMS not in names:
            raise self.taken_by(names)
        with super().held():
            yield

    def write_json(self, name: str, value: object) -> None:
        self.write_text(name, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")

    def measured(self, name: str, measure: Callable[[], Any]) -> Any:
        """Each measurement is made once. `name` must change with whatever it depends on."""
        if not (self / (name := f"{MEASUREMENTS}/{name}.json")).exists():
            self.write_json(name, measure())
        try:
            return json.loads((self / name).read_bytes())
        except ValueError:
            raise DijiError(f"{self / name} is damaged: delete it, and it is measured again") from None
