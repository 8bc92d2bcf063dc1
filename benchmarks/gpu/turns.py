"""Runs jobs that compile side by side, each in a process of its own, and are timed one at a time.

A job's function is a generator. It yields once when it is warm, and then its results. For those it has the machine to
itself: every other job is suspended, with its compilers.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from pathlib import Path


@dataclass(frozen=True)
class Job:
    row: str
    side: str
    variant: str
    function: str
    """`module.name`, which only the job's process imports."""
    gibibytes: float
    """About the most GPU memory that it takes. It waits until that much is unclaimed."""
    keywords: dict = field(default_factory=dict)
    slow: bool = False
    """It may compile for minutes, so it starts first and has the first call on the cores."""
    turn_seconds: float = 45


def _work(job, options, pipe):
    os.setpgid(0, 0)
    os.nice(0 if job.slow else 5)
    with options.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    if job.side == "peer":  # a suspended job could hold a lock on a shared cache
        cache = Path(tempfile.gettempdir(), "diji-gpu-benchmark", f"{job.row}-{job.variant}".replace(" ", "-"))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    try:
        module, name = job.function.split(".")
        results = getattr(importlib.import_module(module), name)(options, **job.keywords)
        pipe.recv()
        started = time.monotonic()
        next(results)
        ready = {"ready_seconds": round(time.monotonic() - started)}
        pipe.send("ready")
        pipe.recv()
        for result in results:
            pipe.send(result | ready)
        pipe.send("done")
    except Exception as error:
        print(f"{job.row}, {job.side}, {job.variant}:", traceback.format_exc(), flush=True)
        pipe.send({"error": f"{type(error).__name__}: {error}"[:400], "traceback": traceback.format_exc()[-4000:]})


class Worker:
    def __init__(self, job, options):
        context = multiprocessing.get_context("spawn")
        self.job, self.admitted, (self.pipe, theirs) = job, False, context.Pipe()
        self.process = context.Process(target=_work, args=(job, options, theirs))
        self.process.start()
        theirs.close()

    def proceed(self):
        with suppress(OSError):  # `receive` will report its end
            self.pipe.send(None)

    def receive(self, seconds):
        try:
            return self.pipe.recv() if self.pipe.poll(max(0, seconds)) else {"error": "its turn took too long"}
        except EOFError, OSError:
            self.process.join(5)
            return {"error": f"its process ended with status {self.process.exitcode}"}

    def signal(self, number):
        try:
            os.killpg(self.process.pid, number)
        except ProcessLookupError:  # it has no group yet, or has ended
            if self.process.is_alive():
                os.kill(self.process.pid, number)

    def end(self):
        self.signal(signal.SIGKILL)
        self.process.join(10)


class Turns:
    """The processes start their imports at once, and touch the GPU only in `results`."""

    def __init__(self, jobs, options):
        self.options = options
        jobs = sorted(jobs, key=lambda job: (not job.slow, job.side == "peer", job.variant == "eager"))
        self.workers = [Worker(job, options) for job in jobs]

    def close(self):
        for worker in self.workers:
            worker.end()

    def results(self, deadline):
        """Pairs of a job and a result or an error. Jobs that are not warm by the deadline are given up."""
        while self.workers:
            self._admit()
            ready = wait([worker.pipe for worker in self.workers], max(0, deadline - time.monotonic()))
            if not ready:
                break
            worker = next(worker for worker in self.workers if worker.pipe in ready)
            message = worker.receive(0)
            for result in self._turn(worker) if message == "ready" else [message]:
                yield worker.job, result
                if "out of memory" in result.get("error", "") and worker.job.gibibytes < self.options.memory / 2:
                    self.workers.append(Worker(replace(worker.job, gibibytes=self.options.memory / 2), self.options))
            worker.end()
            self.workers.remove(worker)
        for worker in self.workers:
            yield worker.job, {"error": f"still {'warming up' if worker.admitted else 'waiting'} at the deadline"}

    def _admit(self):
        for worker in self.workers:
            claimed = sum(other.job.gibibytes for other in self.workers if other.admitted)
            if not worker.admitted and (not claimed or claimed + worker.job.gibibytes <= self.options.memory):
                worker.admitted = True
                worker.proceed()

    def _turn(self, worker):
        others = [other for other in self.workers if other is not worker]
        for other in others:
            other.signal(signal.SIGSTOP)
        time.sleep(0.2)  # for the kernels that they have queued
        worker.proceed()
        end = time.monotonic() + worker.job.turn_seconds
        while (message := worker.receive(end - time.monotonic())) != "done":
            yield message
            if "error" in message:
                break
        for other in others:
            other.signal(signal.SIGCONT)
