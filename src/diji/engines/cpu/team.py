"""Helper threads, for the times when one batch has the processor to itself."""

import threading
import time
from collections.abc import Callable

from diji.engines.cpu.kernels.interpreter import ASSIST, MAILBOX_BYTES, REPLAY
from diji.engines.cpu.memory import address, allocate

MAX_SIZE = 8
"""Every instruction ends by waiting for all parts, which outweighs the gain from further threads."""
WINDOW, FAIR_SHARE, REST = 0.03, 0.75, 0.5
"""If a member runs for less than FAIR_SHARE of WINDOW seconds, it shares its core with something else. The others
would wait for it at every instruction, so the leader then works alone for REST seconds."""


class Team:
    def __init__(self, enter: Callable[[int, int, int], int], threads: int) -> None:
        self.enter, self.size = enter, min(threads, MAX_SIZE)
        self._memory = allocate(self.size * MAILBOX_BYTES)
        self._memory[:] = 0
        self._mailboxes = address(self._memory)
        self._lead = threading.Lock()
        self._helpers: dict[int, threading.Thread] = {}
        self._clocks = [[0.0, 0.0] for _ in range(self.size)]  # for each member: time passed, time on a core
        self._resting_until = 0.0

    def join(self) -> bool:
        """Try to become the leader. After true, call `replay` once."""
        return self.size > 1 and time.monotonic() > self._resting_until and self._lead.acquire(blocking=False)

    def replay(self, frame: int) -> None:
        try:
            for part in range(1, self.size):
                if part not in self._helpers or not self._helpers[part].is_alive():
                    self._helpers[part] = threading.Thread(
                        target=self._assist, args=(part,), name="diji-helper", daemon=False
                    )
                    self._helpers[part].start()
            self._timed(0, REPLAY, frame, self._mailboxes)
        finally:
            self._lead.release()

    def _assist(self, part: int) -> None:
        while self._timed(part, ASSIST, self._mailboxes, part):
            pass

    def _timed(self, member: int, task: int, first: int, second: int) -> int:
        started, worked = time.perf_counter(), time.thread_time()
        result = self.enter(task, first, second)
        clock = self._clocks[member]
        clock[0] += time.perf_counter() - started
        clock[1] += time.thread_time() - worked
        if clock[0] > WINDOW:
            if clock[1] < FAIR_SHARE * clock[0]:
                self._resting_until = time.monotonic() + REST
            clock[:] = 0.0, 0.0
        return result
