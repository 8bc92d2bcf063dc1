"""The CUDA engine's two running batches, and their sizes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from diji.engines.cuda.resident import ResidentBatch, can_reside
from diji.engines.graph import width_of
from diji.search.batch import Batch, OpenBatch, batches_of
from diji.search.jobs import Result
from diji.search.scheduler import Room, Scheduler
from diji.search.settings import Request

if TYPE_CHECKING:
    from diji.engines.cuda.engine import CudaEngine

MOST_ROWS, MOST_HOST_ROWS = 8192, 256
"""Beams. More make no product faster, and on the host each one costs time in Python."""
JOINING_TOKENS = 32768
CACHE_SHARE, LOGIT_SHARE = 0.2, 0.04
"""Of the free memory. A cache needs about three times its share while it grows, and each graph has its own logits."""
KEPT_WIDTHS = 2
"""Empty batches that keep their memory and their graphs for the next requests."""


class CudaScheduler(Scheduler):
    """Requests that sample, are guided, or have rules that look at their history go to a batch of their own."""

    def __init__(self, engine: CudaEngine) -> None:
        free, itemsize = engine.free_bytes(), engine.program.dtype.itemsize
        own, source = (itemsize * width_of(nodes) for nodes in (engine.cached, engine.remembered))

        def size(request: Request) -> int:
            return source * len(request.source) + own * (len(request.prompt) + request.limit) * request.settings.beam

        def room(share: float, most: int) -> Room:
            rows = int(share * LOGIT_SHARE * free) // (4 * engine.logits.width)
            return Room(max(1, min(rows, most)), JOINING_TOKENS, int(share * CACHE_SHARE * free), size)

        super().__init__(partial(_kept, {}, partial(ResidentBatch, engine)), 1, room(1, MOST_ROWS))
        self._on_host = Scheduler(partial(_kept, {}, batches_of(engine.decoder)), 1, room(0.25, MOST_HOST_ROWS))

    def submit(self, requests: Sequence[Request], urgent: bool = False) -> list[Result]:
        resides = list(map(can_reside, requests))
        results = [
            iter(submit([one for one, kind in zip(requests, resides, strict=True) if kind == wanted], urgent))
            for wanted, submit in enumerate((self._on_host.submit, super().submit))
        ]
        return [next(results[kind]) for kind in resides]


def _kept(batches: dict[int, Batch], new: OpenBatch, rows: int, width: int) -> Batch:
    """A batch that failed still has its requests, and then all start afresh. One lane uses them at a time."""
    if any(batch.requests for batch in batches.values()):
        batches.clear()
    batches[width] = batches.pop(width) if width in batches else new(rows, width)
    if len(batches) > KEPT_WIDTHS:
        del batches[next(iter(batches))]
    return batches[width]
