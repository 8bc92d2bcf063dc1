"""Batches by token count. Sentences lie end to end, so a batch needs no sorting by length and is a fair sample."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diji.search.decoder import Ints
from diji.tasks.likelihood import IGNORED


class Packed(NamedTuple):
    tokens: Ints
    lengths: Ints

    def between(self, before: tuple[int, ...], after: tuple[int, ...]) -> Packed:
        """With these tokens around each sentence."""
        if not before and not after:
            return self
        ends = self.lengths.cumsum()
        places = np.column_stack([ends - self.lengths] * len(before) + [ends] * len(after))
        added = np.tile(before + after, len(ends))
        return Packed(np.insert(self.tokens, places.ravel(), added), self.lengths + len(before + after))

    def subdivided(self, halves: NDArray[np.int32], chosen: NDArray[np.bool_]) -> Packed:
        """With each chosen token that has halves replaced by them."""
        [cut] = np.nonzero(chosen & (halves[self.tokens, 0] >= 0))
        tokens, (first, second) = self.tokens.copy(), halves[self.tokens[cut]].T
        tokens[cut] = first
        more = np.diff(cut.searchsorted(self.lengths.cumsum()), prepend=0)
        return Packed(np.insert(tokens, cut + 1, second), self.lengths + more)

    def span(self, first: int, end: int) -> slice:
        """Where those sentences' tokens are."""
        return slice(self.lengths[:first].sum(), self.lengths[:end].sum())


@dataclass(frozen=True)
class Batch:
    sides: tuple[Packed, ...]
    """What each of the model's stacks reads."""
    labels: Ints
    """What the last stack should answer to each of its tokens."""

    @property
    def sentences(self) -> int:
        return len(self.sides[0].lengths)

    @property
    def labelled(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORED))

    def split(self, most_tokens: int, multiple: int) -> list[Batch]:
        """Even parts, each less than a sentence over `most_tokens`, and a `multiple` of them if there are enough."""
        sizes = np.max([side.lengths for side in self.sides], axis=0).cumsum()
        count = math.ceil(sizes[-1] / most_tokens / multiple) * multiple
        if count == 1:
            return [self]
        edges = np.unique(sizes.searchsorted(np.arange(count + 1) * sizes[-1] / count, side="right"))
        return [self._only(first, end) for first, end in pairwise(edges)]

    def repeated(self, copies: int) -> Batch:
        if copies == 1:
            return self
        sides = tuple(Packed(np.tile(side.tokens, copies), np.tile(side.lengths, copies)) for side in self.sides)
        return Batch(sides, np.tile(self.labels, copies))

    def _only(self, first: int, end: int) -> Batch:
        sides = tuple(Packed(side.tokens[side.span(first, end)], side.lengths[first:end]) for side in self.sides)
        return Batch(sides, self.labels[self.sides[-1].span(first, end)])


class Part(NamedTuple):
    batch: Batch
    seed: int
    """For its dropout, which so depends on no thread, process or earlier step."""
