"""The one loop that every caller shares: a queue of requests, and threads that each drive a running batch."""

import atexit
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from diji.errors import DijiError
from diji.search.batch import OpenBatch
from diji.search.jobs import URGENT, Job, Queue, Result, Running, input_tokens, rows_of
from diji.search.settings import Request

LANE_ROWS = 12
"""A further lane starts for each of these many beams. With fewer, each lane would read all the weights for little."""
HEAD_START_TOKENS = 256
"""The most by which a long request overtakes others, in steps' worth of work."""
CALLER: ContextVar[Hashable] = ContextVar("diji caller")
"""Who is submitting, where that is not just the thread. Callers take turns, so one with much work starves no other."""
NO_OUTPUT = "no output is possible: allow more tokens, or check the weights"


@dataclass(frozen=True)
class Room:
    """How much work a batch takes."""

    rows: int
    """Beams."""
    joining_tokens: int = 512
    """Input that joins between two steps. It bounds the pause for running requests, and the encoder's memory."""
    held: int = 16384
    """The sum of its requests' sizes, which bounds its cache."""
    size: Callable[[Request], int] = input_tokens


class Scheduler:
    """Runs up to `lanes` batches. Its threads exist only while there is work."""

    def __init__(self, open_batch: OpenBatch, lanes: int, room: Room) -> None:
        self.open_batch, self.lanes, self.room, self.rows = open_batch, lanes, room, room.rows
        self._cancellations = 0
        self._lock = threading.RLock()
        self._queue = Queue()
        self._submitted_work = 0
        self._unfinished: set[Job] = set()
        self._lanes: set[threading.Thread] = set()
        self._unfinished_rows = 0
        _schedulers.add(self)

    def submit(self, requests: Sequence[Request], urgent: bool = False) -> list[Result]:
        """Safe from any thread. Cancelling a result frees its slot at the next step.

        `urgent` requests pass the queue, as a second try should: it has had its wait, and holds up later results.
        """
        jobs = [Job(request, self.room.size(request), self._note_cancellation) for request in requests]
        caller = URGENT if urgent else CALLER.get(threading.get_ident())
        with self._lock:
            for job in jobs:
                # A long request starts early by about its duration, so that results come nearly in order and the
                # last one does not run alone.
                self._submitted_work += job.tokens * job.rows
                job.turn = self._submitted_work - min(job.tokens, HEAD_START_TOKENS) * self.rows * self.lanes
                self._queue.add(caller, job)
            self._unfinished.update(jobs)
            self._unfinished_rows += rows_of(jobs)
            wanted = min(self.lanes, max(1, self._unfinished_rows // LANE_ROWS))
            while self._queue and len(self._lanes) < wanted:
                lane = threading.Thread(target=self._lane, name="diji-lane", daemon=True)
                lane.start()
                self._lanes.add(lane)
        return list(jobs)

    def cancel_all(self) -> None:
        """Returns once the lanes have finished the step that they are in."""
        with self._lock:
            jobs, lanes = list(self._unfinished), list(self._lanes)
        for job in jobs:
            job.cancel()
        for lane in lanes:
            lane.join()

    def _note_cancellation(self) -> None:
        with self._lock:
            self._cancellations += 1

    def _lane(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._lanes.remove(threading.current_thread())
                    return
                width = self._queue.first().rows
            self._drive(width)

    def _drive(self, width: int) -> None:
        """Run one batch until it is empty. It takes no beam wider than `width`, so a wider one ends it."""
        batch, joining, cancellations = None, self._take(width, running := Running()), -1
        try:
            while joining or running:
                batch = batch or self.open_batch(self.rows, width)
                if joining:
                    running.add(batch.join([job.request for job in joining]), joining)
                    joining = []
                if cancellations != (cancellations := self._cancellations) and (
                    leaving := [slot for slot, job in running.items() if job.cancelled()]
                ):
                    batch.leave(leaving)
                    self._retire(running.remove(leaving))
                if running and (results := batch.step()):
                    self._retire(jobs := running.remove(results))
                    for job, hypotheses in zip(jobs, results.values(), strict=True):
                        job.settle(hypotheses or DijiError(NO_OUTPUT))
                joining = self._take(width, running)
        except MemoryError as error:
            self._halve(joining, list(running.values()), str(error))
        except BaseException as error:
            self._fail([*joining, *running.values()], error)

    def _halve(self, joining: list[Job], running: list[Job], cause: str) -> None:
        """Start the jobs again in batches of half the size. One that has shown its tokens cannot take them back."""
        jobs = [*joining, *running]
        lost = jobs if len(jobs) == 1 else [job for job in running if job.request.watch]
        self._fail(
            lost, DijiError(f"{cause or 'out of memory'}: use a shorter input, a narrower beam or a smaller model")
        )
        with self._lock:
            self.rows = max(1, min(self.rows, rows_of(jobs)) // 2) if len(jobs) > 1 else self.rows
            for job in set(jobs).difference(lost):
                self._queue.add(URGENT, job)

    def _fail(self, jobs: list[Job], error: BaseException) -> None:
        self._retire(jobs)
        for job in jobs:
            job.settle(error)

    def _take(self, width: int, running: Running) -> list[Job]:
        """This lane's next requests: no more than its share, so that all lanes finish together."""
        if not self._queue:
            return []
        taken: list[Job] = []
        with self._lock:
            room = min(self.rows, math.ceil(self._unfinished_rows / len(self._lanes))) - running.rows
            # Requests that join together share one pass of the encoder, so wait until several fit.
            if running and room < min(self.rows // 8, len(self._queue)):
                return taken
            tokens, size = self.room.joining_tokens, self.room.held - running.size
            while self._queue and room > 0 and tokens > 0 and size > 0 and self._queue.first().rows <= width:
                job = self._queue.pop()
                if job.cancelled():
                    self._retire([job])
                else:
                    taken.append(job)
                    room, tokens, size = room - job.rows, tokens - job.tokens, size - job.size
        return taken

    def _retire(self, jobs: list[Job]) -> None:
        with self._lock:
            self._unfinished.difference_update(jobs)
            self._unfinished_rows -= rows_of(jobs)


_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()


@atexit.register
def _stop_lanes() -> None:
    """Nobody is left to read the results, but a lane must not be inside an engine when Python shuts down."""
    for scheduler in list(_schedulers):
        scheduler.cancel_all()
