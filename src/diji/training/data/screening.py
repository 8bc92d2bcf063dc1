"""Deciding which pairs to train on."""

import logging

import numpy as np
from numpy.typing import NDArray

from diji.errors import DijiError
from diji.training.data.alignment import Alignment, Run
from diji.training.data.findings import DROPPED, Finding, Kind
from diji.training.data.holdout import hold_out, overlapping
from diji.training.data.index import Index, Mask

log = logging.getLogger(__name__)

LONGEST = 4000
"""Characters on a side. The limit in tokens comes later, once there is a tokenizer."""
FEWEST_PAIRS = 8
_MOST_SHIFTED = 2 / 3
"""With more than this share out of step, the files need mending and not filtering."""


class Screening:
    """Each check looks only at the pairs that those before it kept."""

    def __init__(self, name: str, index: Index) -> None:
        self.name, self.index = name, index
        self.kept: Mask = np.ones(len(index.lines), bool)
        self.findings: list[Finding] = []

    def drop_unusable(self) -> None:
        self._drop(Kind.EMPTY, self.index.lengths.min(axis=1) == 0)
        self._drop(Kind.OVER_LONG, self.index.lengths.max(axis=1) > LONGEST, f"{DROPPED} (over {LONGEST:,} characters)")
        self._drop(Kind.DUPLICATE, _repeats(self.index.exact))

    def check_alignment(self, keep: bool) -> None:
        alignment = Alignment(self.index.lengths[self.kept], self.index.marks[self.kept])
        runs = list(alignment.shifted_runs())
        shifted = np.zeros(alignment.count, bool)
        for run in runs:
            shifted[run.start : run.stop] = True
        if not keep and shifted.mean() > _MOST_SHIFTED:
            raise DijiError(self._out_of_step(runs))
        if not runs and alignment.is_unrelated():
            log.warning("the sources and targets in %s have unrelated lengths: check that they are aligned", self.name)
        suspect = np.zeros_like(self.kept)
        suspect[self.kept] = shifted | alignment.wild()
        if keep:
            self._report(Kind.MISALIGNED, suspect, "kept, as asked")
        else:
            self._drop(Kind.MISALIGNED, suspect)

    def hold_out(self) -> NDArray[np.intp]:
        """The rows taken for validation."""
        rows = hold_out(self.index.loose, self.kept)
        self.kept[rows] = False
        self.drop_overlap(self.index.loose[rows])
        return rows

    def drop_overlap(self, valid: NDArray[np.int64]) -> None:
        self._drop(Kind.OVERLAP, overlapping(self.index.loose, valid), f"{DROPPED} from training")

    def _out_of_step(self, runs: list[Run]) -> str:
        line = self.index.lines[self.kept][min(run.start for run in runs)]
        shift = max(runs, key=lambda run: run.stop - run.start).shift
        place = f"{abs(shift)} {'line' if abs(shift) == 1 else 'lines'} {'below' if shift > 0 else 'above'}"
        return (
            f"most pairs in {self.name} are misaligned: from about line {line}, translations are {place} their "
            "sources; look there for a missing or extra line, or train anyway with --set keep_misaligned=true"
        )

    def _drop(self, kind: Kind, faulty: Mask, action: str = DROPPED) -> None:
        self._report(kind, faulty, action)
        self.kept &= ~faulty
        if (left := np.count_nonzero(self.kept)) < FEWEST_PAIRS:
            causes = ", ".join(finding.summary() for finding in self.findings)
            remedy = "give --valid other sentences" if kind is Kind.OVERLAP else "check the data, or add to it"
            raise DijiError(
                f"too few pairs to train on in {self.name}: {left}, where {FEWEST_PAIRS} are needed"
                f"{causes and f' (found {causes})'}; {remedy}"
            )

    def _report(self, kind: Kind, faulty: Mask, action: str) -> None:
        if len(lines := self.index.lines[faulty & self.kept]):
            self.findings.append(Finding(kind, lines.astype(np.int64), action))


def _repeats(hashes: NDArray[np.int64]) -> Mask:
    """All but the first of each."""
    order = hashes.argsort(kind="stable")
    hashes = hashes[order]
    repeats = np.zeros(len(hashes), bool)
    repeats[order[1:]] = hashes[1:] == hashes[:-1]
    return repeats
