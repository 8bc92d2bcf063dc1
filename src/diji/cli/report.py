"""What the commands show: results on standard output, progress and notices on standard error."""

import itertools
import json
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from diji.errors import DijiError
from diji.tasks.requests import FLAGS, Output
from diji.text.listing import listing

log = logging.getLogger(__name__)
LINES_NAMED = 5


def formatted(output: Output, as_json: bool) -> str:
    return as_json_line(fields_of(output)) if as_json else output.text


def as_json_line(fields: dict[str, Any]) -> str:
    return json.dumps(fields, ensure_ascii=False).translate(_LINE_ENDS)


def check_n_best(n_best: int | None, as_json: bool) -> None:
    if (n_best or 1) > 1 and not as_json:
        raise DijiError("--n-best gives several outputs for each input: add --json to hold them")


_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers would end the line there


def fields_of(output: Output) -> dict[str, Any]:
    fields = {"text": output.text, "score": output.score, "flags": output.flags}
    return fields | {"alternatives": list(map(fields_of, output.alternatives))} if output.alternatives else fields


def with_progress[Item](outputs: Iterable[Item], total: int | None, doing: str = "Translating") -> Iterable[Item]:
    if not sys.stderr.isatty():
        return outputs
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    def tracked() -> Iterator[Item]:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
            yield from bar.track(outputs, total, description=doing)

    return tracked()


def with_notices(outputs: Iterable[Output], numbers: Iterable[int] | None = None) -> Iterator[Output]:
    """After the last output, say which lines were flagged. `numbers` are the outputs' lines, in order."""
    counts: Counter[str] = Counter()
    lines: dict[str, list[str]] = defaultdict(list)
    latest: dict[str, int] = {}
    for output, line in zip(outputs, numbers or itertools.count(1), strict=False):
        for flag in (flag for flag in output.flags if latest.get(flag) != line):
            latest[flag] = line
            counts[flag] += 1
            if counts[flag] <= LINES_NAMED:
                lines[flag].append(str(line))
        yield output
    for flag, count in counts.items():
        log.warning("%s: %s", listing("line", lines[flag], count - len(lines[flag])), FLAGS[flag])
