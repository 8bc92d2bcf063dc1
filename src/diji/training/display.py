"""What the user sees on standard error: a live bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import regex
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

LINE_SECONDS = 15
LONGEST_TEXT = 200


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=1)
        self._last_line = time.monotonic()

    def say(self, heading: str, text: str) -> None:
        self.console.print(f"{heading:<10} {text}")

    def quote(self, label: str, text: str) -> None:
        """A corpus's or a model's text, whose control characters must not drive the terminal."""
        shown = regex.sub(r"[\p{Cc}\p{Zl}\p{Zp}]", " ", text[:LONGEST_TEXT]) + "…" * (len(text) > LONGEST_TEXT)
        self.say("", f"{label:<10} {shown}")

    @contextmanager
    def live(self) -> Iterator[None]:
        if not self.console.is_interactive:
            yield
            return
        with self._bar:
            yield

    def progress(self, share: float, status: str) -> None:
        if self.console.is_interactive:
            self._bar.update(self._task, completed=share, description=status, refresh=True)
        elif time.monotonic() - self._last_line >= LINE_SECONDS:
            self._last_line = time.monotonic()
            self.say(f"{share:.0%}", status)
