"""From a stretch of text and inline markup to its segments."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from diji.text.formats.document import Document, Draft, Segment
from diji.text.formats.wrapping import joined, runs_on
from diji.text.markup import Kind, Mark, Marked, Piece
from diji.text.sentences import has_letters

SPACES = " \t\n\r\f"
_SPACES = re.compile(f"[{SPACES}](?:[{SPACES}]+|(?<! ))")
"""But for a plain one alone, which is as it should be."""


class Role(Enum):
    LINK = auto()
    PICTURE = auto()
    """Is a word inside a sentence, and an ornament at either end."""
    LINE_BREAK = auto()


@dataclass(frozen=True, eq=False)
class Markup(Mark):
    """A span of the source."""

    start: int
    end: int
    name: str = ""
    """The same for both marks of a pair."""
    role: Role | None = None


class Words(NamedTuple):
    text: str
    """With escapes and entities resolved."""
    start: int
    end: int


Item = Words | Markup
Writer = Callable[[Marked, Draft], str]


class Run:
    """Gathers items that follow one another in the source, until a block's edge ends them."""

    def __init__(self, document: Document, write: Writer) -> None:
        self.document, self.write = document, write
        self.items: list[Item] = []
        self.held: Markup | None = None
        """What opened a part that is not translated. Nothing is gathered meanwhile."""

    def words(self, text: str, start: int, end: int, source: str | None = None) -> None:
        """White space at the source's ends is set apart, so that it can stay as it is around a segment."""
        if self.held or start == end:
            return
        source = source or self.document.text[start:end]
        first, last = end - len(source.lstrip(SPACES)), start + len(source.rstrip(SPACES))
        if not text.strip(SPACES):
            self.items.append(Words(" ", start, end))
            return
        inner = text.lstrip(SPACES) if first > start else text
        inner = inner.rstrip(SPACES) if last < end else inner
        parts = (Words(" ", start, first), Words(inner, first, last), Words(" ", last, end))
        self.items += [part for part in parts if part.start < part.end]

    def marked(self, kind: Kind, start: int, end: int, name: str = "", role: Role | None = None) -> Markup:
        return Markup(kind, self.document.text[start:end], start, end, name, role)

    def mark(self, kind: Kind, start: int, end: int, name: str = "", role: Role | None = None) -> None:
        if self.held:
            return
        last = self.items[-1] if self.items else None
        if kind is Kind.CLOSE and isinstance(last, Markup) and (last.kind, last.name) == (Kind.OPEN, name):
            self.items[-1] = self.marked(Kind.POINT, last.start, end)  # an icon or an anchor
        else:
            self.items.append(self.marked(kind, start, end, name, role))

    def end(self) -> None:
        if not self.items:
            return
        items, self.items = self.items, []
        if not any(map(_has_letters, items)):
            return
        items, closes = paired(items, self.document)
        parts: list[Segment | Markup] = []
        done = 0
        for first, last in (trimmed(items, closes, *span) for span in _phrases(items, closes)):
            if any(map(_has_letters, items[first:last])):
                segment = self.document.segment(pieces_of(items[first:last]), items[first].start)
                parts += [*map(self._kept, items[done:first]), segment]
                done = last
        parts += [replace(self._kept(item), role=None) for item in items[done:]]  # no text follows these
        write = self.write

        def written(draft: Draft) -> str | None:
            if not draft.changed(*(part for part in parts if isinstance(part, Segment))):
                return None
            filled = (draft.translations[part] if isinstance(part, Segment) else [part] for part in parts)
            return write(_tidy([piece for pieces in filled for piece in pieces]), draft)

        self.document.edit(items[0].start, items[-1].end, written)

    def _kept(self, item: Item) -> Markup:
        return item if isinstance(item, Markup) else self.marked(Kind.POINT, item.start, item.end)


def single_spaced(text: str) -> str:
    return _SPACES.sub(" ", text)


def has_role(piece: Piece | Item, role: Role) -> bool:
    return isinstance(piece, Markup) and piece.role is role


def _has_letters(item: Item) -> bool:
    return isinstance(item, Words) and has_letters(item.text)


def paired(items: list[Item], document: Document) -> tuple[list[Item], dict[int, int]]:
    """The index of each opening mark's closing one. A mark with no partner here is a point."""
    closes: dict[int, int] = {}
    opened: list[tuple[int, str]] = []
    latest: dict[str, list[int]] = {}
    for index, item in enumerate(items):
        if isinstance(item, Words):
            continue
        if item.kind is Kind.OPEN:
            document.check_depth(len(opened), item.start)
            opened.append((index, item.name))
            latest.setdefault(item.name, []).append(index)
        elif item.kind is Kind.CLOSE and latest.get(item.name):
            start = latest[item.name][-1]
            while opened and opened[-1][0] >= start:
                latest[opened.pop()[1]].pop()
            closes[start] = index
    partnered = {*closes, *closes.values()}
    found: list[Item] = []
    for index, item in enumerate(items):
        if isinstance(item, Markup) and item.kind in (Kind.OPEN, Kind.CLOSE) and index not in partnered:
            item = replace(item, kind=Kind.POINT)
        found.append(item)
    return found, closes


def _phrases(items: list[Item], closes: dict[int, int]) -> Iterator[tuple[int, int]]:
    """All the items; but links with no word between them are a menu, not a sentence."""
    links, index = [], 0
    while index < len(items):
        if _has_letters(items[index]):
            yield 0, len(items)
            return
        if index in closes and has_role(items[index], Role.LINK):
            links.append((index, closes[index] + 1))
            index = closes[index]
        index += 1
    yield from links if len(links) > 1 else [(0, len(items))]


def trimmed(items: list[Item], closes: dict[int, int], first: int, last: int) -> tuple[int, int]:
    """Without what a translation would leave at the ends anyway."""
    opens = {closes[index]: index for index in range(first, last) if index in closes}
    while first < last:
        if closes.get(first) == last - 1:
            first, last = first + 1, last - 1
        elif all(_is_ornament(items[index]) for index in range(first, closes.get(first, first) + 1)):
            first = closes.get(first, first) + 1
        elif all(_is_ornament(items[index]) for index in range(opens.get(last - 1, last - 1), last)):
            last = opens.get(last - 1, last - 1)
        else:
            break
    return first, last


def _is_ornament(item: Item) -> bool:
    return item.text.isspace() if isinstance(item, Words) else item.kind is not Kind.WORD or item.role is Role.PICTURE


def pieces_of(items: Sequence[Item]) -> list[Piece]:
    """A line break ends a sentence, unless the words on either side show that it goes on."""
    pieces: list[Piece] = []
    before, gap = "", None
    for item in items:
        if isinstance(item, Words) and (text := item.text.strip()):
            if gap is not None and runs_on(before, text):
                pieces[gap] = " "
            before, gap = text, None
        pieces.append(item if isinstance(item, Markup) else single_spaced(item.text).replace("\xad", ""))
        if has_role(item, Role.LINE_BREAK):
            gap = len(pieces)
            pieces.append("\n")
    return [_SPACES.sub(_one_space, piece) if isinstance(piece, str) else piece for piece in joined(pieces)]


def _one_space(spaces: re.Match[str]) -> str:
    return "\n" if "\n" in spaces[0] else " "


def _tidy(pieces: Marked) -> list[Piece]:
    """Only marks break lines, and they need no space beside them."""
    found = joined(pieces)
    for index, piece in enumerate(found):
        if isinstance(piece, str):
            text = single_spaced(piece)
            text = text.lstrip(" ") if not index or has_role(found[index - 1], Role.LINE_BREAK) else text
            is_last = index + 1 == len(found) or has_role(found[index + 1], Role.LINE_BREAK)
            found[index] = text.rstrip(" ") if is_last else text
    return joined(found)
