"""Work is done as soon as it is queued, but each stream keeps track of what would be sure to have ended before it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass


class FaultError(BaseException):
    """What a GPU would refuse, or get wrong. No handler in the code under test takes it for an error of its own."""


class Stream:
    def __init__(self, _device=None):
        self.follows = {self: 0}
        """How many of each stream's pieces of work end before this one's next."""
        self.graph = None

    def queue(self):
        self.follow(HOST.follows)
        self.follows[self] += 1

    def follow(self, counts):
        for stream, count in list(counts.items()):
            self.follows[stream] = max(self.follows.get(stream, 0), count)

    def is_after(self, stream, count):
        return self.follows.get(stream, 0) >= count

    def wait_stream(self, other):
        if self.graph and not other.graph:
            raise FaultError("a capture waits for work outside it")
        if other.graph and not self.graph:
            other.graph.include(self)
        self.follow(other.follows)

    def record_event(self):
        return Event(dict(self.follows))

    def synchronize(self):
        if self.graph:
            raise FaultError("the host waits for the device during a capture")
        HOST.follow(self.follows)


@dataclass
class Event:
    counts: dict

    def synchronize(self):
        HOST.follow(self.counts)


HOST, DEFAULT = Stream(), Stream()
_thread = threading.local()


def current(_device=None):
    return getattr(_thread, "stream", DEFAULT)


@contextmanager
def using(stream):
    usual, _thread.stream = current(), stream
    try:
        yield
    finally:
        _thread.stream = usual
