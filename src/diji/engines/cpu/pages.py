"""The key/value cache's memory, in pages, so that a sequence of any length takes only what it fills."""

import threading
from array import array
from collections.abc import Sequence

from diji.engines.cpu.kernels.instructions import PAGE, PAGE_HEADER
from diji.engines.cpu.memory import Bytes, address, allocate
from diji.engines.cpu.program import Cache

SLAB_BYTES = 8 << 20


class PagePool:
    """Pages of one size, by address, for all the threads of an engine."""

    def __init__(self, cache: Cache) -> None:
        self.page_bytes = (PAGE_HEADER + cache.page_bytes) | 64
        self._lock = threading.Lock()
        self._slabs: list[Bytes] = []
        self._free: list[int] = []

    def take(self, count: int) -> list[int]:
        with self._lock:
            while len(self._free) < count:
                pages = max(1, SLAB_BYTES // self.page_bytes)
                self._slabs.append(allocate(pages * self.page_bytes))
                self._free[:0] = [address(self._slabs[-1]) + i * self.page_bytes for i in reversed(range(pages))]
            return [self._free.pop() for _ in range(count)]

    def give_back(self, pages: Sequence[int]) -> None:
        self._free.extend(pages[::-1])  # without the lock, because the garbage collector may call this during `take`


class PageList:
    """One sequence's pages, which go back to the pool when it is dropped."""

    def __init__(self, pool: PagePool, tokens: int) -> None:
        self.pool, self.pages, self.address, self.capacity = pool, array("q"), 0, 0
        self.reserve(tokens)

    def reserve(self, tokens: int) -> None:
        """This may move `address`."""
        if tokens > self.capacity:
            self.pages.extend(self.pool.take(-(-tokens // PAGE) - len(self.pages)))
            self.address, self.capacity = self.pages.buffer_info()[0], len(self.pages) * PAGE

    def __del__(self) -> None:
        self.pool.give_back(self.pages)
