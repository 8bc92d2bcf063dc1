"""What a corpus holds, learnt before training in two passes over its files: one to index it, one to fetch samples."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from diji.text.columns import Wanted
from diji.text.corpus import Pair, each_encoding
from diji.training.data.files import Files, read_validation, whole
from diji.training.data.findings import Finding
from diji.training.data.holdout import spread
from diji.training.data.index import Mask, index_pairs
from diji.training.data.screening import Screening

SAMPLE_PAIRS, SAMPLE_CHARACTERS = 100_000, 16_000_000
"""The tokenizer's sample stops at whichever comes first."""


@dataclass(frozen=True, eq=False)
class Survey:
    source: str | None
    target: str | None
    pairs: int
    """How many are kept for training."""
    characters: tuple[int, int]
    """In their sources, and in their targets."""
    example: Pair
    valid: list[Pair] = field(repr=False)
    held_out: bool
    """Whether `valid` was taken from the training files."""
    sample: list[str] = field(repr=False)
    """Kept sentences of both sides, from all over the corpus."""
    digest: str
    """Of the pairs and the user's validation pairs, whatever their files' names, formats and encodings."""
    findings: list[Finding]
    _files: Files = field(repr=False)
    _kept: Mask = field(repr=False)

    def kept(self) -> Iterator[Pair]:
        """Reads the files again."""
        return _selected(self._files, self._kept)


def survey(
    paths: Sequence[Path], valid: Sequence[Path], wanted: Wanted, encoding: str, *, keep_misaligned: bool = False
) -> Survey:
    """`encoding` is one name, or a comma list with one for each of `paths` and then of `valid`."""
    encodings = each_encoding(encoding, len(paths) + len(valid))
    files = Files(paths, wanted, encodings[: len(paths)])
    source, target = files.languages
    direction = replace(wanted, source=source, target=target)
    given = read_validation(valid, direction, encodings[len(paths) :]) if valid else []

    index, given_index = index_pairs(files), index_pairs(given)
    for one in (index, given_index) if wanted.labelled else ():
        one.loose[:, 1] = one.loose[:, 0]  # texts that share a label do not overlap
    screening = Screening(files.name, index)
    screening.drop_unusable()
    if not wanted.labelled:
        screening.check_alignment(keep_misaligned)
    if given:
        screening.drop_overlap(given_index.loose)
    held_rows = np.empty(0, np.intp) if given else screening.hold_out()

    rows = np.flatnonzero(screening.kept)
    characters = index.lengths[rows].sum(axis=0, dtype=np.int64).tolist()
    sample_rows = spread(rows, min(SAMPLE_PAIRS, len(rows) * SAMPLE_CHARACTERS // sum(characters)))
    held, sampled = _fetch(files, len(index.lines), held_rows, sample_rows)
    sample = [text for pair in sampled for text in (pair.source, pair.target)]
    return Survey(
        source=source,
        target=target,
        pairs=len(rows),
        characters=(characters[0], characters[1]),
        example=sampled[len(sampled) // 2],
        valid=given or held,
        held_out=not given,
        sample=sample,
        digest=hashlib.sha256(index.digest + given_index.digest).hexdigest(),
        findings=screening.findings,
        _files=files,
        _kept=screening.kept,
    )


def _fetch(files: Files, count: int, *groups: NDArray[np.intp]) -> list[list[Pair]]:
    """The pairs in each group of rows, all in one pass."""
    needed = np.zeros(count, bool)
    needed[np.concatenate(groups)] = True
    pairs, rows = list(_selected(files, needed)), np.flatnonzero(needed)
    return [[pairs[at] for at in rows.searchsorted(group).tolist()] for group in groups]


def _selected(pairs: Iterable[Pair], mask: Mask) -> Iterator[Pair]:
    return whole(compress(pairs, mask.data))
