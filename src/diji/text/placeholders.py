"""Folding each placeholder, address, piece of code and tag in a text into one character."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import regex

from diji.errors import DijiError
from diji.text.markup import Kind, Mark, Marked, Piece
from diji.text.patterns import UNNUMBERED, marks_in
from diji.text.sentences import Span, has_letters
from diji.text.words import UNSPACED

FIRST_CODE, MAX_MARKS = 0x100000, 65_000
"""Marks are coded in the last plane of Unicode, which is for private use."""
CODE = re.compile("[\U00100000-\U0010ffff]")

_ANY_WORD = "ǅ"
"""It may start a sentence, as a small letter may not, and end one, as an initial may not."""
_AFTER_A_WORD = regex.compile(
    rf"(?V1)(?<=[[\p{{L}}\d.,;!?)]--[{UNSPACED}]][\U00100000-\U0010ffff]?)[\U00100000-\U0010ffff]"
)
_LONGEST_NOTE = 24
_HTML = re.compile("a|b|br|div|em|font|h[1-6r]|i|img|li|p|s|small|span|strong|su[bp]|t[dhr]|u|[uo]l|wbr|\\d+")
_NUMERIC = re.compile(
    r"(?i)%[^a-z(]*(?:\(\w+\))?[\d.]*[hlzjt]*[diufx]$|:[^{}]*[dfn%]\d*\}"
    r"|(?<![a-z])n(?![a-z])|count(?!ry)|num|total|amount|size|percent|price|year|days|hours|minutes|seconds"
)


def _letter_in_a_word(entity: re.Match[str]) -> str | None:
    """As in `caf&eacute;` and `don&#39;t`, which are translated with the rest of the word."""
    sign, (start, end) = html.unescape(entity[0]), entity.span()
    sides = entity.string[max(0, start - 1) : start].isalpha(), entity.string[end : end + 1].isalpha()
    return sign if (sign.isalpha() and any(sides)) or (sign in "'’" and all(sides)) else None


class CodedText:
    """`text` has one character for each mark: those that were given, and those that were found in the plain pieces."""

    def __init__(self, pieces: Marked) -> None:
        self.marks: dict[str, Mark] = {}
        self.partners: dict[str, str] = {}
        self.hides_words = False
        """A mark has words in it that needed translating, as ICU's plural and select messages do."""
        self._given: set[str] = set()
        self._unnumbered: set[str] = set()
        self._alike: dict[tuple[Kind, str], str] = {}
        self._open: list[tuple[str, str | None]] = []
        self._waiting: dict[str | None, list[int]] = {}
        self._notes: dict[str, str] = {}
        self.text = self.masked = "".join(map(self._coded, pieces))
        """`masked` is for cutting into sentences: as long as `text`, with a letter or a space for each mark."""
        if self._waiting.get(None):
            raise DijiError("a mark opens and never closes: give each OPEN its CLOSE")
        if self.partners:
            self.text = "".join(self._with_notes_folded())
        if self.marks:
            masks = {ord(code): _ANY_WORD if mark.kind is Kind.WORD else " " for code, mark in self.marks.items()}
            self.masked = self.text.translate(masks)

    def pieces(self, coded: str) -> tuple[Piece, ...]:
        """Undo the coding, in a translation. Marks that were found become text again."""
        if not self.marks:
            return (coded,) if coded else ()
        pieces: list[Piece] = []
        coded = CODE.sub(lambda code: self._notes.get(code[0], code[0]), coded) if self._notes else coded
        for given, characters in groupby(coded, self._given.__contains__):
            if given:
                pieces += (self.marks[code] for code in characters)
            else:
                pieces.append(self.spelt("".join(characters)))
        return tuple(pieces)

    def spelt(self, coded: str) -> str:
        return CODE.sub(lambda code: self.marks[code[0]].text, coded)

    def with_their_tags(self, spans: Sequence[Span], limits: Span) -> list[Span]:
        """Widen each span of `masked` over the tags beside it whose partners are inside it."""
        if not self.partners:
            return list(spans)
        widened: list[Span] = []
        for index, (start, end) in enumerate(spans):
            low = widened[-1][1] if widened else limits[0]
            high = spans[index + 1][0] if index + 1 < len(spans) else limits[1]
            partners = [self.partners[code] for code in CODE.findall(self.text, start, end) if code in self.partners]
            if beside := set(partners):
                outside = [*CODE.finditer(self.text, low, start), *CODE.finditer(self.text, end, high)]
                edges = [start, end, *(edge for code in outside if code[0] in beside for edge in code.span())]
                start, end = min(edges), max(edges)
            widened.append((start, end))
        return widened

    def in_order(self, translation: str, source: str) -> str:
        """With the placeholders that a program fills by their order, such as `%s` and `{}`, in the source's order."""
        codes = iter([code for code in CODE.findall(source) if code in self._unnumbered])
        return CODE.sub(lambda code: next(codes) if code[0] in self._unnumbered else code[0], translation)

    def is_number(self, coded: str) -> bool:
        """A guess, from a placeholder's type or name."""
        text = self.spelt(coded)
        return text[0] in "%{$" and len(text) < 80 and _NUMERIC.search(text) is not None

    def _coded(self, piece: Piece) -> str:
        if isinstance(piece, Mark):
            self._given.add(code := self._new(piece))
            if piece.kind in (Kind.OPEN, Kind.CLOSE) and not self._pair(code, None, piece.kind is Kind.CLOSE):
                raise DijiError("a mark closes that never opened: give each CLOSE its OPEN")
            return code
        parts, done = [], 0
        for found in marks_in(piece):
            parts += [piece[done : found.start()], self._code_of(found)]
            done = found.end()
        return "".join(parts) + piece[done:]

    def _with_notes_folded(self) -> Iterator[str]:
        """In `CO<sub>2</sub>` or `1990<sup>[3]</sup>`, the tags and their content are one point."""
        done = 0
        for found in _AFTER_A_WORD.finditer(self.text):
            start, mark = found.start(), self.marks[found[0]]
            if start < done or mark.kind is not Kind.OPEN:
                continue
            end = self.text.find(self.partners[found[0]], start, start + _LONGEST_NOTE) + 1
            note = self.text[start:end]
            content, inner = CODE.sub("", note), CODE.findall(note)
            is_short = not has_letters(content) or (len(content) < 3 and not self.text[end : end + 1].isalpha())
            if end and is_short and all(code in self.partners for code in inner):
                self._notes[code := self._new(Mark(Kind.POINT, self.spelt(note)))] = note
                yield self.text[done:start] + code
                done = end
        yield self.text[done:]

    def _code_of(self, found: re.Match[str]) -> str:
        text, name = found[0], (found["name"] or found["code_name"] or "").lower()
        if text[0] == "&" and (letter := _letter_in_a_word(found)):
            return letter
        self.hides_words |= bool(found["message"])
        if not name or text.endswith("/>"):
            kind = Kind.POINT if name or found["point"] or found["private"] else Kind.WORD
            if UNNUMBERED.fullmatch(text):
                self._unnumbered.add(code := self._new(Mark(kind, text)))
                return code
            if (kind, text) not in self._alike:
                self._alike[kind, text] = self._new(Mark(kind, text))
            return self._alike[kind, text]
        # Unless its partner turns up: `<file>` stands for a word, and `<br>` does not.
        closing = bool(found["closing"] or found["code_closing"])
        is_markup = closing or "=" in text or _HTML.fullmatch(name)
        code = self._new(Mark(Kind.POINT if is_markup else Kind.WORD, text))
        self._pair(code, name, closing)
        return code

    def _pair(self, code: str, name: str | None, closing: bool) -> bool:
        """Given marks have no name. No pair that was found may cross one of theirs."""
        waiting = self._waiting.setdefault(name, [])
        if not closing:
            waiting.append(len(self._open))
            self._open.append((code, name))
            return True
        if not waiting or waiting[-1] < (self._waiting.get(None) or [0])[-1]:
            return False
        depth = waiting[-1]
        while len(self._open) > depth:
            partner, other = self._open.pop()
            self._waiting[other].pop()
        self.partners |= {code: partner, partner: code}
        if name:
            self.marks |= {
                one: Mark(kind, self.marks[one].text) for one, kind in ((partner, Kind.OPEN), (code, Kind.CLOSE))
            }
        return True

    def _new(self, mark: Mark) -> str:
        if len(self.marks) == MAX_MARKS:
            raise DijiError(f"a text has over {MAX_MARKS:,} placeholders and tags: break it up")
        self.marks[code := chr(FIRST_CODE + len(self.marks))] = mark
        return code
