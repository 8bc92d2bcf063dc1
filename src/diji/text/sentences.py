"""Cutting text into sentences, and putting their translations back with the same spacing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import sentencex

from diji.text.words import FULL_WIDTH, IDEOGRAPHS

Span = tuple[int, int]

WINDOW = 2000
"""Characters given to sentencex at a time. Its time grows with the square of the length on text that is not ASCII."""
_LINE_BREAK = re.compile(r"[\t\n\r\v\f\x85\u2028\u2029]| [|•] ")
_ONE_PLAIN_SENTENCE = re.compile(r"""["“]?\w[\w ,'’"“”%$£€&/–—，、-]*+(?:[.!?。！？]["”]?)?(?<! )""")
_EMOJI = re.compile(r"(?:[\u2600-\u27bf\u2b50\U0001f000-\U0001faff][\u200d\ufe0f\U000e0020-\U000e007f]* ?)+")
_OPENING_QUOTE = re.compile(r"""["'‘„“](?:(?<=[„“])(?=\w)|(?<![„“])(?<![^\s(\[].)(?=\S))""")
_SPACE_OR_QUOTE = re.compile(r"""[\s"“”'’](?<! )(?:(?<!['’])|(?!\w))""")
_WHO_SPOKE = re.compile(r"(?:[A-Z][\w.]* ){1,3}(?:said|added|asked|wrote|shouted)[.,]")
_SHORT_FORM = re.compile(r"(?<![\w.])(?:(?:[A-Za-z]\.){2,4}|(?:Mr|Mr?s|Sen|Rep|Gov|Gen|Rev|Prof|Lt|Sgt|St)\.)$")
_DOTTED_NAME = re.compile(r"[A-Za-z0-9]\.[A-Za-z0-9]")
_FIRST_WORD = re.compile(r"(?:The|An?|I|It|He|She|We|They|There|This|That|But|And|In|As|If|When)(?![\w.])")
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s+|[。！？]", r"[;:]\s+|[；：]", r",\s+|[，、]", r"\s+")]
_UNSPACED = re.compile(rf"[{IDEOGRAPHS}{FULL_WIDTH}\u0e00-\u0eff]")
"""With Thai and Lao: no space is put between sentences that touched."""
_FULL_WIDTH_END = re.compile(r"[。！？，；：、][”’」』）]?$")
"""These marks bring their own space."""


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def one_line(text: str) -> str:
    return text.replace("\r", " ").replace("\n", " ")


def trimmed(text: str, start: int, end: int) -> Span:
    """The span without the white space at its ends."""
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())


def sentences(text: str, language: str) -> Iterator[Span]:
    """Spans that hold everything but the white space and emoji between sentences. A line break or a tab ends one."""
    if _ONE_PLAIN_SENTENCE.fullmatch(text):
        yield 0, len(text)
        return
    # sentencex never splits inside quotation marks, an inch mark among them, and panics on some wide spaces.
    masked = _SPACE_OR_QUOTE.sub(" ", _OPENING_QUOTE.sub("A", text))
    for line in _between(_LINE_BREAK.finditer(text), 0, len(text)):
        stops = (found for found in _EMOJI.finditer(text, *line) if _ends_a_sentence(text, found, *line))
        for start, end in _between(stops, *line):
            starts = (place for place in _starts(masked, start, end, language) if not _goes_on(text, place))
            spans = (trimmed(text, *cut) for cut in pairwise([start, *starts, end]))
            yield from (span for span in spans if span[0] < span[1])


def _between(separators: Iterable[re.Match[str]], start: int, end: int) -> Iterator[Span]:
    edges = [start, *(edge for separator in separators for edge in separator.span()), end]
    return zip(edges[::2], edges[1::2], strict=True)


def _goes_on(text: str, place: int) -> bool:
    """As in: "Why?" he asked. Where in doubt it does, since a model copes with two sentences better than with half."""
    before = text[max(0, place - 12) : place].rstrip()
    if before.endswith(('"', "“", "”", "'", "’")):
        return text[place : place + 1].islower() or _WHO_SPOKE.match(text, place) is not None
    if _DOTTED_NAME.match(text, max(0, place - 2)):
        return True
    return _SHORT_FORM.search(before) is not None and not _FIRST_WORD.match(text, place)


def _ends_a_sentence(text: str, emoji: re.Match[str], start: int, end: int) -> bool:
    """People use emoji as full stops, but also as words, as in "I ❤️ New York" and "press the ✓ button"."""
    before, after = text[max(start, emoji.start() - 40) : emoji.start()], text[emoji.end() : min(end, emoji.end() + 40)]
    if not has_letters(before) or not has_letters(after) or before.rstrip()[-1] in ".!?。！？":
        return True
    return len(before.split()) > 1 and after.lstrip()[0].isupper()


def _starts(text: str, start: int, end: int, language: str) -> Iterator[int]:
    """Where each sentence but the first starts."""
    while True:
        found = sentencex.get_sentence_boundaries(language, text[start : min(start + WINDOW, end)])
        starts = [start + sentence["start_index"] for sentence in found[1:]]
        if start + WINDOW >= end:
            yield from starts
            return
        # The next window starts with context of its own for whatever lies near this one's end.
        sure = [place for place in starts if place < start + WINDOW * 3 // 4]
        yield from sure
        start = sure[-1] if sure else start + WINDOW // 2


def halves(text: str, start: int, end: int) -> list[Span]:
    """Cut an over-long span in two, at the strongest break in its middle half."""
    middle, margin = (start + end) // 2, (end - start) // 4
    breaks = ([found.end() for found in pattern.finditer(text, start + margin, end - margin)] for pattern in _BREAKS)
    cut = min(next(filter(None, breaks), [middle]), key=lambda place: abs(place - middle))
    cut = min(cut, end - 1)
    return [trimmed(text, start, cut), trimmed(text, cut, end)]


def rejoin(text: str, spans: Sequence[Span], replacements: Sequence[str]) -> str:
    """Replace each span. Sentences that touched get a space if their new script needs one, and Chinese ones lose it."""
    parts: list[str] = []
    done = 0
    for (start, end), replacement in zip(spans, replacements, strict=True):
        gap = text[done:start]
        if parts and not gap and parts[-1] and replacement and not _UNSPACED.search(parts[-1][-1] + replacement[0]):
            gap = " "
        elif parts and gap == " " and _FULL_WIDTH_END.search(parts[-1][-2:]):
            gap = ""
        parts += [gap, replacement]
        done = end
    return "".join(parts) + text[done:]
