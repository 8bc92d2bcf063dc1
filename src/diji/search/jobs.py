"""A scheduler's requests: those that wait, and those that run."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from diji.search.settings import Hypothesis, Request

Result = Future[list[Hypothesis]]
URGENT = object()


def input_tokens(request: Request) -> int:
    return len(request.source) + len(request.prompt)


class Job(Result):
    """A request, and its result."""

    def __init__(self, request: Request, size: int, on_cancel: Callable[[], None]) -> None:
        super().__init__()
        self.request, self.rows, self.tokens, self.size = request, request.settings.beam, input_tokens(request), size
        self.turn, self._on_cancel = 0, on_cancel

    def cancel(self) -> bool:
        if cancelled := super().cancel():
            self._on_cancel()
        return cancelled

    def __lt__(self, other: Job) -> bool:
        return self.turn < other.turn

    def settle(self, outcome: list[Hypothesis] | BaseException) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            if isinstance(outcome, BaseException):
                self.set_exception(outcome)
            else:
                self.set_result(outcome)


class Queue:
    """Urgent jobs first, and then one of each caller's in turn."""

    def __init__(self) -> None:
        self._heaps: OrderedDict[Hashable, list[Job]] = OrderedDict()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, caller: Hashable, job: Job) -> None:
        heapq.heappush(self._heaps.setdefault(caller, []), job)
        self._length += 1

    def first(self) -> Job:
        return self._heaps[self._next_caller()][0]

    def pop(self) -> Job:
        heap = self._heaps.pop(caller := self._next_caller())
        job = heapq.heappop(heap)
        if heap:
            self._heaps[caller] = heap
        self._length -= 1
        return job

    def _next_caller(self) -> Hashable:
        return URGENT if URGENT in self._heaps else next(iter(self._heaps))


class Running(dict[int, Job]):
    """A batch's jobs by slot, with their totals."""

    rows = size = 0

    def add(self, slots: list[int], jobs: list[Job]) -> None:
        self.update(zip(slots, jobs, strict=True))
        self._count(jobs, 1)

    def remove(self, slots: Iterable[int]) -> list[Job]:
        self._count(jobs := list(map(self.pop, slots)), -1)
        return jobs

    def _count(self, jobs: list[Job], sign: int) -> None:
        self.rows += sign * rows_of(jobs)
        self.size += sign * sum(job.size for job in jobs)


def rows_of(jobs: list[Job]) -> int:
    return sum(job.rows for job in jobs)
