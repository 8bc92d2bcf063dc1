"""The CPU engine's pool of slots."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from diji.engines.base import Sequences
from diji.engines.cpu.kernels import tree
from diji.engines.cpu.kernels.instructions import Run, Selection
from diji.engines.cpu.kernels.interpreter import GROW
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.memory import address
from diji.engines.cpu.pages import PageList
from diji.engines.cpu.runner import Rows, Stage
from diji.search.decoder import Candidates, Ints, Step
from diji.search.settings import MAX_BEAM

if TYPE_CHECKING:
    from diji.engines.cpu.engine import CpuEngine


class CpuDecoder:
    def __init__(self, engine: "CpuEngine", stage: Stage, slots: int, width: int) -> None:
        if not 0 < width <= MAX_BEAM:
            raise ValueError(f"a pool holds from 1 to {MAX_BEAM} beams a slot, not {width}")
        self.engine, self.runner, self.stage, self.width = engine, engine.runner, stage, width
        self.own: dict[int, PageList] = {}
        self.memory: dict[int, PageList] = {}
        self.table = np.zeros((slots, len(tree.Slot._fields)), np.int64)
        self.capacity = np.zeros(slots, np.int64)
        self.parents = np.zeros((slots, width), np.int64)

        # What a step reads and writes stays at one address.
        self.slots, self.live = np.zeros((2, slots), np.int64)
        self.tokens = np.zeros((slots, width), np.int64)
        self._rows = np.zeros((4, slots * width), np.int64)
        self._runs, self._scratch = np.zeros((slots, len(Run._fields)), np.int64), np.zeros(width * LANES, np.int32)
        inputs = map(address, (self.slots, self.live, self.tokens, self._scratch, self._runs, *self._rows))
        self.addresses = tree.Growth(address(self.table), address(self.parents), width, 0, *inputs)
        self._growth = np.array(self.addresses, np.int64)
        self._growth_address = address(self._growth)

    def admit(self, slots: Sequence[int], sources: Sequences, prefixes: Sequences) -> None:
        if len({slot for slot in slots if 0 <= slot < len(self.table)} - self.own.keys()) != len(slots):
            raise ValueError("only free slots can admit a request")
        self.runner.batches.add(self)
        own = [PageList(self.stage.pages, len(prefix) + self.width) for prefix in prefixes]
        memory = self.engine.remember(sources)
        places = self.engine.places(memory, sources) or [(0, 0)] * len(slots)
        if reading := [i for i, prefix in enumerate(prefixes) if len(prefix)]:
            picked = [prefixes[i] for i in reading], [own[i] for i in reading], [places[i] for i in reading]
            self.runner.replay(self.stage, self.runner.sequences(self.stage, *picked), tail=False)
        self.memory.update(zip(slots, memory, strict=False))
        for slot, pages, place, prefix in zip(slots, own, places, prefixes, strict=True):
            self.own[slot], self.capacity[slot], self.parents[slot] = pages, pages.capacity, 0
            self.table[slot] = tree.Slot(pages.address, *place, len(prefix), len(prefix), branched=False, beams=1)

    def step(self, step: Step) -> Candidates:
        count, width, at = len(step.slots), self.width, self.addresses
        self.slots[:count], self.live[:count], self.tokens[:count] = step.slots, step.live, step.tokens
        slots, live = self.slots[:count], self.live[:count]
        state = self.table[slots]
        self._check(slots, live, state)
        needed = state[:, tree.ENTRIES] + live
        for index in np.flatnonzero(needed > self.capacity[slots]).tolist():
            pages = self.own[slot := int(slots[index])]
            pages.reserve(int(needed[index]))
            self.table[slot, tree.PAGES], self.capacity[slot] = pages.address, pages.capacity
        self._growth[tree.Growth._fields.index("count")] = count
        row_count = self.runner.enter(GROW, self._growth_address, 0)

        shape, named = (count, width), None
        longest_source = int(state[:, tree.MEMORY_ENTRIES].max())
        found = Candidates(
            np.zeros((*shape, step.best), np.int64), np.full((*shape, step.best), -np.inf, "f"), np.zeros(shape, "f")
        )
        if step.named is not None:
            named = np.ascontiguousarray(step.named, np.int64).reshape(*shape, -1)
            found.named_logits = np.full(named.shape, -np.inf, "f")
        if step.want_logits:
            found.all_logits = np.full((*shape, self.runner.plan.vocabulary), -np.inf, "f")
        if step.want_attention and self.memory:
            memory = self.stage.program.memory
            found.attention = np.zeros((*shape, memory.layers, memory.heads, longest_source), "f")
        selection = Selection(
            at.row_places,
            step.best,
            address(found.tokens),
            address(found.logits),
            address(found.rest),
            address(named),
            0 if named is None else named.shape[-1],
            address(found.named_logits),
            address(found.all_logits),
        )
        longest = max(int(needed.max()), longest_source)
        rows = Rows(row_count, at.row_tokens, at.row_positions, at.row_entries, at.runs, count, longest)
        self.runner.replay(self.stage, rows, selection=selection, attention_weights=found.attention)
        return found

    def keep(self, slots: Ints, parents: Ints) -> None:
        # Beams that are not in use may name any parent.
        self.parents[slots] = np.minimum(np.maximum(parents, 0), self.table[slots, tree.BEAMS, None] - 1)

    def release(self, slots: Sequence[int]) -> None:
        for slot in slots:
            del self.own[slot]
            self.memory.pop(slot, None)
        if not self.own:
            self.runner.batches.discard(self)

    def _check(self, slots: Ints, live: Ints, state: Ints) -> None:
        beams = live.tolist()
        if len(self.own.keys() & slots.tolist()) != len(slots) or min(beams) < 1 or max(beams) > self.width:
            raise ValueError("a step names admitted slots, once each, with at least one live beam")
        self.stage.check(self.tokens[: len(slots)])
        self.runner.check_length(int(state[:, tree.LENGTH].max()) + 1)
