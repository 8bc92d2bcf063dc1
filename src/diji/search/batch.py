"""A running batch: requests join it, advance together one token at a time, and leave when they are done."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from diji.search.beams import Beams
from diji.search.decoder import Decoder, Earlier, Floats, Ints, Step
from diji.search.guide import Guide
from diji.search.rules import Group, Rules
from diji.search.sampling import draw
from diji.search.settings import Hypothesis, Request, shared_length


class Batch:
    def __init__(self, decoder: Decoder, slots: int, width: int) -> None:
        self.decoder, self.width = decoder, width
        self.beams = Beams(slots, width)
        self.requests: dict[int, Request] = {}
        self._free = list(range(slots))
        self._random: dict[int, np.random.Generator] = {}
        self._guides: dict[int, Guide] = {}
        self._coverage: dict[int, Floats] = {}
        """`(width, source)`: the attention that each beam has paid so far."""
        self._kinds = np.zeros(slots, np.int64)
        """The identity of each slot's settings; 0 for a free slot."""
        self._watched: dict[int, Request] = {}
        self._groups: list[Group] = []

    def join(self, requests: Sequence[Request]) -> list[int]:
        """Returns the slot of each request."""
        slots = [heapq.heappop(self._free) for _ in requests]
        self.requests.update(zip(slots, requests, strict=True))
        self._kinds[slots], self._groups = [id(request.settings) for request in requests], []
        self._watched |= {slot: request for slot, request in zip(slots, requests, strict=True) if request.watch}
        self.beams.start(slots, requests)
        self.admit(slots, requests)
        return slots

    def admit(self, slots: list[int], requests: Sequence[Request]) -> None:
        for slot, request in zip(slots, requests, strict=True):
            if request.settings.temperature:
                self._random[slot] = np.random.default_rng(request.settings.seed)
            if request.settings.coverage_penalty and request.source:
                self._coverage[slot] = np.zeros((self.width, len(request.source)), np.float32)
            if request.guidance:
                self._guides[slot] = guide = Guide(request.guidance, request.prompt[-1], request.settings.beam + 1)
                self.beams.scores[slot, 0] -= guide.debt
        self.decoder.admit(
            slots, [r.source for r in requests], [r.prompt[:-1] for r in requests], list(map(earlier_state, requests))
        )

    def leave(self, slots: Sequence[int]) -> None:
        self.decoder.release(slots)
        for slot in slots:
            del self.requests[slot]
            for special in (self._random, self._guides, self._coverage, self._watched):
                special.pop(slot, None)
            heapq.heappush(self._free, slot)
        self._kinds[list(slots)], self._groups = 0, []

    def step(self) -> dict[int, list[Hypothesis]]:
        """Add a token to every request. Returns the results of those that are done, by slot; they have left."""
        if not self._groups:
            self._regroup()
        beams, slots = self.beams, self._slots
        guides = {int(np.searchsorted(slots, slot)): guide for slot, guide in self._guides.items()}
        rules = Rules(beams, self._groups, len(slots), {row: guide.wanted(self.width) for row, guide in guides.items()})
        live, best = (beams.scores[slots] > -np.inf).sum(axis=1), self.width + self._end_count
        step = Step(slots, beams.newest[slots], live, best, rules.named, bool(self._random))
        if guides or self._coverage:
            step.want_attention, step.attention_rows = True, slots.searchsorted([*self._guides, *self._coverage])
        found = self.decoder.step(step)
        tokens, log_probs = rules.apply(found)
        if found.all_logits is not None:
            self._sample(tokens, log_probs, found.logits, found.all_logits, rules.named)
        for row, guide in guides.items():
            guide.steer(None if found.attention is None else found.attention[row], tokens[row], log_probs[row])
        rules.force(tokens, log_probs)
        choice = beams.choose(slots, tokens, log_probs, self._end_count)
        parents, done = choice.going.parents, beams.settle(choice, self._covered(found.attention))
        self.decoder.keep(slots, parents)
        for slot, coverage in self._coverage.items():
            coverage[:] = coverage[parents[slots.searchsorted(slot)]]
        results = {slot: beams.hypotheses(slot, self.requests[slot]) for slot in slots[done].tolist()}
        for row, guide in guides.items():
            if (slot := int(slots[row])) in results:
                results[slot] = [replace(one, alignment=guide.alignment(one.tokens)) for one in results[slot]]
            else:
                going = beams.scores[slot] > -np.inf
                guide.keep(parents[row, going].tolist(), beams.newest[slot, going].tolist())
        return self.finish(results, self._watched)

    def finish(
        self, results: dict[int, list[Hypothesis]], watched: Mapping[int, Request]
    ) -> dict[int, list[Hypothesis]]:
        """Show the watchers their new tokens, and let those that are done or stopped leave."""
        for slot, request in watched.items():
            if request.watch and (token := self._newest(slot, results)) is not None and request.watch(token):
                stopped = results.get(slot) or [self.beams.so_far(slot)]
                results[slot] = [replace(one, truncated=False) for one in stopped]
        for slot, hypotheses in results.items():
            if (request := self.requests[slot]).cache is not None and request.settings.beam == 1 and hypotheses:
                request.cache.tokens = [*request.prompt, *hypotheses[0].tokens[:-1]]
                request.cache.state = self.decoder.state(slot)
        if results:
            self.leave(list(results))
        return results

    def _covered(self, attention: Floats | None) -> Floats | None:
        """Add this step's attention, and give each beam's coverage penalty."""
        if not self._coverage or attention is None:
            return None
        penalties, paid = np.zeros(attention.shape[:2], np.float32), attention[:, :, -1].mean(axis=2)
        for slot, coverage in self._coverage.items():
            coverage += paid[row := self._slots.searchsorted(slot), :, : coverage.shape[1]]
            penalties[row] = self.requests[slot].settings.coverage_penalty * np.log(coverage.clip(1e-10, 1)).sum(axis=1)
        return penalties

    def _newest(self, slot: int, results: dict[int, list[Hypothesis]]) -> int | None:
        return (
            next((one.tokens[-1] for one in results[slot]), None)
            if slot in results
            else int(self.beams.newest[slot, 0])
        )

    def _regroup(self) -> None:
        self._slots = self._kinds.nonzero()[0]
        kinds = self._kinds[self._slots]
        for kind in dict.fromkeys(kinds.tolist()):
            slots = self._slots[rows := (kinds == kind).nonzero()[0]]
            self._groups.append(Group(self.requests[int(slots[0])].settings, rows, slots))
        self._end_count = max(len(group.settings.end_tokens) for group in self._groups)

    def _sample(self, tokens: Ints, log_probs: Floats, logits: Floats, all_logits: Floats, named: Ints | None) -> None:
        """Leave each request that samples with one candidate, the token that it draws."""
        for slot, random in self._random.items():
            row = int(np.searchsorted(self._slots, slot))
            every = all_logits[row, 0] + (log_probs[row, 0, 0] - logits[row, 0, 0])
            if named is not None:
                real = named[row, 0] < len(every)
                every[named[row, 0, real]] = log_probs[row, 0, logits.shape[-1] :][real]
            token = draw(every, self.requests[slot].settings, random)
            log_probs[row] = -np.inf
            tokens[row, 0, 0], log_probs[row, 0, 0] = token, every[token]


OpenBatch = Callable[[int, int], Batch]
"""An empty one, from its slots and its width."""


def batches_of(open_decoder: Callable[[int, int], Decoder]) -> OpenBatch:
    return lambda slots, width: Batch(open_decoder(slots, width), slots, width)


def earlier_state(request: Request) -> Earlier | None:
    """Empties the request's cache, since the state is about to change."""
    if (cache := request.cache) is None or cache.state is None:
        return None
    earlier = Earlier(cache.state, shared_length(cache.tokens, request.prompt[:-1]))
    cache.tokens, cache.state = (), None
    return earlier
