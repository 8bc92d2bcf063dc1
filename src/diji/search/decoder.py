"""What the search needs of an engine: a pool of slots, each holding one request's beams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]

NO_TOKEN = 1 << 30
"""Fills the end of a row of named tokens."""


@dataclass
class Step:
    slots: Ints  # (n,), ascending
    tokens: Ints  # (n, width): each beam's newest token
    live: Ints  # (n,): how many of a slot's beams, from the first, are in use
    best: int
    """How many candidates to return for each beam."""
    named: Ints | None = None
    """`(n, width, any)`, distinct and ascending: tokens that are scored apart and left out of the candidates.

    Banning, penalising and requiring a token all start from this, so engines need know none of those rules.
    """
    want_logits: bool = False
    want_attention: bool = False
    attention_rows: Ints | None = None
    """If given, an engine may leave the other rows' attention at zero."""


@dataclass
class Candidates:
    """Valid until the next step. Beams that are not in use have logits of -inf, and a `rest` of 0."""

    tokens: Ints  # (n, width, best), the likeliest first
    logits: Floats  # (n, width, best)
    rest: Floats  # (n, width): log Σ exp(logit) over every token that was not named
    named_logits: Floats | None = None  # as Step.named; -inf for NO_TOKEN
    all_logits: Floats | None = None  # (n, width, vocabulary)
    attention: Floats | None = None  # (n, width, layers, heads, longest source): the cross-attention weights


class Earlier(NamedTuple):
    """A `Decoder.state`, which a slot takes over in place of reading the first `length` tokens of its prefix."""

    state: Any
    length: int


class Decoder(Protocol):
    """Used by one thread at a time."""

    def admit(
        self,
        slots: Sequence[int],
        sources: Sequence[Sequence[int]],
        prefixes: Sequence[Sequence[int]],
        earlier: Sequence[Earlier | None] = (),
    ) -> None:
        """Start one beam in each slot, which has read its source and its prefix. Either may be empty."""

    def step(self, step: Step) -> Candidates:
        """Let each live beam read one more token."""

    def keep(self, slots: Ints, parents: Ints) -> None:
        """From now on beam `b` of `slots[i]` continues the beam that was `parents[i, b]` in the last step."""

    def state(self, slot: int) -> Any:
        """What the slot's one beam has read, in a form that outlives the slot and the pool: see `Earlier`."""

    def release(self, slots: Sequence[int]) -> None:
        """Free these slots for other requests."""


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
