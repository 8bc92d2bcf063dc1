"""How well a language model predicts a text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.base import Engine
from diji.errors import DijiError
from diji.tasks.bulk import grouped, on_lanes

IGNORED = -100
"""The label of a token whose answer does not count."""
LONGEST_WINDOW = 1024
GROUP_TOKENS = 512
MASKED_SHARE = 0.15


class Example(NamedTuple):
    tokens: Sequence[int]
    labels: Sequence[int]
    """What the model should answer to each."""


@dataclass(frozen=True)
class Likelihood:
    loss: float
    """The mean negative log-probability of a token, in nats."""
    perplexity: float
    tokens: int


def likelihood(checkpoint: Checkpoint, engine: Engine, examples: Iterable[Example]) -> Likelihood:
    def work(group: list[Example]) -> tuple[float, int]:
        sequences = [example.tokens for example in group]
        scored = engine.score(None, sequences) if checkpoint.config.decoder_layers else engine.score(sequences, None)
        total, count = 0.0, 0
        for logits, example in zip(scored, group, strict=True):
            for row, label in zip(logits, example.labels, strict=True):  # by rows, which stay in the cache
                if label != IGNORED:
                    top = row.max()
                    total, count = total + math.log(np.exp(row - top).sum()) + float(top - row[label]), count + 1
        return total, count

    sums = list(on_lanes(engine, work, grouped(examples, lambda example: len(example.tokens), GROUP_TOKENS)))
    if not (count := sum(count for _, count in sums)):
        raise DijiError("there is nothing to evaluate: the text is empty, or too short")
    loss = sum(total for total, _ in sums) / count
    return Likelihood(loss, math.exp(min(loss, 700)), count)


def windows(checkpoint: Checkpoint, blocks: Iterable[Sequence[int]], length: int | None = None) -> Iterator[Example]:
    """A stream of tokens, cut so that a decoder predicts each but the first once, or an encoder a fixed 15% of them."""
    framing, decoder = checkpoint.prompts.plain, bool(checkpoint.config.decoder_layers)
    room = (length or min(checkpoint.config.max_length, LONGEST_WINDOW)) - len(framing.before + framing.after)
    random, mask = np.random.default_rng(0), None if decoder else mask_token(checkpoint)

    def example(tokens: list[int]) -> Example:
        if decoder:
            read, labels = tokens[:-1], tokens[1:]
        else:
            hidden = random.random(len(tokens)) < MASKED_SHARE
            read, labels = np.where(hidden, mask or 0, tokens).tolist(), np.where(hidden, tokens, IGNORED).tolist()
        ignored = [[IGNORED] * len(side) for side in (framing.before, framing.after)]
        return Example([*framing.before, *read, *framing.after], [*ignored[0], *labels, *ignored[1]])

    waiting: list[int] = []
    for block in blocks:
        waiting += block
        starts = range(0, len(waiting) - room - decoder + 1, room)
        yield from (example(waiting[start : start + room + decoder]) for start in starts)
        del waiting[: len(starts) * room]
    if len(waiting) > decoder:
        yield example(waiting)


def mask_token(checkpoint: Checkpoint) -> int:
    if (number := checkpoint.tokenizer.id_of(checkpoint.special_tokens.get("mask_token", ""))) is None:
        raise DijiError(f"the tokenizer of {checkpoint.files.name} has no mask token: use another model")
    return number
