"""Cutting text into sentences, and putting their translations back with the same spacing."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import sentencex

Span = tuple[int, int]

_LINE_BREAKS = r"\n\r\v\f\x85\u2028\u2029"
_EMOJI = r"[\u2600-\u27bf\u2b50\U0001f000-\U0001faff][\u200d\ufe0f\U000e0020-\U000e007f]*"
_STOP = re.compile(f"[{_LINE_BREAKS}]|{_EMOJI}")
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s+|[。！？]", r"[;:]\s+|[；：]", r",\s+|[，、]", r"\s+")]
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
"""Scripts, and their punctuation, that put no space between sentences or words."""


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def trimmed(text: str, start: int, end: int) -> Span:
    """The span without the white space at its ends."""
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())


def sentences(text: str, language: str) -> Iterator[Span]:
    """Spans that hold all but the white space between sentences, and emoji.

    A line break always ends a sentence. So does an emoji, which people use as a full stop and models drop.
    """
    edges = [0, *(edge for stop in _STOP.finditer(text) for edge in stop.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        found = sentencex.get_sentence_boundaries(language, text[start:end])
        cuts = [start, *(start + sentence["start_index"] for sentence in found[1:]), end]
        yield from (span for span in (trimmed(text, *cut) for cut in pairwise(cuts)) if span[0] < span[1])


def halves(text: str, start: int, end: int) -> list[Span]:
    """Cut an over-long span in two, at the strongest break in its middle half."""
    middle, margin = (start + end) // 2, (end - start) // 4
    breaks = ([found.end() for found in pattern.finditer(text, start + margin, end - margin)] for pattern in _BREAKS)
    cut = min(next(filter(None, breaks), [middle]), key=lambda place: abs(place - middle))
    cut = min(cut, end - 1)
    return [trimmed(text, start, cut), trimmed(text, cut, end)]


def rejoin(text: str, spans: Sequence[Span], replacements: Sequence[str]) -> str:
    """Replace each span. Sentences that touched, as in Chinese, get a space if their new script needs one."""
    parts: list[str] = []
    done = 0
    for (start, end), replacement in zip(spans, replacements, strict=True):
        gap = text[done:start]
        if parts and not gap and parts[-1] and replacement and not _UNSPACED.search(parts[-1][-1] + replacement[0]):
            gap = " "
        parts += [gap, replacement]
        done = end
    return "".join(parts) + text[done:]
