"""The rows of a TSV or CSV file, each with its line's number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from diji.errors import DijiError

SAMPLE = 200
"""Rows from which a table's separator and columns are worked out."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

Row = tuple[int, list[str]]


def tab_separated(lines: Iterator[str]) -> Iterator[Row]:
    """Corpora leave quotation marks alone. A spreadsheet quotes every cell, or those that hold one, doubling it."""
    rows = ((number, line.split("\t")) for number, line in enumerate(lines, 1))
    sample = list(islice(rows, SAMPLE))
    all_quoted = all(_QUOTED.fullmatch(cell) for _, cells in sample for cell in cells if cell)
    for number, cells in chain(sample, rows):
        for at, cell in enumerate(cells):
            if cell.startswith('"') and (all_quoted or '""' in cell[1:-1]) and _QUOTED.fullmatch(cell):
                cells[at] = cell[1:-1].replace('""', '"')
        yield number, cells


def comma_separated(path: Path, lines: Iterator[str]) -> Iterator[Row]:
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
