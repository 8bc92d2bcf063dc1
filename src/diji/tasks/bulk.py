"""Running many texts through a model in one pass each, on all its lanes, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from diji.engines.base import Engine

Item = TypeVar("Item")
Result = TypeVar("Result")


def grouped(items: Iterable[Item], size_of: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size_of(item)) >= size:
            yield group
            group, total = [], 0
    if group:
        yield group


def on_lanes(engine: Engine, work: Callable[[Item], Result], groups: Iterable[Item]) -> Iterator[Result]:
    """The results in order. One group alone runs in this thread, so that the engine's other threads can help it."""
    rest = iter(groups)
    first = list(islice(rest, 2))
    if len(first) < 2 or engine.lanes == 1:
        yield from map(work, chain(first, rest))
        return
    with engine.crowded(), ThreadPoolExecutor(engine.lanes, "diji-lane") as pool:
        running: deque[Future[Result]] = deque()
        for group in chain(first, rest):
            running.append(pool.submit(work, group))
            if len(running) > 2 * engine.lanes:
                yield running.popleft().result()
        yield from (future.result() for future in running)
