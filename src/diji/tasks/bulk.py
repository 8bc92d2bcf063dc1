"""Running many texts through a model in one pass each, on all its lanes, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

from diji.engines.base import Engine


def grouped[Item](items: Iterable[Item], size_of: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size_of(item)) >= size:
            yield group
            group, total = [], 0
    if group:
        yield group


def on_lanes[Item, Result](engine: Engine, work: Callable[[Item], Result], groups: Iterable[Item]) -> Iterator[Result]:
    """The results in order. One group alone runs in this thread, so that the engine's other threads can help it."""
    rest = iter(groups)
    first = list(islice(rest, 2))
    if len(first) < 2 or engine.lanes == 1:
        yield from map(work, chain(first, rest))
        return
    with engine.crowded(), ThreadPoolExecutor(engine.lanes, "diji-lane") as pool:
        yield from pool.map(work, chain(first, rest), buffersize=2 * engine.lanes)
