"""What the commands show: results on standard output, progress and notices on standard error."""

import json
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from diji.tasks.requests import FLAGS, Output

log = logging.getLogger(__name__)
LINES_NAMED = 5


def formatted(output: Output, as_json: bool) -> str:
    return json.dumps(_fields(output), ensure_ascii=False).translate(_LINE_ENDS) if as_json else output.text


_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers would end the line there


def _fields(output: Output) -> dict[str, Any]:
    fields = {"text": output.text, "score": output.score, "flags": output.flags}
    return fields | {"alternatives": list(map(_fields, output.alternatives))} if output.alternatives else fields


def with_progress(outputs: Iterable[Output], total: int | None) -> Iterable[Output]:
    if not sys.stderr.isatty():
        return outputs
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    def tracked() -> Iterator[Output]:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
            yield from bar.track(outputs, total, description="Translating")

    return tracked()


def with_notices(outputs: Iterable[Output]) -> Iterator[Output]:
    """After the last output, say which lines were flagged."""
    counts: Counter[str] = Counter()
    lines: dict[str, list[str]] = defaultdict(list)
    for line, output in enumerate(outputs, 1):
        counts.update(output.flags)
        for flag in output.flags:
            if counts[flag] <= LINES_NAMED:
                lines[flag].append(str(line))
        yield output
    for flag, count in counts.items():
        more = f" and {count - LINES_NAMED} more" if count > LINES_NAMED else ""
        log.warning("line%s %s%s: %s", "s" * (count > 1), ", ".join(lines[flag]), more, FLAGS[flag])
