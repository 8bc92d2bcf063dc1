"""The records of a JSON Lines file, each with its line's number."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from diji.errors import DijiError

_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
"""What JSON's escapes can spell, but no text file holds."""


def json_records(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    return ((line, _record(path, line, text)) for line, text in enumerate(lines, 1) if text.strip())


def _record(path: Path, line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict):
        raise DijiError(f"{path}, line {line}, is not a JSON object: JSON Lines has a whole one on each line")
    nested = record.get("translation")  # as Hugging Face's data sets have it
    return nested if isinstance(nested, dict) else record


def text_field(path: Path, line: int, record: dict[str, Any], key: str) -> str:
    if not isinstance(text := record.get(key), str):
        raise DijiError(f"{path}, line {line}, has no text under {key!r}: mend or remove it")
    if found := _NOT_TEXT.search(text):
        raise DijiError(f"{path}, line {line}, holds {found[0]!a}, which is not text: mend or remove it")
    return text
