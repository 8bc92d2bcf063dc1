"""The threads of one training process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from diji.engines.devices import cpu_threads


@dataclass(frozen=True)
class Workers:
    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.pool.map(function, items) if self.pool else map(function, items))


@contextmanager
def working(count: int, threads: int) -> Iterator[Workers]:
    """`count` workers, among whose PyTorch operations `threads` are shared out."""
    with cpu_threads(max(1, threads // count)), ThreadPoolExecutor(count, "diji-trainer") as pool:
        yield Workers(count, pool if count > 1 else None)
