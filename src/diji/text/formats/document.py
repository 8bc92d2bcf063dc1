"""A document is its source and some edits to it, so whatever is not translated comes back as it was."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from diji.errors import DijiError
from diji.text.lines import MAX_LINE
from diji.text.markup import Marked, text_of

BYTE_ORDER_MARK = "\ufeff"
LINE_END = re.compile(r"\r\n?|\n")
MAX_DEPTH = 500
"""Of elements inside one another."""


@dataclass(frozen=True, eq=False)
class Segment:
    """What is translated in one go: a paragraph, a heading, a cell, a subtitle or a message."""

    pieces: Marked
    line: int


class Edit(NamedTuple):
    start: int
    end: int
    write: Callable[[Draft], str | None]
    """None leaves the source as it is."""


class Document:
    def __init__(self, text: str) -> None:
        self.text = text.removeprefix(BYTE_ORDER_MARK)
        self.preamble = text[: len(text) - len(self.text)]
        """Written first: the byte-order mark, if the source has one."""
        self.edits: list[Edit] = []
        self.segments: list[Segment] = []
        self.line_starts = line_starts(self.text)
        self.newline = found[0] if (found := LINE_END.search(self.text)) else "\n"

    def line_at(self, place: int) -> int:
        return bisect_right(self.line_starts, place)

    def mistake(self, place: int, message: str) -> DijiError:
        return DijiError(f"line {self.line_at(place)}: {message}")

    def check_depth(self, depth: int, place: int) -> None:
        if depth > MAX_DEPTH:
            raise self.mistake(place, f"the markup is nested over {MAX_DEPTH} deep: close or remove some of it")

    def segment(self, pieces: Marked, place: int) -> Segment:
        if len(text_of(piece for piece in pieces if isinstance(piece, str))) > MAX_LINE:
            raise self.mistake(place, f"a paragraph is longer than {MAX_LINE:,} characters: break it up")
        self.segments.append(Segment(tuple(pieces), self.line_at(place)))
        return self.segments[-1]

    def edit(self, start: int, end: int, write: str | Callable[[Draft], str | None]) -> None:
        """An edit may lie inside another, which then shows it through `Draft.source`."""
        self.edits.append(Edit(start, end, (lambda _: write) if isinstance(write, str) else write))

    def render(self, translations: Sequence[Marked]) -> str:
        """The document with a translation in place of each segment."""
        return self.preamble + Draft(self, translations).source(0, len(self.text))


class Draft:
    """A document with its translations."""

    def __init__(self, document: Document, translations: Sequence[Marked]) -> None:
        self._text = document.text
        self._edits = sorted(document.edits, key=lambda edit: (edit.start, -edit.end))
        self._starts = [edit.start for edit in self._edits]
        self.translations = {
            segment: translation if text_of(translation).strip() else segment.pieces
            for segment, translation in zip(document.segments, translations, strict=True)
        }
        self.is_changed = self.changed(*document.segments)

    def changed(self, *segments: Segment) -> bool:
        return any(text_of(self.translations[segment]) != text_of(segment.pieces) for segment in segments)

    def source(self, start: int, end: int) -> str:
        """A span of the source, with the edits that lie inside it."""
        parts = []
        for edit in self._edits[bisect_left(self._starts, start) : bisect_left(self._starts, end)]:
            if start <= edit.start and edit.end <= end and (written := edit.write(self)) is not None:
                parts += [self._text[start : edit.start], written]
                start = edit.end
        return "".join(parts) + self._text[start:end]


def without_lone_returns(text: str) -> str:
    """For a library that needs an LF to end a line. Every character keeps its place."""
    return re.sub(r"\r(?!\n)", "\n", text)


def line_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in LINE_END.finditer(text))]
