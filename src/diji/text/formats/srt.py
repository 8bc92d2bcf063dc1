"""SubRip subtitles. Cues keep their numbers and times, and a sentence is shared out among those it runs over."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial

import srt

from diji.text.formats.document import Document, Draft, Segment, without_lone_returns
from diji.text.formats.inline import Item, Markup, Words, paired, pieces_of, single_spaced, trimmed
from diji.text.formats.wrapping import divided, runs_on
from diji.text.markup import Kind, Marked, Piece, text_of
from diji.text.sentences import Span, has_letters

WIDTH = 42
"""The characters that a line is usually allowed."""
LONGEST_PAUSE = timedelta(seconds=2)
MOST_CUES = 6
"""A sentence runs over no longer pause, and no more cues."""
_TAG = r"<(/?)([a-zA-Z][\w.]*)[^<>\r\n]*>|\{(?:\\|[a-zA-Z]:)[^{}\r\n]*\}"
_TAGS = rf"(?:{_TAG}|[ \t])*+"
_SPACE = r"\s(?!(?<=[\w,] )\w)\s*"
"""But for a plain one between two words."""
_ITEM = re.compile(rf"</(?P<same>[ibu])>\s*<(?P=same)>|(?P<tag>{_TAG})|(?P<note>[♪♫]+)|(?P<space>{_SPACE})")
_NEW_SPEAKER = re.compile(rf"{_TAGS}(?:[-‐–—]+(?!\d)|>>|[A-Z][A-Z .]+:(?=\s)|(?=[\[(♪♫]))")
_DASH = re.compile(rf"{_TAGS}(?:[-‐–—]+(?!\d)|>>)")
_BROKEN_TIMES = re.compile(r":\d\d\S{0,5} *-+ *>|--> *\d+:")
_AS_MARKUP = re.compile(r"<(?=[/\w])|\{(?=\\|[a-zA-Z]:)|(?<=-[- ]) ?>")
_LOOKALIKES = str.maketrans("<{>", "‹(›")
"""The format has no escapes."""


@dataclass
class _Speech:
    """One speaker's words in one cue."""

    items: list[Item]
    lines: int
    shown: timedelta
    hidden: timedelta
    has_dash: bool
    is_alone: bool

    @cached_property
    def text(self) -> str:
        return "".join(item.text for item in self.items if isinstance(item, Words))


def read(document: Document, target: str | None) -> None:
    sentence: list[_Speech] = []
    for speech in _speeches(document):
        if sentence and not _goes_on(sentence, speech):
            _add(document, sentence)
            sentence = []
        sentence.append(speech)
    if sentence:
        _add(document, sentence)


def _speeches(document: Document) -> Iterator[_Speech]:
    text, place = without_lone_returns(document.text), 0
    if found := re.search(r"\d{50}|(?<!\s)\s{1000}", text):  # the library's time would grow with their square
        raise document.mistake(found.start(), "50 digits or 1,000 spaces in a row are no subtitle: remove them")
    while place < len(text) and not text.isspace():
        # The library's own pattern, because its parser does not say where in the file a cue is.
        cue = srt.SRT_REGEX.match(text, place)
        stray = cue and _BROKEN_TIMES.search(cue[5])
        if not cue or stray:
            place = cue.start(5) + stray.start() if stray else place + len(text[place:]) - len(text[place:].lstrip())
            raise document.mistake(place, "expected a cue's number, then times like 00:01:02,500 --> 00:01:04,000")
        shown, hidden = (srt.srt_timestamp_to_timedelta(cue[group]) for group in (2, 3))
        turns = list(_turns(text, *cue.span(5)))
        for start, end in turns:
            dash = _DASH.match(text, start, end)
            items, closes = paired(list(_items(text, dash.end() if dash else start, end)), document)
            first, last = trimmed(items, closes, 0, len(items))
            lines = text.count("\n", start, end) + 1
            speech = _Speech(items[first:last], lines, shown, hidden, bool(dash), len(turns) == 1)
            if has_letters(speech.text):
                yield speech
        place = cue.end()


def _turns(text: str, start: int, end: int) -> Iterator[Span]:
    """A cue's lines, in groups: a dash, a name, a song's line or a sound in brackets starts a new one."""
    turn = None
    for line in re.compile(r"[^\r\n]*\S").finditer(text, start, end):
        if turn and (_NEW_SPEAKER.match(text, *line.span()) or text[turn[1] - 1] in "])♪♫"):
            yield turn
            turn = None
        turn = (turn or line.span())[0], line.end()
    if turn:
        yield turn


def _items(text: str, start: int, end: int) -> Iterator[Item]:
    for found in _ITEM.finditer(text, start, end):
        if start < found.start():
            yield Words(text[start : found.start()], start, found.start())
        if found["tag"] or found["note"]:
            kind = Kind.POINT if not found[4] else Kind.CLOSE if found[3] else Kind.OPEN
            yield Markup(kind, found[0], *found.span(), (found[4] or "").lower())
        else:  # italics that are closed and opened again around a line break just go on
            yield Words(" " if re.search(r"\s", found[0]) else "", *found.span())
        start = found.end()
    if start < end:
        yield Words(text[start:end], start, end)


def _goes_on(sentence: list[_Speech], speech: _Speech) -> bool:
    last = sentence[-1]
    is_near = last.shown < speech.shown <= last.hidden + LONGEST_PAUSE and len(sentence) < MOST_CUES
    is_plain = all(isinstance(item, Words) for item in (*last.items, *speech.items))
    return is_near and is_plain and not speech.has_dash and runs_on(last.text, speech.text)


def _add(document: Document, sentence: list[_Speech]) -> None:
    pieces = pieces_of(sentence[0].items)
    if len(sentence) > 1:  # dots that only say "to be continued" would cut the sentence
        text = "\n".join(speech.text for speech in sentence)
        pieces = [re.sub(r"(?:\.\.\.|…)?\n(?:\.\.\.|…)? ?", " ", text)]
    segment = document.segment(pieces, sentence[0].items[0].start)
    for index, speech in enumerate(sentence):
        write = partial(_written, segment, sentence, index, document.newline)
        document.edit(speech.items[0].start, speech.items[-1].end, write)


def _written(segment: Segment, sentence: list[_Speech], index: int, newline: str, draft: Draft) -> str | None:
    if not draft.changed(segment):
        return None
    parts = divided(draft.translations[segment], [len(speech.text) for speech in sentence])
    part = parts[min(index, len(parts) - 1)]  # with too few words to go round, the last stay on the screen
    speech, length = sentence[index], sum(len(piece) for piece in part if isinstance(piece, str))
    grown = speech.is_alone and length > max(WIDTH, len(speech.text))
    return newline.join(map(_line, divided(part, [1] * max(speech.lines, 1 + grown))))


def _line(pieces: Marked) -> str:
    return text_of(map(_as_text, pieces)).strip()


def _as_text(piece: Piece) -> Piece:
    if not isinstance(piece, str):
        return piece
    return _AS_MARKUP.sub(lambda found: found[0].translate(_LOOKALIKES), single_spaced(piece))
