"""What every engine offers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from typing import Protocol

from diji.search.decoder import Decoder, Floats
from diji.search.scheduler import Scheduler

Sequences = Sequence[Sequence[int]]
"""At least one, and none of them empty."""


class UnsupportedError(Exception):
    """The model does something that this engine has no kernel for."""


class Engine(Protocol):
    """Safe to call from several threads."""

    precision: str
    lanes: int
    """How many batches are worth running at once."""
    pass_tokens: int
    """How many tokens are worth encoding in one call."""

    def scheduler(self) -> Scheduler:
        """A new one, with batches of the size that suits this engine."""

    def decoder(self, slots: int, width: int) -> Decoder:
        """A new pool of `slots` requests, each with up to `width` beams."""

    def crowded(self) -> AbstractContextManager[None]:
        """For while the caller runs `lanes` calls at once, each of which should then keep to its own thread."""

    def encode(self, sources: Sequences) -> list[Floats]:
        """The encoder's output for each source, `(length, d_model)`."""

    def score(self, sources: Sequences | None, targets: Sequences | None) -> list[Floats]:
        """The model's logits for given tokens, `(length, vocabulary)` each. None stands for a missing stack."""


def by_sequence(rows: Floats, sequences: Sequences) -> list[Floats]:
    """Cuts rows that stand for these sequences' tokens, end to end."""
    return [rows[start:end] for start, end in pairwise(accumulate(map(len, sequences), initial=0))]


def present[Part](stack: Part | None) -> Part:
    if stack is None:
        raise TypeError("the model lacks the encoder or decoder that this call needs")
    return stack
