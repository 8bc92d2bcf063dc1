"""What a pool of slots keeps on the device: its requests' keys and values, and where each request's are."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from diji.engines.base import Sequences
from diji.engines.cuda import packing
from diji.engines.cuda.arena import Arena, lengthened
from diji.engines.cuda.execution import Pass
from diji.engines.cuda.graphs import Graphs, Inputs, Upload, bucket
from diji.engines.cuda.kernels.attention import BLOCK, attend
from diji.engines.cuda.kernels.cache import attend_cached
from diji.engines.cuda.operations import Operation
from diji.engines.cuda.thin import Thin, thinned
from diji.engines.graph import Attention, Node, width_of
from diji.search.decoder import Earlier, Ints

if TYPE_CHECKING:
    from diji.engines.cuda.engine import CudaEngine

SLOT, ORIGIN, PREFIX, MEMORY, MEMORY_END = range(5)
"""A slot's places: three for the cache kernel, and then the span of its source."""


class Pool:
    """One more slot than asked for, the spare, fills a step up to its bucket. Call all this while `working`."""

    def __init__(self, engine: CudaEngine, slots: int, width: int) -> None:
        self.engine, self.width, self.spare = engine, width, slots
        self.graphs = Graphs(device := engine.device)
        empty = torch.empty(0, dtype=engine.program.dtype, device=device)
        self.cache = Arena(empty.view(0, width, width_of(engine.cached)), self.graphs.clear)
        self.memory = Arena(empty.view(0, width_of(engine.remembered)), self.graphs.clear)
        self.ancestry = torch.zeros(slots + 1, width, 1, dtype=torch.uint8, device=device)
        self.places = np.zeros((slots + 1, 6), np.int64)
        self.places[:, SLOT] = np.arange(slots + 1)

    def admit(
        self,
        slots: Sequence[int],
        sources: Sequences,
        prefixes: Sequences,
        earlier: Sequence[Earlier | None],
        lengths: Sequence[int],
    ) -> None:
        """Each slot gets room for its length of tokens."""
        places, at = self.places, list(slots)
        places[at, ORIGIN], places[at, PREFIX] = list(map(self.cache.take, lengths)), list(map(len, prefixes))
        self._grow(max(lengths))
        if self.engine.remembered:
            self._encode(at, *self.engine.flattened(sources, side=0))
        unread = {}
        for slot, prefix, before in zip_longest(slots, prefixes, earlier):
            state, known = before or (None, 0)
            if state is not None:
                self.cache.rows[places[slot, ORIGIN] :][:known, 0] = state[:known]
            if len(prefix) > known:
                unread[slot] = prefix[known:]
        if unread:
            self._prefill(list(unread), *self.engine.flattened(list(unread.values()), self.engine.side))

    def room(self, slot: int) -> int:
        return self.cache.size(int(self.places[slot, ORIGIN]))

    def lengthen(self, slot: int) -> None:
        old, length = int(self.places[slot, ORIGIN]), self.room(slot)
        self.places[slot, ORIGIN] = new = self.cache.take(2 * length)
        self._grow(2 * length)
        self.cache.rows[new : new + length] = self.cache.rows[old : old + length]
        self.cache.give(old)

    def state(self, slot: int) -> Tensor:
        return self.cache.rows[self.places[slot, ORIGIN] :][: self.room(slot), 0].clone()

    def release(self, slots: Sequence[int]) -> None:
        for origin, memory in self.places[list(slots)][:, [ORIGIN, MEMORY]].tolist():
            self.cache.give(origin)
            if memory:
                self.memory.give(memory)

    def places_of(self, slots: Ints) -> Ints:
        """Filled up to a bucket."""
        return self.places[packing.filled(slots, bucket(len(slots)), self.spare)]

    def read(self, places: Tensor, tokens: Tensor, positions: Tensor) -> tuple[Tensor, list[Tensor]]:
        """One more token for each of `(slots, width)` beams. Gives their logits, and their queries to the source."""
        side, beams = self.engine.side, tokens.shape
        inputs = {f"tokens {side}": tokens.view(-1), f"positions {side}": positions.expand(beams).contiguous().view(-1)}
        if self.engine.remembered:
            inputs[f"spans {side} 0"] = places[:, None, MEMORY:].expand(*beams, 3).contiguous().view(-1, 3)
        step = _Step(self, inputs | {"places": places})
        return step.run(thinned(step.fusion, self.engine.decoding, tokens.numel()))[self.engine.logits], step.queries

    def keep(self, slots: Tensor, parents: Tensor) -> None:
        if self.width > 1:
            self.ancestry[slots] = self.ancestry[slots[:, None], parents]

    def upload(self, **arrays: Ints) -> Inputs:
        return Upload(arrays, self.engine.device).inputs

    def _grow(self, length: int) -> None:
        self.cache.grow()
        if (length := bucket(max(length, 128))) > self.ancestry.shape[2] and self.width > 1:
            self.graphs.clear()
            self.ancestry = lengthened(self.ancestry, 2, length)

    def _encode(self, slots: list[int], tokens: Ints, lengths: Ints) -> None:
        starts, rows = np.array(list(map(self.memory.take, lengths.tolist()))), bucket(max(len(tokens), BLOCK))
        self.places[slots, MEMORY], self.places[slots, MEMORY_END] = starts, starts + lengths
        self.memory.grow()
        arrays = packing.packed(self.engine.program.fusion, [(tokens, lengths)], [rows])
        arrays["entries"] = packing.filled(starts.repeat(lengths) + arrays["positions 0"][: len(tokens)], rows)

        def encode(inputs: Inputs) -> None:
            found = Pass(self.engine.program, inputs)
            found.run(self.engine.encoding)
            projected = torch.cat(list(map(found.narrow, self.engine.remembered)), dim=1)
            self.memory.rows.index_copy_(0, inputs["entries"], projected)

        self.graphs.run("encode", encode, arrays)

    def _prefill(self, slots: list[int], tokens: Ints, lengths: Ints) -> None:
        """The tokens are the ends of these slots' prefixes."""
        _, origins, prefixes, memory, memory_ends, _ = self.places[slots].T
        fusion, side, rows = self.engine.program.fusion, self.engine.side, bucket(max(len(tokens), BLOCK))
        positions = packing.positions_of(lengths) + (prefixes - lengths).repeat(lengths)
        filled = {
            f"tokens {side}": tokens,
            f"positions {side}": positions,
            "entries": origins.repeat(lengths) + positions,
        }
        arrays = {name: packing.filled(values, rows) for name, values in filled.items()}
        for key_side, keys in ({0: (memory, memory_ends - memory)} | {side: (origins, prefixes)}).items():
            node = fusion.attentions[side, key_side][0]
            arrays[f"spans {side} {key_side}"] = packing.spans(node, lengths, positions, *keys, rows)

        def prefill(inputs: Inputs) -> None:
            _Prefill(self, inputs).run(self.engine.reading)

        self.graphs.run("prefill", prefill, arrays)


class _Decoding(Pass):
    """A pass through the decoder alone, for which the source's keys and values are in the pool."""

    def __init__(self, pool: Pool, inputs: Inputs) -> None:
        super().__init__(pool.engine.program, inputs)
        self.pool, self.stored = pool, parts(pool.engine.cached, pool.cache.rows)
        self.values |= parts(pool.engine.remembered, pool.memory.rows)


class _Prefill(_Decoding):
    def attend(self, node: Attention, inputs: list[Tensor], target: Tensor) -> None:
        if node.inputs[1] in self.stored:
            stored = (self.stored[source][:, 0] for source in node.inputs[1:])
            entries = self.inputs["entries"]
            inputs = [
                inputs[0],
                *(old.index_copy_(0, entries, new) for old, new in zip(stored, inputs[1:], strict=True)),
            ]
        super().attend(node, inputs, target)


class _Step(_Decoding):
    def __init__(self, pool: Pool, inputs: Inputs) -> None:
        super().__init__(pool, inputs)
        self.queries: list[Tensor] = []

    def value(self, operation: Operation) -> Tensor:
        return operation.value(self) if isinstance(operation, Thin) else super().value(operation)

    def attend(self, node: Attention, inputs: list[Tensor], target: Tensor) -> None:
        if node.inputs[1] in self.stored:
            stored, positions = [self.stored[source] for source in node.inputs[1:]], self.input_for("positions", node)
            attend_cached(node, inputs, stored, self.pool.ancestry, self.inputs["places"], positions, target)
        else:
            self.queries.append(inputs[0])
            attend(node, inputs, self.input_for("spans", node, node.inputs[1]), target, beams=self.pool.width)


def parts(nodes: list[Node], rows: Tensor) -> dict[Node, Tensor]:
    """Each one's features, of rows in which they lie side by side."""
    return dict(zip(nodes, rows.split([node.width for node in nodes], dim=-1), strict=True)) if nodes else {}
