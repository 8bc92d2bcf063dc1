"""Sequences end to end, as the arrays that a pass takes: tokens, positions, and each query's span of keys."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from diji.engines.base import Sequences
from diji.engines.cuda.operations import Fusion
from diji.engines.graph import Attention
from diji.search.decoder import Ints


def flattened(sequences: Sequences) -> tuple[Ints, Ints]:
    """Their tokens and their lengths."""
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    return np.fromiter(chain.from_iterable(sequences), np.int64, lengths.sum()), lengths


def filled(values: Ints, rows: int, filling: int = 0) -> Ints:
    whole = np.empty((rows, *values.shape[1:]), np.int64)
    whole[: len(values)], whole[len(values) :] = values, filling
    return whole


def starts_of(lengths: Ints) -> Ints:
    return lengths.cumsum() - lengths


def positions_of(lengths: Ints) -> Ints:
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)


def spans(node: Attention, lengths: Ints, positions: Ints, key_starts: Ints, key_lengths: Ints, rows: int) -> Ints:
    """`(rows, 3)`, as the attention kernel takes them. The rows after the last sequence see nothing."""
    assert node.layout
    first = key_starts.repeat(lengths)
    own = first + positions
    end = own + 1 if node.layout.causal else (key_starts + key_lengths).repeat(lengths)
    if window := node.layout.window:
        first, end = np.maximum(first, own + 1 - window), np.minimum(end, own + window)
    whole = np.empty((rows, 3), np.int64)
    whole[len(own) :] = end[-1]  # keeps the spans in order, which the backward pass relies on
    whole[: len(own), 0], whole[: len(own), 1], whole[: len(own), 2] = first, end, own
    return whole


def packed(fusion: Fusion, sides: Sequence[tuple[Ints, Ints]], rows: Sequence[int]) -> dict[str, Ints]:
    """For a pass with no cache. Each side is its tokens and their sequences' lengths, to fill up to its `rows`."""
    arrays: dict[str, Ints] = {}
    for side, ((tokens, lengths), count) in enumerate(zip(sides, rows, strict=True)):
        positions = positions_of(lengths)
        arrays |= {f"tokens {side}": filled(tokens, count), f"positions {side}": filled(positions, count)}
        for key_side, (_, key_lengths) in enumerate(sides[: side + 1]):
            node, key_starts = fusion.attentions[side, key_side][0], starts_of(key_lengths)
            arrays[f"spans {side} {key_side}"] = spans(node, lengths, positions, key_starts, key_lengths, count)
    return arrays
