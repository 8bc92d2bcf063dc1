"""Putting a sentence's tags around the words of its translation that are aligned with theirs."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from diji.text.disguise import Disguise, Tag
from diji.text.markup import Kind

Weights = NDArray[np.float32]
SAME_WORD, LIKE_WORD = 0.5, 0.15
"""The shares of a word's alignment at which it surely translates some source words, and at which it may."""
_REQUIRED, _PUNCTUATION = 100, 0.3
"""How much it matters that these are on the right side of a tag, beside 1 for a word."""


@dataclass
class Aligned:
    """A unit of the output."""

    gap: str
    text: str
    rows: Weights
    """`(characters, source units)`."""
    start: int = 0
    """In the model's output."""
    fixed: bool = False
    """It is required, and so is not cut or replaced."""

    @cached_property
    def row(self) -> Weights:
        row = self.rows.sum(axis=0)
        return row / (row.sum() + 1e-9)


def with_tags(disguise: Disguise, found: list[Aligned]) -> tuple[str, bool]:
    """The text, and whether some pair of tags has words that nothing in it translates."""
    _trust_copies(found, disguise)
    layout = by_words = _Layout(disguise, found)
    if layout.crowded:  # as when `<b>file</b> <i>name</i>` becomes one word
        layout = _Layout(disguise, [part for unit in found for part in _characters(unit)])
    return layout.text(), by_words.omits


def _trust_copies(found: list[Aligned], disguise: Disguise) -> None:
    """A name or a number that stands once on each side is aligned, whatever attention says."""
    sources, targets = ([unit.text for unit in side] for side in (disguise.units, found))
    for place, unit in enumerate(found):
        is_telling = len(unit.text) > 3 or not unit.text.isalpha()
        if is_telling and sources.count(unit.text) == targets.count(unit.text) == 1:
            rows = np.zeros_like(unit.rows)
            rows[:, sources.index(unit.text)] = 1
            found[place] = replace(unit, rows=rows)


def _characters(unit: Aligned) -> list[Aligned]:
    if unit.fixed or not unit.text.isalnum():
        return [unit]
    return [Aligned("" if at else unit.gap, text, unit.rows[at : at + 1]) for at, text in enumerate(unit.text)]


@dataclass
class _Node:
    """A pair of tags, either of which may lie in another sentence, or else a point."""

    first: Tag | None
    last: Tag | None = None
    children: list[_Node] = field(default_factory=list)
    start: int = 0
    end: int = 0
    """Among the output's units."""

    @property
    def is_point(self) -> bool:
        return self.first is not None and self.first.kind is Kind.POINT


class _Layout:
    """Gives each pair of tags a run of the output's units, inside its parent's and apart from its siblings'."""

    def __init__(self, disguise: Disguise, found: list[Aligned]) -> None:
        self.found, self.sources, self.crowded, self.omits = found, disguise.units, False, False
        self.rows = np.array([unit.row for unit in found]).reshape(len(found), len(self.sources))
        self.weights = np.array(
            [_REQUIRED if unit.fixed else 1 if unit.text.isalnum() else _PUNCTUATION for unit in found]
        )
        stack = [_Node(None)]
        for tag in disguise.tags:
            if tag.kind is Kind.CLOSE:
                stack[-1].last = tag
                if len(stack) == 1:
                    stack.insert(0, _Node(None, children=[stack[0]]))
                stack.pop()
            else:
                stack[-1].children.append(node := _Node(tag))
                stack += [node] * (tag.kind is Kind.OPEN)
        self.root = stack[0]
        self.root.end = len(found)
        self._place_children(self.root)

    def text(self) -> str:
        parts: list[str] = []
        self._done, self._gap_is_spent = 0, True
        self._write(self.root, parts)
        return "".join(parts)

    def _source(self, node: _Node) -> range:
        return range(node.first.at if node.first else 0, node.last.at if node.last else len(self.sources))

    def _is_empty(self, node: _Node) -> bool:
        return node.is_point or not self._source(node)

    def _needs(self, node: _Node) -> int:
        return 0 if self._is_empty(node) else max(1, sum(map(self._needs, node.children)))

    def _place_children(self, parent: _Node) -> None:
        free = np.zeros(len(self.found), bool)
        free[parent.start : parent.end] = True
        pairs = [child for child in parent.children if not self._is_empty(child)]
        # Those that reach into another sentence come first, since they must have this one's edge.
        pairs.sort(key=lambda pair: (bool(pair.first and pair.last), -self._gains(pair).max(initial=0)))
        for index, pair in enumerate(pairs):
            self._place_pair(pair, parent, free, int(free.sum()) - sum(map(self._needs, pairs[index + 1 :])))
            free[pair.start : pair.end] = False
        inside = {place for pair in pairs for place in range(pair.start + 1, pair.end)}
        low = max((pair.end for pair in pairs if not pair.first), default=parent.start)
        high = min((pair.start for pair in pairs if not pair.last), default=parent.end)
        for point in filter(self._is_empty, parent.children):
            touched = (
                pair.end
                for pair in pairs
                if pair.last and point.first and (pair.last.at, "") == (point.first.at, point.first.gap)
            )
            wish = next(touched, self._wish(point, parent))
            low = min((place for place in range(low, high + 1) if place not in inside), key=lambda at: abs(at - wish))
            point.start = point.end = low
        for child in parent.children:
            self._place_children(child)

    def _gains(self, pair: _Node) -> NDArray[np.float64]:
        source = self._source(pair)
        return (self.rows[:, source.start : source.stop].sum(axis=1) - 0.45) * self.weights

    def _place_pair(self, pair: _Node, parent: _Node, free: NDArray[np.bool_], most: int) -> None:
        if self._source(pair) == self._source(parent):
            pair.start, pair.end = parent.start, parent.end
            return
        source = self._source(pair)
        if sum(len(unit.text) for unit in self.sources[source.start : source.stop] if unit.text.isalpha()) > 5:
            self.omits |= bool(self.rows[:, source.start : source.stop].sum(axis=1).max(initial=0) < LIKE_WORD)
        sums, taken = (np.concatenate([[0], np.cumsum(values)]) for values in (self._gains(pair), ~free))
        places = np.arange(parent.start, parent.end + 1)
        starts = places[: None if pair.first else 1, None]
        ends = places[None, 0 if pair.last else -1 :]
        allowed = (taken[starts] == taken[ends]) & (ends >= starts) & (ends - starts <= max(most, 0))
        lacking = np.maximum(self._needs(pair) - (ends - starts), 0)
        best = np.where(allowed, sums[ends] - sums[starts] - 1e6 * lacking, -np.inf).argmax()
        row, column = np.unravel_index(best, allowed.shape)
        pair.start, pair.end = int(starts[row, 0]), int(ends[0, column])
        self.crowded |= bool(lacking[row, column])

    def _wish(self, point: _Node, parent: _Node) -> int:
        """A point stays at an edge, or else beside the translation of the word that it touched."""
        source, tag = self._source(parent), point.first
        if tag is None or tag.at <= source.start or parent.start == parent.end:
            return parent.start
        after = "".join(unit.text for unit in self.sources[tag.at : source.stop])
        if not after or (not point.is_point and not point.last):
            return parent.end
        leads = bool(tag.gap) and tag.glued and after[0].isalnum()
        word = tag.at if leads else max(at for at in range(tag.at) if self.sources[at].text)
        column = self.rows[parent.start : parent.end, word]
        near = np.flatnonzero(column >= 0.7 * column.max())
        place = int(column.argmax())
        while place + (step := -1 if leads else 1) in near:
            place += step
        return parent.start + place + (not leads)

    def _write(self, node: _Node, parts: list[str]) -> None:
        def rank(child: _Node) -> tuple[int, ...]:
            is_closed = child.is_point or bool(child.last)
            return bool(child.first), not is_closed, child.start, child.end

        for child in sorted(node.children, key=rank):
            self._write_until(child.start, parts)
            if tag := child.first:
                leads = child.end > child.start or (bool(tag.gap) and tag.glued and self._next_is_word(tag))
                if leads and not self._gap_is_spent and self._done < len(self.found):
                    parts.append(self.found[self._done].gap)
                    self._gap_is_spent = True
                elif child.is_point and tag.gap and parts and not parts[-1].isspace():
                    parts.append(" ")
                parts.append(tag.text)
                if child.is_point:
                    self._after_point(tag)
            self._write(child, parts)
            if child.last:
                parts.append(child.last.text)
        self._write_until(node.end, parts)

    def _next_is_word(self, tag: Tag) -> bool:
        return tag.at < len(self.sources) and self.sources[tag.at].text[:1].isalnum()

    def _after_point(self, tag: Tag) -> None:
        """Keep the space that followed it, or the lack of one."""
        if self._done < len(self.found) and self._next_is_word(tag):
            unit = self.found[self._done]
            if tag.glued and not tag.gap:
                self._gap_is_spent = True
            elif not tag.glued and unit.text[0].isalnum():
                unit.gap, self._gap_is_spent = " ", False

    def _write_until(self, end: int, parts: list[str]) -> None:
        for unit in self.found[self._done : end]:
            parts += [unit.text] if self._gap_is_spent else [unit.gap, unit.text]
            self._gap_is_spent = False
        self._done = max(self._done, end)
