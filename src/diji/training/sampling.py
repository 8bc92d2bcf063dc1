"""Each task's way of drawing batches from its tokens."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.prompts import Framing
from diji.errors import DijiError
from diji.search.decoder import Ints
from diji.tasks.likelihood import IGNORED, MASKED_SHARE
from diji.training.batches import Batch, Packed
from diji.training.settings import Recipe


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

    def batch(self, source: Packed, target: Packed) -> Batch:
        """Teacher forcing: the decoder reads the target, one token late. Forced tokens are given, not predicted."""
        read = source.between(self.before, self.after), target.between((self.start, *self.forced), ())
        return Batch(read, target.between((IGNORED,) * len(self.forced), (self.end,)).tokens)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Frames:
        framing, search = checkpoint.prompts.plain, checkpoint.search_defaults
        forced = framing.forced or tuple(search.get("forced_tokens", ()))
        return cls(framing.before, framing.after, checkpoint.start_token, forced, search["end_tokens"][0])


class Batches(ABC):
    """Each epoch has an order of its own. A batch follows from `seen`, the number of examples before it."""

    longest: int
    """No sentence of a batch has more tokens."""

    def __init__(self, count: int, recipe: Recipe) -> None:
        self.count, self.recipe = count, recipe
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([recipe.seed, epoch]).permutation(count))

    def at(self, seen: int, by_length: bool = False) -> Batch:
        """`by_length` sorts within the batch, so that its parts need little padding where they get any."""
        epoch, place = divmod(seen, self.count)
        most = min(self.count, math.ceil(self.recipe.batch_tokens / 2))
        coming = self._order(epoch)[place : place + most]
        if len(coming) < most:
            coming = np.concatenate([coming, self._order(epoch + 1)[: most - len(coming)]])
        sizes = self._sizes(coming)
        taken = max(1, sizes.cumsum(dtype=np.int64).searchsorted(self.recipe.batch_tokens, side="right"))
        indexes = coming[sizes[:taken].argsort(kind="stable")] if by_length else coming[:taken]
        return self._batch(indexes, np.random.default_rng([self.recipe.seed, seen, 1]))

    @abstractmethod
    def _sizes(self, indexes: Ints) -> NDArray[np.integer]:
        """The tokens that each example counts for."""

    @abstractmethod
    def _batch(self, indexes: Ints, random: np.random.Generator) -> Batch: ...


def _sides(pairs: Pairs, indexes: Ints) -> list[Packed]:
    return list(map(Packed, pairs.take(indexes), pairs.lengths[indexes].T.astype(np.int64), strict=True))


class TranslationBatches(Batches):
    def __init__(self, pairs: Pairs, frames: Frames, recipe: Recipe, halves: NDArray[np.int32] | None = None) -> None:
        """`halves` has the two pieces that each piece was merged from, for subword dropout."""
        super().__init__(len(pairs.lengths), recipe)
        self.pairs, self.frames, self.halves = pairs, frames, halves if recipe.subword_dropout else None
        self.longest = int(pairs.lengths.max()) * (1 if self.halves is None else 2) + frames.most_added

    def _sizes(self, indexes: Ints) -> NDArray[np.integer]:
        return self.pairs.lengths[indexes, 1] + 1

    def _batch(self, indexes: Ints, random: np.random.Generator) -> Batch:
        sides, chance = _sides(self.pairs, indexes), self.recipe.subword_dropout
        if self.halves is not None:
            sides = [side.subdivided(self.halves, random.random(len(side.tokens)) < chance) for side in sides]
        return self.frames.batch(*sides)


class ReplyBatches(Batches):
    """Each pair is a conversation's tokens and their labels."""

    def __init__(self, pairs: Pairs, recipe: Recipe) -> None:
        super().__init__(len(pairs.lengths), recipe)
        self.pairs, self.longest = pairs, int(pairs.lengths.max())

    def _sizes(self, indexes: Ints) -> NDArray[np.integer]:
        return self.pairs.lengths[indexes, 0]

    def _batch(self, indexes: Ints, random: np.random.Generator) -> Batch:
        read, labels = _sides(self.pairs, indexes)
        return Batch((read,), labels.tokens)


class LabelBatches(Batches):
    """Each pair is a text's tokens and its label, which the model gives at the first token."""

    def __init__(self, pairs: Pairs, framing: Framing, recipe: Recipe) -> None:
        super().__init__(len(pairs.lengths), recipe)
        self.pairs, self.framing, self.added = pairs, framing, len(framing.before + framing.after)
        self.longest = int(pairs.lengths.max()) + self.added

    def _sizes(self, indexes: Ints) -> NDArray[np.integer]:
        return self.pairs.lengths[indexes, 0] + self.added

    def _batch(self, indexes: Ints, random: np.random.Generator) -> Batch:
        texts, answers = _sides(self.pairs, indexes)
        read = texts.between(self.framing.before, self.framing.after)
        labels = np.full(len(read.tokens), IGNORED)
        labels[read.lengths.cumsum() - read.lengths] = answers.tokens
        return Batch((read,), labels)


class Masking(NamedTuple):
    """As in BERT: of the tokens to predict, most become the mask, some another token, and some stay."""

    token: int
    masked: float = 0.8
    replaced: float = 0.1


class WindowBatches(Batches):
    """Stretches of one long text. Each starts at a random place in its own, so epochs are cut differently."""

    def __init__(
        self, text: NDArray[np.integer], framing: Framing, context: int, recipe: Recipe, masking: Masking | None
    ) -> None:
        added = len(framing.before + framing.after)
        self.window = min(recipe.max_tokens, context - added, len(text) - 1)
        if self.window < 1:
            raise DijiError("there is too little text to train on, or max_length leaves no room for any")
        super().__init__(math.ceil((len(text) - self.window) / self.window), recipe)
        self.text, self.framing, self.masking, self.longest = text, framing, masking, self.window + added

    def _sizes(self, indexes: Ints) -> NDArray[np.integer]:
        return np.full(len(indexes), self.window)

    def _batch(self, indexes: Ints, random: np.random.Generator) -> Batch:
        starts = (indexes * self.window + random.integers(self.window, size=len(indexes))) % (
            len(self.text) - self.window
        )
        places = (starts[:, None] + np.arange(self.window)).ravel()
        read, labels = (self.text[places + later].astype(np.int64) for later in (0, self.masking is None))
        if self.masking:
            draws = random.random(len(read)) / MASKED_SHARE
            draws[draws.argmin()] = 0  # so that even the smallest batch has something to learn
            labels[draws >= 1] = IGNORED
            read = np.where(draws < self.masking.masked + self.masking.replaced, random.permutation(read), read)
            read[draws < self.masking.masked] = self.masking.token
        lengths, frame = np.full(len(indexes), self.window), (self.framing.before, self.framing.after)
        ignored = ((IGNORED,) * len(side) for side in frame)
        return Batch((Packed(read, lengths).between(*frame),), Packed(labels, lengths).between(*ignored).tokens)
