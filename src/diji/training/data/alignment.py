"""Finding pairs whose sides are probably not translations of each other, from lengths and marks alone.

As in Gale and Church (1993), a translation's length is its source's times a ratio, with a variance that grows with the
length. The square roots of the two lengths therefore differ by about as much in short sentences as in long ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diji.training.data.index import MARKS, Mask

SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
"""By how many lines the targets may be out of step."""

_WILD_RATIO = 2
_WILD_GAP = 8
"""A pair is wild if it is both that many times off the corpus's length ratio, and this many median gaps."""
_SMALLEST_GAP = 0.1
"""A made-up corpus can have no spread at all."""
_FEWEST_TO_CORRELATE, _LEAST_CORRELATION = 200, 0.2
"""In real corpora the two sides' lengths have a correlation of 0.7 or more."""
_EVIDENCE = 10
"""Nats by which a run must beat what chance gives in a corpus of that size."""
_MOST_FROM_ONE_PAIR = 4
"""Nats."""
_TOLL = 0.25
"""The share of a shifted pair's usual evidence that each pair pays, so that a stretch with no signal gathers none."""
_MARGIN = 2
"""Pairs added at each end of a run, since its ends are uncertain."""
_BLOCK, _BLOCK_OVERLAP = 1 << 16, 1 << 9


class Run(NamedTuple):
    start: int
    stop: int
    shift: int
    """The translation of source `i` is target `i + shift`."""


class Alignment:
    """The lengths and marks of a corpus's pairs, in order, and what is usual for them."""

    def __init__(self, lengths: NDArray[np.uint16], marks: NDArray[np.uint8]) -> None:
        self.marks, self.count = marks, len(lengths)
        self.roots = np.sqrt(lengths.T, dtype=np.float32, order="C")
        self.roots[1] /= np.median(self.roots[1] / self.roots[0])
        self.roots /= np.sqrt(np.median(self.roots[0]) / 8)  # so that the limits suit any script and either direction

    def wild(self) -> Mask:
        """Single pairs whose lengths are far out of proportion, for this corpus."""
        gaps = np.abs(self.roots[0] - self.roots[1])
        far = gaps > _WILD_GAP * max(float(np.median(gaps)), _SMALLEST_GAP)
        return far & (self.roots.max(axis=0) > _WILD_RATIO**0.5 * self.roots.min(axis=0))

    def is_unrelated(self) -> bool:
        """Whether the two sides' lengths have nothing to do with each other, as when one file was shuffled."""
        sample = self.roots[:, :: 1 + self.count // _BLOCK]
        if self.count < _FEWEST_TO_CORRELATE or sample.std(axis=1).min() < _SMALLEST_GAP:
            return False
        return bool(np.corrcoef(sample)[0, 1] < _LEAST_CORRELATION)

    def shifted_runs(self) -> Iterator[Run]:
        """Stretches in which the sources fit a nearby line's targets better than their own. They may overlap."""
        if self.count <= 2 * max(SHIFTS):
            return
        weights, toll = self._weights()
        threshold = _EVIDENCE + np.log(self.count * len(SHIFTS))
        for block in self._blocks(_BLOCK_OVERLAP):
            in_step = weights @ self._mismatches(block, 0)
            for shift in SHIFTS:
                gains = in_step - weights @ self._mismatches(block, shift)
                for start, stop in _peaks(gains.clip(-_MOST_FROM_ONE_PAIR, _MOST_FROM_ONE_PAIR) - toll, threshold):
                    # The run takes in the lines of both the stray sources and the stray targets.
                    start, stop = start + min(shift, 0) - _MARGIN, stop + max(shift, 0) + _MARGIN
                    yield Run(max(block.start + start, 0), min(block.start + stop, self.count), shift)

    def _weights(self) -> tuple[NDArray[np.float32], float]:
        """What turns mismatches into a log-likelihood ratio, of a neighbour's translation against one's own; the toll.

        The gaps are taken as Laplace and the marks as Bernoulli. Whichever shift fits best, none included, stands for
        the translations. A feature that cannot tell neighbours apart, as in a corpus sorted by length, gets no weight.
        """
        totals = np.array(
            [sum(self._mismatches(block, shift).sum(axis=1) for block in self._blocks()) for shift in (0, *SHIFTS)]
        )
        means = (totals + 1) / (self.count + 2)
        unrelated = np.median(means, axis=0)
        related = np.minimum(means[(means / unrelated).sum(axis=1).argmin()], unrelated)
        gap_weight = 1 / max(related[0], _SMALLEST_GAP) - 1 / max(unrelated[0], _SMALLEST_GAP)
        weights = np.r_[gap_weight, _log_odds(unrelated[1:]) - _log_odds(related[1:])].astype(np.float32)
        return weights, _TOLL * min(float(weights @ (unrelated - related)), _MOST_FROM_ONE_PAIR)

    def _mismatches(self, sources: slice, shift: int) -> NDArray[np.float32]:
        """A row for the gap in length, and one for each of MARKS that only one side has."""
        targets = slice(sources.start + shift, sources.stop + shift)
        differing = self.marks[sources, 0] ^ self.marks[targets, 1]
        gaps = np.abs(self.roots[0, sources] - self.roots[1, targets])
        return np.stack([gaps, *(differing >> bit & 1 for bit in range(len(MARKS)))])

    def _blocks(self, overlap: int = 0) -> Iterator[slice]:
        """Of the pairs that have a neighbour at every shift."""
        first, end = max(SHIFTS), self.count - max(SHIFTS)
        return (slice(start, min(start + _BLOCK + overlap, end)) for start in range(first, end, _BLOCK))


def _log_odds(chances: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log(chances / (1 - chances))


def _peaks(gains: NDArray[np.float32], threshold: float) -> Iterator[tuple[int, int]]:
    """The stretches whose gains add up to more than the threshold, and that never fall back by as much (CUSUM)."""
    totals = np.cumulative_sum(gains, dtype=np.float64, include_initial=True)
    if (totals - np.minimum.accumulate(totals)).max() <= threshold:
        return  # as nearly always, and without a loop in Python
    start, stop, total, best = 0, 0, 0.0, 0.0
    for at, gain in enumerate([*gains.tolist(), -np.inf], 1):
        total += gain
        if total > best:
            best, stop = total, at
        elif total <= max(0, best - threshold):
            if best > threshold:
                yield start, stop
            start, total, best = at, 0.0, 0.0
