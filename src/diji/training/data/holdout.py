"""Keeping validation sentences out of training, and choosing some when the user has none."""

import numpy as np
from numpy.typing import NDArray

from diji.training.data.index import Mask

MOST_PAIRS = 1000
SHARE = 0.05
_MOST_LOST, _MOST_LOST_TO_ONE = 0.1, 0.01
"""A held-out pair costs training every pair that shares a sentence with it: at most these shares, in all and each."""


def hold_out(loose: NDArray[np.int64], usable: Mask) -> NDArray[np.intp]:
    """The rows to validate on. Pairs whose sentences recur more than most are passed over: they cost too much."""
    costs = _frequencies(loose[usable, 0]) + _frequencies(loose[usable, 1]) - 1
    cheap = costs <= min(np.median(costs), max(costs.min(), _MOST_LOST_TO_ONE * len(costs)))
    count = min(MOST_PAIRS, SHARE * len(costs), _MOST_LOST * len(costs) / costs[cheap].mean())
    return spread(np.flatnonzero(usable)[cheap], max(1, round(count)))


def overlapping(loose: NDArray[np.int64], valid: NDArray[np.int64]) -> Mask:
    """The pairs that have a validation pair's source, or its target."""
    return _among(loose[:, 0], valid[:, 0]) | _among(loose[:, 1], valid[:, 1])


def spread(rows: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """One row from each of `count` equal stretches: not the first of each, which could keep time with a pattern."""
    if count >= len(rows):
        return rows
    edges = np.arange(count + 1) * len(rows) // count
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _frequencies(hashes: NDArray[np.int64]) -> NDArray[np.int32]:
    """How often each one occurs. np.unique would take twice the memory."""
    order = hashes.argsort()
    hashes = hashes[order]
    counts = np.diff(np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1], True])).astype(np.int32)
    frequencies = np.empty(len(hashes), np.int32)
    frequencies[order] = counts.repeat(counts)
    return frequencies


def _among(many: NDArray[np.int64], few: NDArray[np.int64]) -> Mask:
    """np.isin would sort the many."""
    few = np.sort(few)
    return few.take(few.searchsorted(many), mode="clip") == many
