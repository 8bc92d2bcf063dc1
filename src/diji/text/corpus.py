"""Sentence pairs from two aligned text files, or from one TSV, CSV, JSON Lines or TMX file. Each may be gzipped."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from diji.errors import DijiError
from diji.text.columns import Wanted, by_content, by_name
from diji.text.languages import find
from diji.text.lines import opened, read_lines

SAMPLE = 200
"""Rows from which a table's separator and columns are worked out."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

Row = tuple[int, list[str]]


class Pair(NamedTuple):
    line: int
    """In a TMX file, the unit's number."""
    source: str
    target: str


def read_pairs(paths: Sequence[Path], wanted: Wanted, encoding: str = "utf-8") -> Iterator[Pair]:
    if len(paths) == 2:
        return _aligned(paths, encoding)
    if len(paths) != 1:
        raise DijiError(f"there are {len(paths)} data files: give two aligned text files, or one table of pairs")
    [path] = paths
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind == ".tmx":
        return _translation_memory(path, wanted)
    lines = read_lines(path, encoding)
    if kind in (".jsonl", ".ndjson", ".json"):
        return _json_lines(path, lines, wanted)
    return _table(path, _comma_separated(path, lines) if kind == ".csv" else _tab_separated(lines), wanted)


def _aligned(paths: Sequence[Path], encoding: str) -> Iterator[Pair]:
    both = enumerate(zip_longest(*(read_lines(path, encoding) for path in paths)), 1)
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


def _tab_separated(lines: Iterator[str]) -> Iterator[Row]:
    """Corpora leave quotation marks alone. A spreadsheet quotes every cell, or those that hold one, doubling it."""
    rows = ((number, line.split("\t")) for number, line in enumerate(lines, 1))
    sample = list(islice(rows, SAMPLE))
    all_quoted = all(_QUOTED.fullmatch(cell) for _, cells in sample for cell in cells if cell)
    for number, cells in chain(sample, rows):
        quoted = [(all_quoted or '""' in cell[1:-1]) and _QUOTED.fullmatch(cell) for cell in cells]
        yield (
            number,
            [cell[1:-1].replace('""', '"') if flag else cell for cell, flag in zip(cells, quoted, strict=True)],
        )


def _comma_separated(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    # The csv module would end a row at a lone CR.
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    sample = list(islice(ended, SAMPLE))

    def rows_that_agree(separator: str) -> int:
        widths = Counter(len(row) for row in csv.reader(sample, delimiter=separator) if len(row) > 1)
        return max(widths.values(), default=0)

    reader = None
    try:
        reader = csv.reader(
            chain(sample, ended), delimiter=max("\t;|,", key=rows_that_agree), skipinitialspace=True, strict=True
        )
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        where = f", line {reader.line_num}," if reader else ""
        raise DijiError(f"{path}{where} is not valid CSV ({error}): check its quotation marks") from None


def _table(path: Path, rows: Iterator[Row], wanted: Wanted) -> Iterator[Pair]:
    rows = ((line, cells) for line, cells in rows if any(map(str.strip, cells)))
    sample = list(islice(rows, SAMPLE))
    first = next((index for index, (_, cells) in enumerate(sample) if sum(map(bool, cells)) > 1), None)
    if first is None:
        raise DijiError(f"{path} has no columns: give a table (tabs, unless it is .csv) or two aligned text files")
    width = len(sample[first][1])
    if columns := by_name(str(path), sample[first][1], wanted):
        del sample[: first + 1]  # the header, and any title above it
    else:
        columns = by_content(str(path), [cells for _, cells in sample[first:]], wanted)
    for line, cells in chain(sample, rows):
        if len(cells) <= max(columns) or any(cells[width:]):
            raise DijiError(f"{path}, line {line}, should have {width} columns, not {len(cells)}: mend or remove it")
        yield Pair(line, cells[columns[0]], cells[columns[1]])


def _json_lines(path: Path, lines: Iterator[str], wanted: Wanted) -> Iterator[Pair]:
    keys: list[str] = []
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DijiError(f"{path}, line {line}, is not a JSON object: JSON Lines has a whole one on each line")
        nested: Any = record.get("translation")  # as Hugging Face's data sets have it
        fields = nested if isinstance(nested, dict) else record
        if not keys:
            names = list(fields)
            if not (columns := by_name(str(path), names, wanted)):
                raise DijiError(f"{path} has the keys {', '.join(names)}: name the two with --columns SOURCE,TARGET")
            keys = [names[column] for column in columns]
        if missing := [key for key in keys if not isinstance(fields.get(key), str)]:
            raise DijiError(f"{path}, line {line}, has no text under {missing[0]!r}: mend or remove it")
        yield Pair(line, fields[keys[0]], fields[keys[1]])


def _translation_memory(path: Path, wanted: Wanted) -> Iterator[Pair]:
    """Units that lack either language are passed over, as a memory of several languages has many."""
    if not wanted.source or not wanted.target:
        raise DijiError(f"{path} is a translation memory: choose its two languages with --from and --to")
    seen: set[str] = set()
    units, found, body = 0, False, None
    try:
        with opened(path) as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start" and element.tag == "body":
                    body = element
                elif event == "end" and element.tag == "tu" and body is not None:
                    texts = {
                        variant.get(_XML_LANG) or variant.get("lang", ""): "".join(segment.itertext())
                        for variant in element.iter("tuv")
                        for segment in variant.iter("seg")
                    }
                    units, seen = units + 1, seen | texts.keys()
                    source, target = find(wanted.source, texts), find(wanted.target, texts)
                    if source and target and source != target:
                        found = True
                        yield Pair(units, texts[source], texts[target])
                    body.clear()
    except DijiError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DijiError(f"{path} is not valid TMX ({error}): export it again, as UTF-8") from None
    if not found:
        has = ", ".join(sorted(seen)) or "no languages"
        raise DijiError(f"{path} has no unit in both {wanted.source} and {wanted.target}: it has {has}")
