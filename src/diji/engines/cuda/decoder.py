"""The CUDA engine's pool of slots for a search on the host, which waits for each step and so can apply any rule."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from diji.engines.base import Sequences
from diji.engines.cuda.graphs import Inputs, working
from diji.engines.cuda.packing import filled
from diji.engines.cuda.pool import MEMORY, MEMORY_END, SLOT, Pool, parts
from diji.engines.selection import as_array, candidates
from diji.nn import Layout, attention_weights
from diji.search.decoder import Candidates, Earlier, Floats, Ints, Step

if TYPE_CHECKING:
    from diji.engines.cuda.engine import CudaEngine

FIRST_ROOM = 64
"""New tokens. A slot's room doubles whenever it is full."""


class CudaDecoder:
    def __init__(self, engine: CudaEngine, slots: int, width: int) -> None:
        self.engine = engine
        with working(engine.device):
            self.pool = Pool(engine, slots, width)
        self.lengths, self._rooms = np.zeros((2, slots), np.int64)
        self._parents = np.zeros((slots, width), np.int64)

    def admit(
        self, slots: Sequence[int], sources: Sequences, prefixes: Sequences, earlier: Sequence[Earlier | None] = ()
    ) -> None:
        at = list(slots)
        self.lengths[at], self._parents[at] = list(map(len, prefixes)), 0
        self._rooms[at] = self.lengths[at] + FIRST_ROOM
        with working(self.engine.device):
            self.pool.admit(slots, sources, prefixes, earlier, self._rooms[at].tolist())

    def step(self, step: Step) -> Candidates:
        pool, slots, count = self.pool, step.slots, len(step.slots)
        self.engine.check(step.tokens, self.lengths[slots] + 1, self.engine.side)
        with working(self.engine.device):
            for slot in slots[self.lengths[slots] == self._rooms[slots]].tolist():
                pool.lengthen(slot)
                self._rooms[slot] *= 2
            places = pool.places_of(slots)
            given = {"tokens": step.tokens, "positions": self.lengths[slots, None], "parents": self._parents[slots]}
            arrays = {name: filled(values, len(places)) for name, values in given.items()}
            logits, queries = pool.graphs.run("step", self._read, arrays | {"places": places})
            found = candidates(step, logits.unflatten(0, (-1, pool.width))[:count], None)
            if step.want_attention and queries:
                found.attention = self._attention(step, queries)
        self.lengths[slots] += 1
        self._parents[slots] = np.arange(pool.width)
        return found

    def keep(self, slots: Ints, parents: Ints) -> None:
        self._parents[slots] = parents  # the next step takes them along

    def state(self, slot: int) -> Tensor:
        with working(self.engine.device):
            return self.pool.state(slot)

    def release(self, slots: Sequence[int]) -> None:
        self.pool.release(slots)

    def _read(self, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        self.pool.keep(inputs["places"][:, SLOT], inputs["parents"])
        return self.pool.read(inputs["places"], inputs["tokens"], inputs["positions"])

    def _attention(self, step: Step, queries: list[Tensor]) -> Floats:
        """The kernel keeps no weights, so they are worked out again for the rows that want them."""
        pool, nodes = self.pool, self.engine.crossings
        first, end = pool.places[step.slots][:, [MEMORY, MEMORY_END]].T[..., None]
        entries = first + np.arange((end - first).max())
        rows = np.arange(len(first)) if step.attention_rows is None else step.attention_rows
        inputs = pool.upload(rows=rows, entries=np.where(entries < end, entries, 0)[rows])
        memory = parts(self.engine.remembered, pool.memory.rows)
        q = torch.cat(queries, dim=1).unflatten(0, (-1, pool.width))[inputs["rows"]]
        k = torch.cat([memory[node.inputs[1]][inputs["entries"]] for node in nodes], dim=2)
        q, k = (part.float().unflatten(2, (-1, nodes[0].d_k)).transpose(1, 2) for part in (q, k))  # layers as heads
        layout = Layout.of(q[:, 0], k[:, 0], real=inputs["entries"] > 0)
        weights = attention_weights(q * (nodes[0].scale * math.sqrt(nodes[0].d_k)), k, layout)
        wanted = as_array(weights.transpose(1, 2).unflatten(2, (len(nodes), -1)))
        attention = np.zeros((len(first), *wanted.shape[1:]), np.float32)
        attention[rows] = wanted * (np.arange(pool.width) < step.live[rows, None])[..., None, None, None]
        return attention
