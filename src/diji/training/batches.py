"""Batches by token count. Sentences lie end to end, so a batch needs no sorting by length and is a fair sample."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from diji.training.settings import Recipe

Ints = NDArray[np.int64]
IGNORED = -100
"""The label of a token from which nothing is learnt."""


class Packed(NamedTuple):
    tokens: Ints
    lengths: Ints

    def between(self, before: tuple[int, ...], after: tuple[int, ...]) -> "Packed":
        """With these tokens around each sentence."""
        ends = self.lengths.cumsum()
        places = np.column_stack([ends - self.lengths] * len(before) + [ends] * len(after))
        added = np.tile(before + after, len(ends))
        return Packed(np.insert(self.tokens, places.ravel(), added), self.lengths + len(before + after))

    def subdivided(self, halves: NDArray[np.int32], chosen: NDArray[np.bool_]) -> "Packed":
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

    def split(self, most_tokens: int, multiple: int) -> list["Batch"]:
        """Even parts, each less than a sentence over `most_tokens`, and a `multiple` of them if there are enough."""
        sizes = np.max([side.lengths for side in self.sides], axis=0).cumsum()
        count = math.ceil(sizes[-1] / most_tokens / multiple) * multiple
        edges = np.unique(sizes.searchsorted(np.arange(count + 1) * sizes[-1] / count, side="right"))
        return [self._only(first, end) for first, end in pairwise(edges)]

    def _only(self, first: int, end: int) -> "Batch":
        sides = tuple(Packed(side.tokens[side.span(first, end)], side.lengths[first:end]) for side in self.sides)
        return Batch(sides, self.labels[self.sides[-1].span(first, end)])


class Part(NamedTuple):
    batch: Batch
    seed: int
    """For its dropout, which so depends on no thread, process or earlier step."""


class Pairs(Protocol):
    @property
    def lengths(self) -> NDArray[np.integer]: ...

    def take(self, indexes: Ints) -> tuple[Ints, Ints]: ...


@dataclass(frozen=True)
class Frames:
    """The special tokens around a source and a target."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    start: int
    forced: tuple[int, ...]
    end: int

    @property
    def most_added(self) -> int:
        return max(len(self.before + self.after), len(self.forced) + 1)


class TranslationBatches:
    """Each epoch goes through the pairs in an order of its own. A batch follows from `seen`, the pairs before it."""

    def __init__(self, pairs: Pairs, frames: Frames, recipe: Recipe, halves: NDArray[np.int32] | None = None) -> None:
        """`halves` has the two pieces that each piece was merged from, for subword dropout."""
        self.pairs, self.frames, self.recipe = pairs, frames, recipe
        self.halves = halves if recipe.subword_dropout else None
        self.count = len(pairs.lengths)
        self.longest = int(pairs.lengths.max()) * (1 if self.halves is None else 2) + frames.most_added
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([recipe.seed, epoch]).permutation(self.count))

    def at(self, seen: int, by_length: bool = False) -> Batch:
        """`by_length` sorts within the batch, so that its parts need little padding where they get any."""
        frames, indexes = self.frames, self._indexes(seen)
        if by_length:
            indexes = indexes[self.pairs.lengths[indexes].max(axis=1).argsort(kind="stable")]
        sides = list(map(Packed, self.pairs.take(indexes), self.pairs.lengths[indexes].T.astype(np.int64)))
        if self.halves is not None:
            random = np.random.default_rng([self.recipe.seed, seen, 1])
            sides = [
                side.subdivided(self.halves, random.random(len(side.tokens)) < self.recipe.subword_dropout)
                for side in sides
            ]
        source, target = sides
        # Teacher forcing: the decoder reads the target, one token late. Forced tokens are given, not predicted.
        read = source.between(frames.before, frames.after), target.between((frames.start, *frames.forced), ())
        return Batch(read, target.between((IGNORED,) * len(frames.forced), (frames.end,)).tokens)

    def _indexes(self, seen: int) -> Ints:
        epoch, place = divmod(seen, self.count)
        most = min(self.count, math.ceil(self.recipe.batch_tokens / 2))
        coming = self._order(epoch)[place : place + most]
        if len(coming) < most:
            coming = np.concatenate([coming, self._order(epoch + 1)[: most - len(coming)]])
        sizes = self.pairs.lengths[coming, 1].cumsum(dtype=np.int64) + np.arange(1, most + 1)
        return coming[: max(1, sizes.searchsorted(self.recipe.batch_tokens, side="right"))]
