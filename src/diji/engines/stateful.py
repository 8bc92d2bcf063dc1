"""The eager engine's pool of slots for the Transformer's ancestors, whose beams each hold a state of fixed size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from diji.engines.base import Sequences
from diji.engines.devices import memory_errors
from diji.engines.selection import candidates
from diji.models.ancestor import Ancestor, Memory
from diji.search.decoder import Candidates, Earlier, Ints, Step

if TYPE_CHECKING:
    from diji.engines.eager import EagerEngine


class StatefulDecoder:
    """Each part of the state is `(slots, width, …)`, and each part of the memory `(slots, longest source, …)`."""

    def __init__(self, engine: EagerEngine, module: Ancestor, slots: int, width: int) -> None:
        self.engine, self.module, self.slots, self.width = engine, module, slots, width
        self.states: list[Tensor] = []
        self.memory: list[Tensor] = []
        self.lengths = np.zeros(slots, np.int64)

    @memory_errors()
    @torch.no_grad()
    def admit(
        self, slots: Sequence[int], sources: Sequences, prefixes: Sequences, earlier: Sequence[Earlier | None] = ()
    ) -> None:
        memory, state = self.module.encode(*self.engine.padded(sources))
        if not self.states:
            self.states = [part.new_zeros(self.slots, self.width, *part.shape[1:]) for part in state]
            self.memory = [part.new_zeros(self.slots, *part.shape[1:]) for part in memory]
        longest = max(memory.real.shape[1], self.memory[0].shape[1])
        self.memory = [_lengthened(part, longest) for part in self.memory]
        for stored, part in zip(self.memory, memory, strict=True):
            stored[list(slots)] = _lengthened(part, longest)
        for stored, part in zip(self.states, state, strict=True):
            stored[list(slots)] = part[:, None]
        self.lengths[list(slots)] = memory.real.sum(dim=1).cpu()
        for slot, prefix in zip(slots, prefixes, strict=True):
            if prefix:
                self._read(np.array([slot]), np.tile(prefix, (self.width, 1)))

    @memory_errors()
    @torch.no_grad()
    def step(self, step: Step) -> Candidates:
        hidden, attention = self._read(step.slots, step.tokens.reshape(-1, 1))
        beams = step.tokens.shape
        logits = self.module.logits(hidden).view(*beams, -1)
        # The one target stands where the heads would.
        return candidates(step, logits, attention.unflatten(0, beams) if attention is not None else None)

    def keep(self, slots: Ints, parents: Ints) -> None:
        rows, kept = self._tensor(slots), self._tensor((slots[:, None] * self.width + parents).ravel())
        for part in self.states:
            part.index_copy_(0, rows, part.flatten(0, 1).index_select(0, kept).unflatten(0, parents.shape))

    def state(self, slot: int) -> None:
        """Only a model with no encoder is asked for it."""

    def release(self, slots: Sequence[int]) -> None:
        self.lengths[list(slots)] = 0

    def _read(self, slots: Ints, tokens: Ints) -> tuple[Tensor, Tensor | None]:
        longest, rows = self.lengths[slots].max(), self._tensor(slots)
        memory = Memory(*(part[:, :longest].index_select(0, rows) for part in self.memory))
        state = tuple(part.index_select(0, rows).flatten(0, 1) for part in self.states)
        hidden, state, attention = self.module.decode(self._tensor(tokens), state, memory)
        for stored, part in zip(self.states, state, strict=True):
            stored.index_copy_(0, rows, part.unflatten(0, (len(slots), self.width)))
        return hidden, attention

    def _tensor(self, values: Ints) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.engine.device)


def _lengthened(part: Tensor, length: int) -> Tensor:
    more = length - part.shape[1]
    return functional.pad(part, (*(0, 0) * (part.dim() - 2), 0, more)) if more else part
