"""Sentences that run over several lines."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from diji.text.markup import Marked, Piece
from diji.text.words import IDEOGRAPHS

_ENDS, _COMMAS = tuple(".!?。！？؟।"), tuple(",，、،")
_PAUSES = (*_ENDS, *_COMMAS, *";:；：")
_MARK = "\ufffc"
_GAP = re.compile(rf"(?<=\S) +(?=[^\s?!:;»–—-])|(?<=[{IDEOGRAPHS}，。、！？])(?=[{IDEOGRAPHS}])")
"""Where a line may break: not before French punctuation, nor before a dash that would look like a new speaker."""
_NEAR = 8
"""Gaps that are weighed on either side of the ideal place."""


def runs_on(before: str, after: str) -> bool:
    """Whether a sentence goes on from one line to the next."""
    before, after = before.rstrip(" \"'”’»"), after.lstrip(" \"'“‘«.…")
    if before.endswith(_ENDS) and not before.endswith("..."):
        return False
    return after[:1].islower() or before.endswith(_COMMAS)


def divided(pieces: Marked, shares: Sequence[int]) -> list[list[Piece]]:
    """Cut text in about the given proportions, between words and for choice after punctuation.

    With too few words, there are fewer parts than shares.
    """
    if len(shares) == 1:
        return [joined(pieces)]
    texts = [piece if isinstance(piece, str) else _MARK for piece in pieces]
    text = "".join(texts)
    gaps = [found.span() for found in _GAP.finditer(text)]
    shares = shares[: len(gaps) + 1]
    scale, first, edges = len(text) / sum(shares), 0, [0]
    for index, (share, so_far) in enumerate(zip(shares[:-1], accumulate(shares), strict=False)):
        ideal, last = so_far * scale, len(gaps) - (len(shares) - index - 2)
        near = bisect_left(gaps, (ideal,), first, last - 1)
        costs = {
            gap: abs(gaps[gap][0] - ideal) - share * scale / 4 * text.endswith(_PAUSES, 0, gaps[gap][0])
            for gap in range(max(first, near - _NEAR), min(last, near + _NEAR))
        }
        first = min(costs, key=costs.__getitem__) + 1
        edges += gaps[first - 1]
    edges.append(len(text))
    starts = list(accumulate(map(len, texts), initial=0))

    def between(start: int, end: int) -> list[Piece]:
        inside = slice(bisect_right(starts, start) - 1, bisect_left(starts, end))
        placed = zip(pieces[inside], starts[inside], strict=False)
        return joined([one[max(0, start - at) : end - at] if isinstance(one, str) else one for one, at in placed])

    return list(map(between, edges[::2], edges[1::2], strict=True))


def joined(pieces: Marked) -> list[Piece]:
    """With no two strings in a row, and no empty one."""
    found: list[Piece] = []
    texts: list[str] = []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            found += ("".join(texts), piece)
            texts = []
    return list(filter(None, [*found, "".join(texts)]))
