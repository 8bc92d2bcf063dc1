"""A few numbers for each pair, from which the whole corpus is checked without its text in memory."""

import hashlib
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from diji.text.corpus import Pair
from diji.text.subwords import code_points
from diji.training.data.files import blocks

Mask = NDArray[np.bool_]

_ROW = np.dtype([("line", "u4"), ("exact", "i8"), ("loose", "i8", 2), ("lengths", "u2", 2), ("marks", "u1", 2)])
_SEPARATOR = "\0"  # which the readers let into no text
_IGNORED = r"[\p{Punctuation}\p{Separator}\p{Format}\s]"
MARKS = (r"[?？؟]", r"\d")
"""Kinds of character that a translation tends to have if its source does."""


@dataclass(frozen=True)
class Index:
    """Arrays with a row for each pair and, where the sides differ, a column for each side.

    The hashes are Python's, which differ between processes: test them for equality, and let nothing follow their order.
    """

    lines: NDArray[np.uint32]
    exact: NDArray[np.int64]
    """A hash of the pair."""
    loose: NDArray[np.int64]
    """A hash of each side, whatever its case, spacing, punctuation and way of composing accents."""
    lengths: NDArray[np.uint16]
    """Characters, or the type's limit if there are more."""
    marks: NDArray[np.uint8]
    """A bit for each of MARKS."""
    digest: bytes
    """Of the texts of the pairs that are not empty."""


def index_pairs(pairs: Iterable[Pair]) -> Index:
    table, digests = bytearray(), (hashlib.sha256(), hashlib.sha256())
    for block in blocks(pairs):
        sides = [pair.source.strip() for pair in block], [pair.target.strip() for pair in block]
        rows = np.empty(len(block), _ROW)
        rows["line"] = [pair.line for pair in block]
        rows["exact"] = list(map(hash, zip(*sides, strict=True)))
        for side, texts in enumerate(sides):
            rows["lengths"][:, side] = np.minimum(list(map(len, texts)), np.iinfo(np.uint16).max)
            rows["loose"][:, side], rows["marks"][:, side] = _loose_hashes_and_marks(texts)
        filled = np.flatnonzero(rows["lengths"].all(axis=1)).tolist()
        for digest, texts in zip(digests, sides, strict=True):
            digest.update(_SEPARATOR.join([*(texts[at] for at in filled), ""]).encode())
        table += rows.tobytes()
    rows = np.frombuffer(table, _ROW)
    both = b"".join(digest.digest() for digest in digests)
    return Index(rows["line"], rows["exact"], rows["loose"], rows["lengths"], rows["marks"], both)


def _loose_hashes_and_marks(texts: Sequence[str]) -> tuple[list[int], NDArray[np.uint8]]:
    """On all the texts as one array, which is several times faster than a regular expression."""
    points = code_points(unicodedata.normalize("NFC", _SEPARATOR.join(["", *texts])).casefold())
    classes = _character_classes().take(points)
    ignored = 1 << len(MARKS)
    bare = points.compress(classes < ignored).tobytes().decode("utf-32-le").split(_SEPARATOR)[1:]
    present = np.bitwise_or.reduceat(classes, np.flatnonzero(points == ord(_SEPARATOR)))
    return list(map(hash, bare)), present % ignored


@cache
def _character_classes() -> NDArray[np.uint8]:
    """For each code point, a bit for each of MARKS, and above them one for whether it is ignored."""
    classes = np.zeros(sys.maxunicode + 1, np.uint8)
    characters = "".join(map(chr, range(0x20000)))  # beyond that, nearly everything is an ideograph
    for bit, pattern in enumerate((*MARKS, _IGNORED)):
        classes[list(map(ord, regex.findall(pattern, characters)))] |= 1 << bit
    return classes
