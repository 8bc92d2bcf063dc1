"""Which two columns of a table, or which of two files, hold the sources and the targets, and in what languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import regex

from diji.errors import DijiError
from diji.text.languages import find, identify, is_known
from diji.text.sentences import has_letters

Languages = tuple[str | None, str | None]
"""The source's and the target's, where they are known."""

_ROLES = (
    {"source", "src", "input", "original", "term"},
    {"target", "tgt", "trg", "reference", "ref", "translation", "output"},
)
_LABELLED = (
    {"", "review", "content", "comment", "message", "tweet", "input", "question", "document"},
    {"label", "labels", "class", "category", "sentiment", "topic", "intent", "target"},
)
"""A column that is named `text` or `sentence` has the empty label."""
_FILLERS = {"text", "sentence", "sentences", "segment"}
_SELDOM_LANGUAGES = {"id", "no", *_ROLES[0], *_ROLES[1]}
"""Codes of Indonesian, Norwegian and Sardinian (`src`) that more often mean something else."""
_TAG = re.compile(r"[a-z ]+(?P<variant>([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?)")
"""A language's code or name, and perhaps a script and a region."""
_SCRIPTS = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hiragana", "Katakana"], "Kore": ["Hangul"]}
"""ISO 15924 codes that stand for a use of Unicode's scripts, and not for one of them."""


@dataclass(frozen=True)
class Wanted:
    source: str | None = None
    target: str | None = None
    columns: str | None = None
    """Two names, or numbers from 1, with a comma between. They overrule everything else."""
    labelled: bool = False
    """The sources are texts, and the targets their labels."""
    terms: bool = False
    """The table is a glossary, in which either side may be in any script."""


@dataclass(frozen=True)
class Columns:
    source: int
    target: int
    languages: Languages = (None, None)
    """What the columns' own names say."""
    notice: str | None = None
    """For the user, if the direction is an assumption or is not the order given."""
    all_languages: frozenset[str] = frozenset()
    """That the header names, in these columns or in others."""


def by_file_name(paths: Sequence[Path], wanted: Wanted) -> Columns:
    """For two aligned files. The first is the source, unless their names say the opposite of what is wanted."""
    first, second = _file_languages(paths)
    as_given = _is(first, wanted.source) or _is(second, wanted.target)
    if as_given or not (_is(second, wanted.source) or _is(first, wanted.target)):
        return Columns(0, 1, (first, second))
    return Columns(1, 0, (second, first), f"going by their names, {paths[1]} is the source and {paths[0]} the target")


def by_name(file: str, header: Sequence[str], wanted: Wanted) -> Columns | None:
    """None if this row is no header."""
    labels = [_label(cell) for cell in header]
    if wanted.labelled:
        text, label = (
            _only([i for i, label in enumerate(labels) if label in words and header[i].strip()]) for words in _LABELLED
        )
        if text is not None and len(labels) == 2:
            label = 1 - text
        found = None if text is None or label is None else Columns(text, label)
        is_header = text is not None or any(label in _LABELLED[1] for label in labels)
    else:
        found = _as_asked(labels, wanted) or _two_languages(file, labels, wanted)
        is_header = found is not None or sum(is_known(label) or label in _ROLES[0] | _ROLES[1] for label in labels) > 1
    if wanted.columns:
        found = _chosen(file, wanted.columns, [cell.strip().lower() for cell in header])
        if not is_header and wanted.columns.replace(",", "").replace(" ", "").isdecimal():
            return None
    asked = list(filter(None, (wanted.source, wanted.target)))
    if wanted.terms and asked and not any(_is(label, language) for label in labels for language in asked):
        is_header = False  # `arm` and `it` are words before they are codes
    if is_header and not found:
        options = "--columns" if wanted.labelled else "--from and --to, or --columns"
        raise DijiError(f"{file} has the columns {', '.join(header)}: {_remedy(wanted, f'choose two with {options}')}")
    if not found:
        return None
    named = list(map(_language, labels))
    languages = named[found.source], named[found.target]
    return replace(found, languages=languages, all_languages=frozenset(filter(None, named)))


def by_content(file: str, rows: Sequence[Sequence[str]], wanted: Wanted) -> Columns:
    """For a table with no header."""
    if wanted.columns:
        return _chosen(file, wanted.columns, [""] * len(rows[0]))
    cells = [[row[index] for row in rows if index < len(row)] for index in range(len(rows[0]))]
    if wanted.labelled:
        return _text_and_label(file, cells)
    if wanted.terms and len(filled := [index for index, column in enumerate(cells) if any(column)]) == 2:
        return Columns(filled[0], filled[1])
    prose = [index for index, column in enumerate(cells) if sum(map(has_letters, column)) > len(column) / 2]
    if len(prose) > 2 and not wanted.terms:
        prose = [index for index in prose if not _repeats(cells[index])]
    if len(prose) != 2:
        remedy = _remedy(wanted, "choose two, as in --columns 1,2")
        raise DijiError(f"{file} has no header, and text in {len(prose)} columns: {remedy}")
    first, second = prose
    languages = (wanted.source, wanted.target)
    orders = [
        order
        for order in ((first, second), (second, first))
        if all(map(_fits, (cells[i] for i in order), languages, strict=True))
    ]
    if not orders:
        remedy = _remedy(wanted, "check --from and --to, or give --columns")
        raise DijiError(f"{file} is not in the scripts of these languages: {remedy}")
    notice = (
        f"{file} has no header, so column {first + 1} is taken as the source; "
        f"--columns {second + 1},{first + 1} reverses that"
    )
    return Columns(*orders[0], notice=notice if len(orders) > 1 and not wanted.terms else None)


def _remedy(wanted: Wanted, usual: str) -> str:
    return "give it a header that names the two languages, or says source and target" if wanted.terms else usual


def _text_and_label(file: str, cells: Sequence[Sequence[str]]) -> Columns:
    """Of two columns, the one with the longer cells is the text."""
    if len(cells) != 2:
        raise DijiError(
            f"{file} has no header, and {len(cells)} columns: choose the text and the label, as in --columns 1,2"
        )
    first, second = (sum(map(len, column)) for column in cells)
    return Columns(0, 1) if first >= second else Columns(1, 0)


def _as_asked(labels: Sequence[str], wanted: Wanted) -> Columns | None:
    """The columns named after the wanted languages, or else after their roles."""
    by_language = [
        _only([i for i, label in enumerate(labels) if _is(label, asked)]) for asked in (wanted.source, wanted.target)
    ]
    by_role = [_only([i for i, label in enumerate(labels) if label in words]) for words in _ROLES]
    first, second = (
        role if language is None else language for language, role in zip(by_language, by_role, strict=True)
    )
    return None if first is None or second is None or first == second else Columns(first, second)


def _two_languages(file: str, labels: Sequence[str], wanted: Wanted) -> Columns | None:
    """Where just two columns are named after languages, --from and --to are needed only for the direction."""
    named = [index for index, label in enumerate(labels) if _language(label)]
    if len(named) != 2:
        return None
    if not wanted.source and not wanted.target:
        source, target = (labels[index] for index in named)
        return Columns(named[0], named[1], notice=f"{file} is read from {source} to {target}; --from reverses that")
    for first, second in (named, named[::-1]):
        sides = ((labels[first], wanted.source), (labels[second], wanted.target))
        if all(_is(label, asked) for label, asked in sides if asked):
            return Columns(first, second)
    return None


def _file_languages(paths: Sequence[Path]) -> Languages:
    """From the parts in which two names differ, as in train.en.gz, corpus.de-en.de, english.txt or en_train.txt."""
    for separator in (r"\.", r"[-_. ]"):
        one, other = (re.split(separator, path.name.lower())[::-1] for path in paths)
        first, second = (
            next(filter(None, (_language(part) for part in own if part not in shared)), None)
            for own, shared in ((one, other), (other, one))
        )
        if first and second and first != second:
            return first, second
    return None, None


def _language(label: str) -> str | None:
    """The language that a label plainly names: its code, or the label itself if that adds a script or a region."""
    if label in _SELDOM_LANGUAGES or not (tag := _TAG.fullmatch(label)) or not is_known(label):
        return None
    return label if tag["variant"] else identify(label).code


def _is(label: str | None, language: str | None) -> bool:
    return bool(label and language and find(language, [label]))


def _label(cell: str) -> str:
    """`English text` and `en_sentence` are labelled `english` and `en`. `It rains` does not become `it_rains`."""
    words = [word for word in re.split(r"[\s_]+", cell.strip().lower().removesuffix(" term")) if word not in _FILLERS]
    return ("_" if "_" in cell else " ").join(words)


def _only(indexes: list[int]) -> int | None:
    return indexes[0] if len(indexes) == 1 else None


def _chosen(file: str, columns: str, names: list[str]) -> Columns:
    known = {str(index + 1): index for index in range(len(names))} | {name: i for i, name in enumerate(names) if name}
    match [known.get(part.strip().lower()) for part in columns.split(",")]:
        case [int(first), int(second)] if first != second:
            return Columns(first, second)
    raise DijiError(
        f"--columns {columns} does not name two of the {len(names)} columns of {file}: use names, or numbers from 1"
    )


def _repeats(column: Sequence[str]) -> bool:
    """As a licence or a document's name does down a table."""
    return len(column) > 3 and (len({cell[:6] for cell in column}) == 1 or len(set(column)) < len(column) / 4)


def _fits(column: Sequence[str], language: str | None) -> bool:
    """Whether most cells have a letter in the language's script."""
    if not language or not (script := identify(language).script):
        return True
    try:
        letter = regex.compile("|".join(rf"\p{{Script={name}}}" for name in _SCRIPTS.get(script, [script])))
    except regex.error:
        raise DijiError(f"{language!r} names a script that Unicode lacks: check it, or give --columns") from None
    return sum(bool(letter.search(cell)) for cell in column) >= len(column) / 2
