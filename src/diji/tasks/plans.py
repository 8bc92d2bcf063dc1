"""Work that takes several rounds of search, written as a generator and run from the search's own threads.

A plan yields the requests that it needs next, is sent their hypotheses, and at last returns its result.
"""

import threading
from collections import OrderedDict
from collections.abc import Generator, Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from diji.search.jobs import Result
from diji.search.scheduler import Scheduler
from diji.search.settings import Hypothesis, Request

type Plan[Outcome] = Generator[list[Request], list[list[Hypothesis]], Outcome]

REMEMBERED_TOKENS = 200_000
"""Of sources whose results are kept, in case they come again."""


def together[Outcome](plans: Sequence[Plan[Outcome]]) -> Plan[list[Outcome]]:
    if len(plans) == 1:
        return [(yield from plans[0])]
    outcomes: dict[int, Outcome] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        asked = {}
        for index, answer in answers.items():
            try:
                asked[index] = plans[index].send(answer)
            except StopIteration as end:
                outcomes[index] = end.value
        if not asked:
            return [outcomes[index] for index in range(len(plans))]
        found = iter((yield [request for requests in asked.values() for request in requests]))
        answers = {index: [next(found) for _ in requests] for index, requests in asked.items()}


class _Search:
    """A request, and the runs that wait for it."""

    result: Result

    def __init__(self, request: Request) -> None:
        self.request, self.users, self.size = request, 0, len(request.source) + 16


class Run[Outcome](Future[Outcome]):
    """A plan that has made its first requests. Cancelling it frees its place in the search."""

    def __init__(self, plan: Plan[Outcome]) -> None:
        super().__init__()
        self.plan = plan
        self.searches: list[_Search] = []
        self.waiting = 0
        self.requests = self.advance(None)

    def advance(self, answers: Any) -> list[Request]:
        try:
            return self.plan.send(answers)
        except StopIteration as end:
            with suppress(InvalidStateError):  # cancelled meanwhile
                self.set_result(end.value)
            return []


class Runner:
    """Runs one caller's plans. A request that it has met before is searched only once, unless it samples."""

    def __init__(self, scheduler: Scheduler, reuse: bool) -> None:
        self.scheduler, self.reuse, self._lock = scheduler, reuse, threading.RLock()
        self._known: OrderedDict[Hashable, _Search] = OrderedDict()
        self._known_tokens = 0

    def start(self, runs: Sequence[Run[Any]]) -> None:
        for run in runs:
            run.add_done_callback(self._let_go)  # type: ignore[arg-type]
        self._submit(runs, urgent=False)

    def _submit(self, runs: Sequence[Run[Any]], urgent: bool) -> None:
        new: list[_Search] = []
        with self._lock:
            waits = []
            for run in runs:
                if not run.done():
                    run.searches, run.waiting = [self._search(one, new) for one in run.requests], len(run.requests)
                    waits += [(run, search) for search in run.searches]
            for search, result in zip(new, self.scheduler.submit([one.request for one in new], urgent), strict=True):
                search.result = result
        for run, search in waits:
            search.result.add_done_callback(lambda _, run=run: self._arrive(run))  # type: ignore[misc]

    def _search(self, request: Request, new: list[_Search]) -> _Search:
        key = (*request.source, id(request.settings), request.guidance)
        if known := self._known.pop(key, None):
            self._known_tokens -= known.size
        if known and (known.users or not known.result.cancelled()):
            search = known
        else:
            new.append(search := _Search(request))
        if self.reuse and not request.settings.temperature:
            self._known[key] = search
            self._known_tokens += search.size
            while self._known_tokens > REMEMBERED_TOKENS:
                self._known_tokens -= self._known.popitem(last=False)[1].size
        search.users += 1
        return search

    def _arrive(self, run: Run[Any]) -> None:
        with self._lock:
            run.waiting -= 1
            if run.waiting or run.done():
                return
            searches = run.searches
        if any(search.result.cancelled() for search in searches):  # by the scheduler, at exit
            run.cancel()
            return
        try:
            run.requests = run.advance([search.result.result() for search in searches])
            if run.requests:
                self._let_go(run)
                self._submit([run], urgent=True)
        except BaseException as error:
            with suppress(InvalidStateError):
                run.set_exception(error)

    def _let_go(self, run: Run[Any]) -> None:
        with self._lock:
            searches, run.searches = run.searches, []
            for search in searches:
                search.users -= 1
                if not search.users:
                    search.result.cancel()
