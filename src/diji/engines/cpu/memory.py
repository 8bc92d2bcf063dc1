"""Raw memory for the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
ALIGNMENT = 64
SLACK = 512
"""Kernels read whole vectors, so every allocation has this many readable bytes after its end."""
HUGE_PAGE = 2 << 20


def address(array: NDArray[Any] | None) -> int:
    return 0 if array is None else int(array.ctypes.data)


def allocate(size: int) -> Bytes:
    """Aligned and not initialised. From 4 MB on NumPy asks for huge pages, so large blocks start on one."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else ALIGNMENT
    block = np.empty(size + SLACK + 2 * alignment, np.uint8)
    start = -address(block) % alignment
    return block[start : start + size]


class Workspaces:
    """Lends memory to one thread at a time, and keeps it, so that a step pays for no fresh pages."""

    def __init__(self) -> None:
        self._idle: list[tuple[Bytes, int]] = []

    @contextmanager
    def borrow(self, size: int) -> Iterator[tuple[Bytes, int]]:
        try:
            block, start = self._idle.pop()
        except IndexError:
            block, start = np.empty(0, np.uint8), 0
        if len(block) < size:
            block = allocate(max(size * 5 // 4, HUGE_PAGE))
            start = address(block)
        yield block, start
        self._idle.append((block, start))
