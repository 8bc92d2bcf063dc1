"""Sentence pairs from two aligned text files, or from one TSV, CSV, JSON Lines or TMX file. Each may be gzipped."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice, starmap, zip_longest
from pathlib import Path
from typing import NamedTuple

from diji.errors import DijiError
from diji.text.columns import Columns, Wanted, by_content, by_file_name, by_name
from diji.text.lines import NAME_THE_ENCODING, EncodingError, read_available
from diji.text.records import json_records, text_field
from diji.text.rows import SAMPLE, Row, comma_separated, tab_separated
from diji.text.tmx import translation_units

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    line: int
    """In a TMX file, the unit's number."""
    source: str
    target: str


class Corpus(NamedTuple):
    columns: Columns
    pairs: Iterator[Pair]


def read_pairs(paths: Sequence[Path], wanted: Wanted, encoding: str = "utf-8") -> Iterator[Pair]:
    """`encoding` is one name, or one for each file with commas between."""
    columns, pairs = open_corpus(paths, wanted, each_encoding(encoding, len(paths)))
    if columns.notice:
        log.warning("%s", columns.notice)
    return pairs


def each_encoding(encoding: str, files: int) -> list[str]:
    names = [name.strip() for name in encoding.split(",")]
    if len(names) not in (1, files):
        raise DijiError(f"--encoding has {len(names)} names for {files} files: give one in all, or one for each file")
    return names * files if len(names) == 1 else names


def open_corpus(paths: Sequence[Path], wanted: Wanted, encodings: Sequence[str]) -> Corpus:
    """Reads only as far as it takes to settle the columns."""
    if len(paths) == 2:
        columns = by_file_name(paths, wanted)
        sources, targets = (_lines(paths[side], encodings[side]) for side in (columns.source, columns.target))
        return Corpus(columns, _aligned((paths[columns.source], paths[columns.target]), sources, targets))
    if len(paths) != 1:
        raise DijiError(f"there are {len(paths)} data files: give two aligned text files, or one table of pairs")
    [path] = paths
    if (kind := _kind(path)) == ".tmx":
        return Corpus(Columns(0, 1), starmap(Pair, translation_units(path, wanted)))
    lines = _lines(path, encodings[0])
    if is_json_lines(path):
        return _json_lines(path, lines, wanted)
    return _table(path, comma_separated(path, lines) if kind == ".csv" else tab_separated(lines), wanted)


def is_json_lines(path: Path) -> bool:
    return _kind(path) in (".jsonl", ".ndjson", ".json")


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        yield from chain.from_iterable(read_available(path, encoding))
    except EncodingError as error:
        remedy = f"{NAME_THE_ENCODING}; where files differ, name one for each, as in --encoding utf-8,gbk"
        raise EncodingError(error.cause, remedy) from None


def _aligned(paths: Sequence[Path], sources: Iterator[str], targets: Iterator[str]) -> Iterator[Pair]:
    both = enumerate(zip_longest(sources, targets), 1)
    for line, (source, target) in both:
        if source is None or target is None:
            rest = [(line, (source, target))]
            # Blank lines at the end of the longer file put nothing out of step.
            if longer := max(
                (at for at, texts in chain(rest, both) if "".join(filter(None, texts)).strip()), default=0
            ):
                first, second = (line - 1, longer) if source is None else (longer, line - 1)
                raise DijiError(f"{paths[0]} has {first} lines but {paths[1]} has {second}: they must be aligned")
            return
        yield Pair(line, source, target)


def _table(path: Path, rows: Iterator[Row], wanted: Wanted) -> Corpus:
    rows = ((line, cells) for line, cells in rows if any(map(str.strip, cells)))
    sample = list(islice(rows, SAMPLE))
    if not sample:
        raise DijiError(f"{path} is empty: give a file of pairs")
    first = next((index for index, (_, cells) in enumerate(sample) if sum(map(bool, cells)) > 1), None)
    if first is None:
        raise DijiError(f"{path} has no columns: give a table (tabs, unless it is .csv) or two aligned text files")
    width = len(sample[first][1])
    if columns := by_name(str(path), sample[first][1], wanted):
        del sample[: first + 1]  # the header, and any title above it
    else:
        columns = by_content(str(path), [cells for _, cells in sample[first:]], wanted)
    return Corpus(columns, _cells(path, chain(sample, rows), columns, width))


def _cells(path: Path, rows: Iterator[Row], columns: Columns, width: int) -> Iterator[Pair]:
    last = max(columns.source, columns.target)
    for line, cells in rows:
        if len(cells) <= last or any(cells[width:]):
            raise DijiError(f"{path}, line {line}, should have {width} columns, not {len(cells)}: mend or remove it")
        yield Pair(line, cells[columns.source], cells[columns.target])


def _json_lines(path: Path, lines: Iterator[str], wanted: Wanted) -> Corpus:
    records = json_records(path, lines)
    if wanted.labelled:  # a label may be a number
        records = (
            (line, {key: str(value) if isinstance(value, int) else value for key, value in record.items()})
            for line, record in records
        )
    if (first := next(records, None)) is None:
        return Corpus(Columns(0, 1), iter(()))
    names = list(first[1])
    if not (columns := by_name(str(path), names, wanted)):
        raise DijiError(f"{path} has the keys {', '.join(names)}: name the two with --columns SOURCE,TARGET")
    source, target = names[columns.source], names[columns.target]
    pairs = (
        Pair(line, text_field(path, line, record, source), text_field(path, line, record, target))
        for line, record in chain([first], records)
    )
    return Corpus(columns, pairs)
