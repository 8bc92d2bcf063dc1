"""Which two columns of a table hold the sources and the targets."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from diji.errors import DijiError
from diji.text.languages import find, identify, is_known
from diji.text.sentences import has_letters

log = logging.getLogger(__name__)

Columns = tuple[int, int]

_ROLES = ({"source", "src", "input", "original"}, {"target", "tgt", "trg", "reference", "ref", "translation", "output"})
_FILLERS = {"text", "sentence", "sentences", "segment"}
_SCRIPTS = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hiragana", "Katakana"], "Kore": ["Hangul"]}
"""ISO 15924 codes that stand for a use of Unicode's scripts, and not for one of them."""


@dataclass(frozen=True)
class Wanted:
    source: str | None = None
    target: str | None = None
    columns: str | None = None
    """Two names, or numbers from 1, with a comma between. They overrule everything else."""


def by_name(file: str, header: Sequence[str], wanted: Wanted) -> Columns | None:
    """None if this row is no header."""
    labels = [_label(cell) for cell in header]
    by_language = [
        _only([i for i, label in enumerate(labels) if asked and find(asked, [label])])
        for asked in (wanted.source, wanted.target)
    ]
    by_role = [_only([i for i, label in enumerate(labels) if label in words]) for words in _ROLES]
    first, second = (
        role if language is None else language for language, role in zip(by_language, by_role, strict=True)
    )
    found = None if first is None or second is None or first == second else (first, second)
    is_header = found is not None or sum(is_known(label) or label in _ROLES[0] | _ROLES[1] for label in labels) > 1
    if wanted.columns:
        names = [cell.strip().lower() for cell in header]
        chosen = _chosen(file, wanted.columns, names)
        return chosen if is_header or not wanted.columns.replace(",", "").replace(" ", "").isdecimal() else None
    if is_header and not found:
        raise DijiError(f"{file} has the columns {', '.join(header)}: choose two with --from and --to, or --columns")
    return found


def by_content(file: str, rows: Sequence[Sequence[str]], wanted: Wanted) -> Columns:
    """For a table with no header."""
    if wanted.columns:
        return _chosen(file, wanted.columns, [""] * len(rows[0]))
    cells = [[row[index] for row in rows if index < len(row)] for index in range(len(rows[0]))]
    prose = [index for index, column in enumerate(cells) if sum(map(has_letters, column)) > len(column) / 2]
    if len(prose) > 2:
        prose = [index for index in prose if not _repeats(cells[index])]
    if len(prose) != 2:
        raise DijiError(f"{file} has no header, and text in {len(prose)} columns: choose two, as in --columns 1,2")
    first, second = prose
    languages = (wanted.source, wanted.target)
    orders = [
        order for order in ((first, second), (second, first)) if all(map(_fits, (cells[i] for i in order), languages))
    ]
    if not orders:
        raise DijiError(f"{file} is not in the scripts of these languages: check --from and --to, or give --columns")
    if len(orders) > 1:
        log.warning(
            "%s has no header, so column %d is taken as the source; --columns %d,%d reverses that",
            file,
            first + 1,
            second + 1,
            first + 1,
        )
    return orders[0]


def _label(cell: str) -> str:
    """`English text` and `en_sentence` are labelled `english` and `en`."""
    return " ".join(word for word in re.split(r"[\s_]+", cell.strip().lower()) if word not in _FILLERS).replace(
        " ", "_"
    )


def _only(indexes: list[int]) -> int | None:
    return indexes[0] if len(indexes) == 1 else None


def _chosen(file: str, columns: str, names: list[str]) -> Columns:
    known = {str(index + 1): index for index in range(len(names))} | {name: i for i, name in enumerate(names) if name}
    match [known.get(part.strip().lower()) for part in columns.split(",")]:
        case [int(first), int(second)] if first != second:
            return first, second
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
