"""Terms that must be translated as the user says."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from diji.errors import DijiError
from diji.text.columns import Wanted
from diji.text.corpus import open_corpus, read_pairs
from diji.text.lines import EncodingError
from diji.text.placeholders import CODE
from diji.text.sentences import Span
from diji.text.words import units

MAX_TERMS, MAX_TERM_LENGTH = 1_000_000, 200
_ONE_NUMBER, _ONE_WORD = re.compile(r"\s*\d+[.,]\d+"), re.compile(r"\s*\w+['’][tT]")
_END = " "
"""The key, in the tree of words, of the terms that end there."""


class Glossary:
    """A term matches whole words, and the longest wins.

    One in small letters matches in any case. One with a capital matches as it is written, or all in capitals.
    """

    def __init__(self, entries: Iterable[tuple[str, Any, Any]]) -> None:
        """Each entry is a place to name in an error, a term, and its translation."""
        self._tree: dict[str, Any] = {}
        self.spans = lru_cache(1)(self._spans)  # most texts are one sentence, which is asked about next
        for count, (place, term, translation) in enumerate(entries, 1):
            if count > MAX_TERMS:
                raise DijiError(f"the glossary has over {MAX_TERMS:,} terms: shorten it")
            words = [_plain(word) for _, word in units(_checked(place, term))]
            node, translation = self._tree, _checked(place, translation)
            for word in words:
                node = node.setdefault(word.casefold(), {})
            if (earlier := node.setdefault(_END, {}).setdefault(" ".join(words), translation)) != translation:
                raise DijiError(f"{place} gives {term!r} as {translation!r}, but it is also {earlier!r}: keep one")

    def _spans(self, text: str) -> list[Span]:
        if not (matches := list(self.matches(found := units(text)))):
            return []
        ends = list(accumulate(len(gap) + len(word) for gap, word in found))
        return [(ends[start] - len(found[start][1]), ends[end - 1]) for start, end, _ in matches]

    def matches(self, found: Sequence[tuple[str, str]]) -> Iterator[tuple[int, int, str]]:
        """Among a text's units: where each term starts and ends, and its translation."""
        words, done = [word if word.isascii() else _plain(word) for _, word in found], 0
        for start in [place for place, word in enumerate(words) if word.casefold() in self._tree]:
            if start < done:
                continue
            node, longest = self._tree, None
            for end in range(start + 1, len(words) + 1):
                if not (node := node.get(words[end - 1].casefold(), {})):
                    break
                if _END in node and (translation := _in_this_case(node[_END], " ".join(words[start:end]))):
                    longest = longest if _is_cut(found, start, end) else (start, end, translation)
            if longest:
                yield longest
                done = longest[1]


GlossaryLike = Glossary | Mapping[str, str] | Path | str


def read_glossary(path: Path | str, source: str | None, target: str | None) -> Glossary:
    """From a table of pairs, as a corpus is read."""
    with _in_utf8():
        pairs = read_pairs([Path(path)], Wanted(source, target, terms=True))
        return Glossary((f"{path}, line {pair.line},", pair.source, pair.target) for pair in pairs)


def glossary_languages(path: Path) -> frozenset[str]:
    """Those that its header names."""
    with _in_utf8():
        return open_corpus([path], Wanted(columns="1,2", terms=True), ["utf-8"]).columns.all_languages


@contextmanager
def _in_utf8() -> Iterator[None]:
    try:
        yield
    except EncodingError as error:  # --encoding is the input's
        raise EncodingError(error.cause, 'save it as UTF-8, which a spreadsheet calls "CSV UTF-8"') from None


def as_glossary(given: GlossaryLike, source: str | None, target: str | None) -> Glossary:
    if isinstance(given, Glossary):
        return given
    if isinstance(given, Mapping):
        return Glossary((f"the glossary's entry for {term!r}", term, given[term]) for term in given)
    if isinstance(given, Path | str):
        return read_glossary(given, source, target)
    raise DijiError(f"a glossary is a file's path or a dictionary, not {type(given).__name__}")


def _checked(place: str, text: Any) -> str:
    if not isinstance(text, str) or not text.strip():
        raise DijiError(f"{place} lacks a term or its translation: give both, the same if it is to stay as it is")
    if len(text) > MAX_TERM_LENGTH or CODE.search(text):
        raise DijiError(f"{place} has a term of over {MAX_TERM_LENGTH} characters, or of private ones: mend it")
    return " ".join(filter(None, text.strip().translate({9: 32, 10: 32, 13: 32}).split(" ")))


def _plain(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("’", "'").replace("\u00ad", "")


def _is_cut(found: Sequence[tuple[str, str]], start: int, end: int) -> bool:
    """`can` is not a word of `can't`, nor `5` of `3.5`; but `cat` is one of `cat's`."""
    before = "".join(gap + word for gap, word in found[max(0, start - 2) : start + 1])
    after = "".join(gap + word for gap, word in found[end - 1 : end + 2])
    return bool(
        (start > 1 and _ONE_NUMBER.fullmatch(before)) or _ONE_NUMBER.fullmatch(after) or _ONE_WORD.fullmatch(after)
    )


def _in_this_case(terms: Mapping[str, str], text: str) -> str | None:
    shouted = (translation for term, translation in terms.items() if term.upper() == text)
    return terms.get(text) or terms.get(text.lower()) or next(shouted, None)
