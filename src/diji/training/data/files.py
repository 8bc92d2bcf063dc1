"""A corpus's files, which training reads several times over because they need not fit in memory."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from pathlib import Path

import regex

from diji.errors import DijiError
from diji.text.columns import Languages, Wanted
from diji.text.corpus import Corpus, Pair, open_corpus
from diji.text.languages import identify
from diji.text.rows import SAMPLE

log = logging.getLogger(__name__)

BLOCK = 2048
"""Pairs in memory at a time."""
_HAN = regex.compile(r"\p{Script=Han}")
_KANA_OR_HANGUL = regex.compile(r"[\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}]")


class Files:
    """Iterating gives every pair, afresh each time."""

    def __init__(self, paths: Sequence[Path], wanted: Wanted, encodings: Sequence[str]) -> None:
        check_rereadable(paths)
        self.paths, self.wanted, self.encodings = paths, wanted, encodings
        self.name = " and ".join(map(str, paths))
        self.stamps = self._stamps()
        corpus = open_corpus(paths, wanted, encodings)
        self.languages = _languages(self.name, corpus, list(islice(whole(corpus.pairs), SAMPLE)), wanted)

    def __iter__(self) -> Iterator[Pair]:
        self._check_unchanged()
        yield from open_corpus(self.paths, self.wanted, self.encodings).pairs
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._stamps() != self.stamps:
            raise DijiError(f"{self.name} changed while being read: start again once nothing is writing there")

    def _stamps(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_mtime_ns) for stat in (path.stat() for path in self.paths if path.is_file())]


def check_rereadable(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise DijiError(f"{path} is a pipe or a device, but training reads its data twice: save it to a file")


def read_validation(paths: Sequence[Path], wanted: Wanted, encodings: Sequence[str]) -> list[Pair]:
    """`wanted` has the training files' languages, which set the direction."""
    name, corpus = " and ".join(map(str, paths)), open_corpus(paths, wanted, encodings)
    if not (pairs := list(whole(corpus.pairs))):
        raise DijiError(f"there are no pairs in {name}: give other files, or leave out --valid to hold some pairs out")
    _languages(name, corpus, pairs[:SAMPLE], wanted)
    return pairs


def whole(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """The pairs with text on both sides, less the white space around it."""
    trimmed = (Pair(line, source.strip(), target.strip()) for line, source, target in pairs)
    return (pair for pair in trimmed if pair.source and pair.target)


def blocks[Item](items: Iterable[Item]) -> Iterator[tuple[Item, ...]]:
    return batched(items, BLOCK, strict=False)


def _languages(name: str, corpus: Corpus, head: Sequence[Pair], wanted: Wanted) -> Languages:
    """The caller's word comes first, then the names of files or columns, then the script. Doubts are announced."""
    if corpus.columns.notice:
        log.warning("%s", corpus.columns.notice)
    source, target = wanted.source or corpus.columns.languages[0], wanted.target or corpus.columns.languages[1]
    written = [_is_chinese([pair.source for pair in head]), _is_chinese([pair.target for pair in head])]
    said = [language is not None and identify(language).code == "zh" for language in (source, target)]
    if said[0] != said[1] and written == said[::-1]:
        side = "source" if written[0] else "target"
        raise DijiError(f"the Chinese in {name} is on the {side} side: check their order, --from, --to and --columns")
    return source or ("zh" if written[0] else None), target or ("zh" if written[1] else None)


def _is_chinese(texts: Sequence[str]) -> bool:
    han, other = (sum(bool(script.search(text)) for text in texts) for script in (_HAN, _KANA_OR_HANGUL))
    return han > len(texts) / 2 and other < len(texts) / 10
