"""A sentence as the model reads it: with no tags, and with a word that it can copy for each thing that it cannot."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, count, filterfalse
from typing import NamedTuple

from diji.text.alphabet import Alphabet
from diji.text.glossary import Glossary
from diji.text.markup import Kind
from diji.text.placeholders import CODE, CodedText
from diji.text.sentences import has_letters
from diji.text.words import run_together, units

_LETTERS = "XZQKWJFH"
"""Models of all languages copy a lone capital, where they would transliterate a name."""
_FIRST_NUMBER = 2043
"""It reads as a count and as a year."""
_SOFT_HYPHEN = "\u00ad"
_SHORTEST_WORD = 3
"""Fewer letters that touch a placeholder, as in `{n}px`, are a part of it."""


class Required(NamedTuple):
    """The output must have `text` for the source's units from `start` to `end`. It then becomes `final`."""

    start: int
    end: int
    text: str
    final: str


class Tag(NamedTuple):
    """What the model never sees. It stood before the source's unit number `at`, with `gap` before it."""

    at: int
    kind: Kind
    text: str
    gap: str = ""
    glued: bool = False
    """No space follows it."""


@dataclass
class Unit:
    gap: str
    text: str
    tagged: bool = False
    """A tag stands just before it."""


class Disguise:
    def __init__(
        self,
        sentence: str,
        coded: CodedText,
        alphabet: Alphabet,
        glossary: Glossary | None,
        hinted: Collection[Required] = (),
    ) -> None:
        """The model reads the `hinted` terms already translated."""
        self._hinted = {required.start for required in hinted}
        self.sentence, self.coded, self.alphabet = sentence, coded, alphabet
        self.units: list[Unit] = []
        self.tags: list[Tag] = []
        self.required: list[Required] = []
        self.copies_words = False
        """Some of the sentence's own words will come back untranslated."""
        self._terms: dict[int, tuple[int, str]] = {}
        self.text, self.needs_model = sentence, True
        if (
            (coded.marks and CODE.search(sentence))
            or not alphabet.reads_each(sentence)
            or (glossary and glossary.spans(sentence))
        ):
            self._disguise(glossary)

    def untranslated(self) -> str:
        """The sentence itself, with the glossary's terms."""
        parts = units(self.sentence)
        for start, (end, translation) in self._terms.items():
            inside = [text for _, text in parts[start:end] if CODE.match(text)]
            parts[start:end] = [(parts[start][0], translation + "".join(inside)), *[("", "")] * (end - start - 1)]
        return "".join(gap + text for gap, text in parts)

    def _disguise(self, glossary: Glossary | None) -> None:
        found = units(self.sentence)
        marks = self.coded.marks
        kinds = [self._kind(found, index) if text[0] in marks else None for index, (_, text) in enumerate(found)]
        visible = [index for index, kind in enumerate(kinds) if kind in (None, Kind.WORD)]
        self._terms = terms = {
            visible[start]: (visible[end - 1] + 1, translation)
            for start, end, translation in (glossary.matches([found[index] for index in visible]) if glossary else ())
        }
        in_terms = {index for start, (end, _) in terms.items() for index in range(start, end)}
        places = self._lay_out(found, kinds, in_terms)
        self._stand_ins({places[start]: (places[end - 1] + 1, term) for start, (end, term) in terms.items()})
        self.text = "".join(unit.gap + unit.text for unit in self.units)

    def _kind(self, found: list[tuple[str, str]], index: int) -> Kind:
        """Of a mark. A placeholder at the edge of a word, as in `file%s`, follows that word."""
        mark = self.coded.marks[found[index][1][0]]
        before = [found[index - 1][1]] if index and not found[index][0] else []
        after = [text for gap, text in found[index + 1 : index + 2] if not gap]
        touches = any(len(word) >= _SHORTEST_WORD and word.isalpha() for word in before + after)
        return Kind.POINT if mark.kind is Kind.WORD and touches else mark.kind

    def _lay_out(self, found: list[tuple[str, str]], kinds: list[Kind | None], in_terms: set[int]) -> dict[int, int]:
        """Part the tags and the unreadable signs from the rest. Returns the new index of each unit that stays."""
        places, gap, tagged, parted = {}, "", False, False
        for index, ((space, text), kind) in enumerate(zip(found, kinds, strict=True)):
            following = found[index + 1] if index + 1 < len(found) else (" ", "")
            if text in "’`´" and _is_inside_a_word(found, index) and not self._is_known(text):
                text = "'"
            text = text.replace(_SOFT_HYPHEN, "") or text
            if kind is None and index not in in_terms and not text[0].isalpha() and not self._is_known(text):
                kind = None if text.isdecimal() else Kind.POINT
            if kind in (None, Kind.WORD):
                # Only the letters of one word run on across a tag, as in `<b>H</b>ello`.
                if self.units and not (gap or space) and run_together(last := self.units[-1].text[-1], text):
                    edge = last + text[0]
                    space = " " * (parted or not edge.isalpha() or (text[0].isupper() and not edge.isupper()))
                places[index] = len(self.units)
                self.units.append(Unit(" " if self.units and (gap or space) else "", text, tagged))
                gap, tagged, parted = "", False, False
                continue
            self.tags.append(Tag(len(self.units), kind or Kind.POINT, text, gap + space, not following[0]))
            # A sign that follows a word takes the space before it along.
            trails = kind is Kind.POINT and not following[1].isalnum() and not CODE.match(following[1])
            gap, tagged, parted = "" if trails else gap + space, True, parted or kind is Kind.POINT
        return places

    def _is_known(self, text: str) -> bool:
        return not CODE.search(text) and (self.alphabet.reads_each(text) or self.alphabet.reads(text))

    def _stand_ins(self, terms: dict[int, tuple[int, str]]) -> None:
        taken = {unit.text for unit in self.units} | {text for _, term in terms.values() for _, text in units(term)}
        letters = filterfalse(taken.__contains__, chain(_LETTERS, (f"X{number}" for number in count(1))))
        numbers = filterfalse(taken.__contains__, map(str, count(_FIRST_NUMBER, 7)))
        start, self.needs_model = 0, False
        is_foreign = [not self._is_known(unit.text) for unit in self.units]
        while start < len(self.units):
            end, term = start, None
            if start in terms:
                end, term = terms[start]
            elif any(is_foreign[start : start + 2]):
                end = self._end_of_foreign(start, terms)
            if end == start:
                self.needs_model = self.needs_model or has_letters(self.units[start].text)
                start += 1
                continue
            unknown = [unit.text for unit in self.units[start:end] if not self._is_known(unit.text)]
            final = term or "".join(unit.gap + unit.text for unit in self.units[start:end]).lstrip(" ")
            if term and not unknown and start not in self._hinted and self.alphabet.spellings(term):
                text = term
            else:
                self.copies_words |= not term and any(map(has_letters, unknown))
                text = self._copyable(final) or next(numbers if self.coded.is_number(final) else letters)
                self._show(start, end, text)
            self.required.append(Required(start, end, text, final))
            start = end

    def _end_of_foreign(self, start: int, terms: dict[int, tuple[int, str]]) -> int:
        """Of the placeholders and unreadable words from `start` that belong together, as in `%d/%d` or `{n}px`."""
        end = start
        for index in range(start, len(self.units)):
            unit, text = self.units[index], self.units[index].text
            foreign, is_code = not self._is_known(text), bool(CODE.match(text))
            if index > start:
                words_go_on = foreign and not is_code and index == end and not CODE.match(self.units[index - 1].text)
                if unit.tagged or index in terms or index > end + 1 or (unit.gap and not words_go_on):
                    break
            if foreign or (index == end > start and run_together("a", text)):
                end = index + 1
            elif text.isalnum() != (index == start) or (index == start and not run_together(text, "a")):
                break
        return end

    def _copyable(self, text: str) -> str | None:
        """The text, if need be without its accents: `Martínez` reads better as `Martinez` than as `X`."""
        bare = "".join(part for part in unicodedata.normalize("NFD", text) if not unicodedata.combining(part))
        return next((one for one in (text, bare) if self._is_known(one) and self.alphabet.spellings(one)), None)

    def _show(self, start: int, end: int, text: str) -> None:
        self.units[start:end] = [Unit(self.units[start].gap, text), *(Unit("", "") for _ in range(start + 1, end))]
        if start and run_together(self.units[start - 1].text or "a", text):
            self.units[start].gap = " "
        if end < len(self.units) and run_together(text, self.units[end].text):
            self.units[end].gap = " "


def _is_inside_a_word(found: list[tuple[str, str]], index: int) -> bool:
    if not 0 < index < len(found) - 1:
        return False
    (_, before), (space, _), (gap, after) = found[index - 1 : index + 2]
    return not space and not gap and before.isalpha() and after.isalpha()
