"""Tokenised pairs on disk: each side's ids end to end in one file, and the pairs' lengths in a third."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diji.text.corpus import Pair
from diji.text.tokenizers import Tokenizer
from diji.training.data.files import blocks
from diji.training.data.findings import DROPPED, Finding, Kind

FILES = ("source.int32", "target.int32", "lengths.int32")
_NUMBER = np.dtype("<i4")


class Tokenised(NamedTuple):
    line: int
    source: Sequence[int]
    target: Sequence[int]
    """Or whatever else the task keeps beside the source, such as its label."""


def tokenised_pairs(
    pairs: Iterable[Pair], tokenizer: Tokenizer, prefix: str = "", target_tokenizer: Tokenizer | None = None
) -> Iterator[list[Tokenised]]:
    for block in blocks(pairs):
        sources = tokenizer.encode([prefix + pair.source for pair in block])
        targets = (target_tokenizer or tokenizer).encode([pair.target for pair in block])
        yield list(map(Tokenised, (pair.line for pair in block), sources, targets, strict=True))


def write_tokens(examples: Iterable[list[Tokenised]], folder: Path, longest: int, unit: str = "pair") -> Finding | None:
    """Those with no tokens on a side, or more than `longest`, are left out and reported."""
    folder.mkdir(parents=True, exist_ok=True)
    left_out: list[int] = []
    with ExitStack() as stack:
        *token_files, length_file = (stack.enter_context((folder / name).open("wb")) for name in FILES)
        for block in filter(None, examples):
            lines, *sides = zip(*block, strict=True)
            lengths = np.array([list(map(len, side)) for side in sides], _NUMBER).T
            fits = (lengths.min(axis=1) > 0) & (lengths.max(axis=1) <= longest)
            for file, side in zip(token_files, sides, strict=True):
                file.write(np.fromiter(chain.from_iterable(compress(side, fits)), _NUMBER).tobytes())
            length_file.write(lengths[fits].tobytes())
            left_out += compress(lines, ~fits)
    return (
        Finding(Kind.OVER_LONG, np.unique(left_out), f"{DROPPED} (over {longest:,} tokens)", unit) if left_out else None
    )


class TokenPairs:
    """What `write_tokens` wrote, memory-mapped."""

    def __init__(self, folder: Path) -> None:
        *self._tokens, lengths = (_mapped(folder / name) for name in FILES)
        self.sources = self._tokens[0]
        """All of them, end to end."""
        self.lengths = lengths.reshape(-1, 2)
        """For each pair, its source's tokens and its target's."""
        self._ends = self.lengths.T.cumsum(axis=1, dtype=np.int64)
        if [len(side) for side in self._tokens] != self.lengths.sum(axis=0, dtype=np.int64).tolist():
            raise ValueError("the tokens and their lengths do not agree")

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, indexes: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """These pairs' sources end to end, and their targets end to end."""
        return self._side(0, indexes), self._side(1, indexes)

    def _side(self, side: int, indexes: NDArray[np.integer]) -> NDArray[np.int64]:
        lengths = self.lengths[indexes, side]
        # Each sentence moves by the distance from its end in the file to its end in the result.
        places = (self._ends[side, indexes] - lengths.cumsum()).repeat(lengths)
        places += np.arange(len(places))
        return self._tokens[side].take(places).astype(np.int64)


def _mapped(path: Path) -> NDArray[np.int32]:
    """A plain array, since np.memmap's own indexing is slow. An empty file cannot be mapped."""
    return np.asarray(np.memmap(path, _NUMBER, "r")) if path.stat().st_size else np.empty(0, _NUMBER)
