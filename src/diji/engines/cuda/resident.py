"""A batch whose search runs on the device: a graph holds the model's step, the selection and the beams' bookkeeping.

The host keeps a burst of steps queued, and reads the report on the burst before it. So the device never waits, and a
request that is done idles for a few steps until the host hears of it.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from diji.engines.cuda.decoder import CudaDecoder
from diji.engines.cuda.graphs import Branch, Download, Inputs, bucket, working
from diji.engines.cuda.kernels.selection import RULES, rules_of, select
from diji.engines.cuda.packing import filled
from diji.engines.cuda.pool import SLOT
from diji.search.batch import Batch, earlier_state
from diji.search.beams import LIMIT, PROMPT, WRITTEN, Beams
from diji.search.decoder import Ints
from diji.search.settings import Hypothesis, Request

if TYPE_CHECKING:
    from diji.engines.cuda.engine import CudaEngine

BURST = 2
"""Steps between two reports, unless a request is watching its tokens."""

_rules_of = lru_cache(256)(rules_of)


def can_reside(request: Request) -> bool:
    return request.guidance is None and _rules_of(request.settings) is not None


class _Plan(NamedTuple):
    """What a graph depends on besides its inputs."""

    steps: int
    end_count: int
    n_best: int


class _Report(NamedTuple):
    slots: Ints
    joined: Ints
    download: Download


class ResidentBatch(Batch):
    """`beams` is the host's copy. It starts each request, and catches up when one is done or being watched."""

    def __init__(self, engine: CudaEngine, slots: int, width: int) -> None:
        super().__init__(decoder := CudaDecoder(engine, slots, width), slots, width)
        self.pool, self.device = decoder.pool, engine.device
        with working(self.device):
            self._beams = Beams(bucket(slots) + 1, width, torch, self.device)  # a step has up to a bucket of rows
        self._rules = np.full((slots + 1, RULES.value), -1)
        self._needs = np.zeros((slots, 2), np.int64)  # as in a plan
        self._joined, self._joins = np.zeros(slots, np.int64), 0  # 0 for a free slot
        self._arrays: dict[str, Ints] | None = None
        self._report: _Report | None = None

    def admit(self, slots: list[int], requests: Sequence[Request]) -> None:
        lengths = [len(request.prompt) + request.limit for request in requests]
        engine = self.pool.engine
        engine.check(self.beams.newest[slots], np.array(lengths) - 1, engine.side)
        self._joins += 1
        self._joined[slots], self._arrays = self._joins, None
        self._rules[slots] = [_rules_of(request.settings) for request in requests]
        self._needs[slots] = [(len(request.settings.end_tokens), request.settings.n_best) for request in requests]
        sources, prefixes = [one.source for one in requests], [one.prompt[:-1] for one in requests]
        with working(self.device):
            self.pool.admit(slots, sources, prefixes, list(map(earlier_state, requests)), lengths)
            if (capacity := bucket(max(*lengths, 127) + 1)) > self._beams.history.shape[2]:
                self.pool.graphs.clear()
                self._beams.reserve(capacity)
                self.beams.reserve(capacity)
            started = {name: getattr(self.beams, name)[slots] for name in Beams.STARTED}
            inputs = self.pool.upload(slots=np.array(slots), **started)
            for name in started:  # no rule here looks at the history, so the prompt in it is not needed
                getattr(self._beams, name)[inputs["slots"]] = inputs[name]

    def leave(self, slots: Sequence[int]) -> None:
        super().leave(slots)
        self._joined[list(slots)], self._arrays = 0, None

    def step(self) -> dict[int, list[Hypothesis]]:
        """Queue a burst, and give the results of the one before."""
        if self._arrays is None:
            self._slots = self._joined.nonzero()[0]
            places, needs = self.pool.places_of(self._slots), self._needs[self._slots].max(axis=0).tolist()
            self._arrays = {"places": places, "rules": self._rules[filled(self._slots, len(places), self.pool.spare)]}
            self._plan = _Plan(1 if self._watched else BURST, *needs)
        with working(self.device):
            download = Download(*self.pool.graphs.run(self._plan, partial(self._burst, self._plan), self._arrays))
        report, self._report = self._report, _Report(self._slots, self._joined[self._slots], download)
        if not report or not (current := self._joined[report.slots] == report.joined).any():
            return {}
        facts, tokens = (part[: len(current)] for part in report.download.read())
        done = current & (facts[:, 0] > 0)
        watchers = self._watched.keys() & report.slots[current].tolist() if self._watched else ()
        watched = {slot: self._watched[slot] for slot in watchers}
        wanted = done | np.isin(report.slots, list(watched)) if watched else done
        if not wanted.any():
            return {}
        self._catch_up(report.slots[wanted], facts[wanted], tokens[wanted])
        results = {slot: self.beams.hypotheses(slot, self.requests[slot]) for slot in report.slots[done].tolist()}
        return self.finish(results, watched)

    def _burst(self, plan: _Plan, inputs: Inputs) -> tuple[Tensor, Tensor]:
        beams, places, width = self._beams, inputs["places"], self.width
        slots = places[:, SLOT]
        best = 1 if width == 1 else width + plan.end_count
        with closing(Branch(self.device)) as branch:
            for _ in range(plan.steps):
                own = beams.table[slots]
                positions = (own[:, PROMPT] + own[:, WRITTEN] - 1).clamp(0, self.pool.engine.max_length - 1)
                logits, _ = self.pool.read(places, beams.newest[slots], positions[:, None])
                found = select(logits, inputs["rules"], own[:, WRITTEN : LIMIT + 1], best)
                del logits
                branch.join()
                choice = beams.choose(slots, *found, plan.end_count)
                done = branch.start(partial(beams.settle, choice))
                self.pool.keep(slots, choice.going.parents)
        kept = slice(plan.n_best)
        facts = done[:, None], beams.written[slots, None], beams.scores[slots, :1], beams.newest[slots, :1]
        ended = beams.ended_scores[slots, kept], beams.ended_length[slots, kept]
        tokens = torch.where(done[:, None, None], beams.ended_history[slots, kept], beams.history[slots, kept])
        return torch.cat([fact.double() for fact in (*facts, *ended)], dim=1), tokens

    def _catch_up(self, slots: Ints, facts: Any, tokens: Any) -> None:
        beams, (_, n_best, length) = self.beams, tokens.shape
        _, beams.written[slots], beams.scores[slots, 0], beams.newest[slots, 0] = facts[:, :4].T
        beams.ended_scores[slots, :n_best], beams.ended_length[slots, :n_best] = np.hsplit(facts[:, 4:], 2)
        beams.history[slots, :n_best, :length] = beams.ended_history[slots, :n_best, :length] = tokens
