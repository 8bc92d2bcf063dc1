"""The CPU engine's pool of slots."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from diji.engines.base import Sequences
from diji.engines.cpu.kernels import tree
from diji.engines.cpu.kernels.instructions import PAGE, Run, Selection
from diji.engines.cpu.kernels.interpreter import GROW
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.memory import address
from diji.engines.cpu.pages import PageList
from diji.engines.cpu.runner import Rows, Stage
from diji.search.decoder import Candidates, Earlier, Ints, Step
from diji.search.settings import MAX_BEAM

if TYPE_CHECKING:
    from diji.engines.cpu.engine import CpuEngine

PREFIX_TOKENS = 256
"""Of a prompt, read at a time, so that their activations stay in the processor's cache."""
LIKELY_TOKENS = 64
"""A slot starts with room for an output as long as its source, up to this, so that few steps stop to add pages."""


class CpuDecoder:
    def __init__(self, engine: CpuEngine, stage: Stage, slots: int, width: int) -> None:
        if not 0 < width <= MAX_BEAM:
            raise ValueError(f"a pool holds from 1 to {MAX_BEAM} beams a slot, not {width}")
        self.engine, self.runner, self.stage, self.width = engine, engine.runner, stage, width
        self.own: dict[int, PageList] = {}
        self.memory: dict[int, PageList] = {}
        self.table = np.zeros((slots, len(tree.Slot._fields)), np.int64)
        self.parents = np.zeros((slots, width), np.int64)
        self.longest = 0

        # What a step reads and writes stays at one address: looking one up costs as much as a small kernel.
        self.slots, self.live = np.zeros((2, slots), np.int64)
        self.tokens = np.zeros((slots, width), np.int64)
        self._rows = np.zeros((4, slots * width), np.int64)
        self._runs, self._scratch = np.zeros((slots, len(Run._fields)), np.int64), np.zeros(width * LANES, np.int32)
        arrays: tuple[NDArray[Any], ...] = (
            self.table,
            self.parents,
            self.slots,
            self.live,
            self.tokens,
            self._scratch,
            self._runs,
            *self._rows,
        )
        limits = (slots, width, stage.program.vocabulary, self.runner.plan.max_length)
        self.addresses = tree.Growth(0, *limits, *map(address, arrays))
        self._growth = np.array(self.addresses, np.int64)
        self._growth_address = address(self._growth)
        self._prepare_results(best=1)

    def admit(
        self, slots: Sequence[int], sources: Sequences, prefixes: Sequences, earlier: Sequence[Earlier | None] = ()
    ) -> None:
        if len({slot for slot in slots if 0 <= slot < len(self.table)} - self.own.keys()) != len(slots):
            raise ValueError("only free slots can admit a request")
        self.runner.batches.add(self)
        starts = [before or Earlier(PageList(self.stage.pages, 0), 0) for _, before in zip_longest(slots, earlier)]
        own = [start.state for start in starts]
        for start, prefix in zip(starts, prefixes, strict=True):
            if start.state.pool is not self.stage.pages or not 0 <= start.length <= min(
                len(prefix), start.state.capacity
            ):
                raise ValueError("a slot can take over only this engine's state, for a part of its prefix")
        memory = self.engine.remember(sources)
        places = self.engine.places(memory, sources) or [(0, 0)] * len(slots)
        read = [start.length for start in starts]
        while reading := [i for i, prefix in enumerate(prefixes) if read[i] < len(prefix)]:
            parts = [prefixes[i][read[i] : read[i] + PREFIX_TOKENS] for i in reading]
            picked = [own[i] for i in reading], [places[i] for i in reading], [read[i] for i in reading]
            self.runner.replay(self.stage, self.runner.sequences(self.stage, parts, *picked), tail=False)
            read = [count + PREFIX_TOKENS for count in read]
        self.memory.update(zip(slots, memory, strict=False))
        for slot, pages, place, prefix in zip(slots, own, places, prefixes, strict=True):
            pages.reserve(len(prefix) + self.width + min(place[1], LIKELY_TOKENS) + PAGE)
            self.own[slot] = pages
            self.table[slot] = tree.Slot(pages.address, *place, len(prefix), len(prefix), False, 1, pages.capacity)
            self.longest = max(self.longest, pages.capacity, place[1])

    def step(self, step: Step) -> Candidates:
        count, at = len(step.slots), self.addresses
        self.slots[:count], self.live[:count], self.tokens[:count] = step.slots, step.live, step.tokens
        self._growth[0] = count
        if not (row_count := self.runner.enter(GROW, self._growth_address, 0)):
            self._make_room(self.slots[:count], self.live[:count])
            if not (row_count := self.runner.enter(GROW, self._growth_address, 0)):
                raise ValueError(
                    "a step needs admitted slots in ascending order, each with live beams and known tokens"
                )

        if step.best != self._selection.best:
            self._prepare_results(step.best)
        results, selection = self._results, self._selection
        found = Candidates(results.tokens[:count], results.logits[:count], results.rest[:count])
        found.logits.fill(-np.inf)
        found.rest.fill(0)
        if step.named is not None:
            named = np.ascontiguousarray(step.named, np.int64).reshape(count, self.width, -1)
            found.named_logits = np.full(named.shape, -np.inf, np.float32)
            selection = selection._replace(
                named=address(named), named_count=named.shape[-1], named_logits=address(found.named_logits)
            )
        if step.want_logits:
            found.all_logits = np.full((count, self.width, self.runner.plan.vocabulary), -np.inf, np.float32)
            selection = selection._replace(all_logits=address(found.all_logits))
        places, source = None, 0
        if step.want_attention and self.memory:
            memory, source = self.stage.program.memory, self.table[self.slots[:count], tree.MEMORY_ENTRIES].max()
            found.attention = weights = np.zeros((count, self.width, memory.layers, memory.heads, source), np.float32)
            every = address(weights) + weights.strides[1] * np.arange(count * self.width).reshape(count, -1)
            places, chosen = np.zeros_like(every), slice(None) if step.attention_rows is None else step.attention_rows
            places[chosen] = every[chosen]
        rows = Rows(row_count, at.row_tokens, at.row_positions, at.row_entries, at.runs, count, self.longest)
        self.runner.replay(self.stage, rows, selection=selection, attention_places=places, attention_width=int(source))
        return found

    def keep(self, slots: Ints, parents: Ints) -> None:
        self.parents[slots] = parents

    def state(self, slot: int) -> PageList:
        return self.own[slot]

    def release(self, slots: Sequence[int]) -> None:
        for slot in slots:
            del self.own[slot]
            self.memory.pop(slot, None)
            self.table[slot] = 0
        if not self.own:
            self.runner.batches.discard(self)

    def _make_room(self, slots: Ints, live: Ints) -> None:
        state = self.table[slots]
        self.runner.check_length(int(state[:, tree.LENGTH].max(initial=0)) + 1)
        needed = state[:, tree.ENTRIES] + np.minimum(live, self.width)
        for index in (needed > state[:, tree.CAPACITY]).nonzero()[0].tolist():
            if pages := self.own.get(slot := int(slots[index])):
                pages.reserve(int(needed[index]))
                self.table[slot, tree.PAGES], self.table[slot, tree.CAPACITY] = pages.address, pages.capacity
                self.longest = max(self.longest, pages.capacity)

    def _prepare_results(self, best: int) -> None:
        if best < 1:
            raise ValueError("a step returns at least one candidate")
        shape = (*self.tokens.shape, best)
        found = Candidates(np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape[:2], np.float32))
        outputs = address(found.tokens), address(found.logits), address(found.rest)
        self._results, self._selection = found, Selection(self.addresses.row_places, best, *outputs)
