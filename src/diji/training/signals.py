"""Holding back Ctrl-C and SIGTERM until a checkpoint is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Gives a test for whether a signal came, and raises that again at the end. A second one is not held back."""
    came: list[int] = []
    usual: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        came.append(number)
        restore()

    if threading.current_thread() is threading.main_thread():
        heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
        usual.update({number: signal.signal(number, note) for number in heeded})
    try:
        yield lambda: bool(came)
    finally:
        restore()
    if came:
        signal.raise_signal(came[0])
