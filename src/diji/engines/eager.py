"""The reference engine: the PyTorch module itself, at any precision and on any device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from diji.engines.base import Sequences, present
from diji.engines.choose import cores
from diji.engines.devices import memory_errors
from diji.engines.selection import as_array, candidates
from diji.engines.stateful import StatefulDecoder
from diji.models.ancestor import Ancestor
from diji.models.build import Network
from diji.models.transformer import Stack
from diji.nn import KeysValues, KeyValueCache, Layout, attention_weights, fused_attend
from diji.search.batch import batches_of
from diji.search.decoder import Candidates, Decoder, Earlier, Floats, Ints, Step
from diji.search.scheduler import Room, Scheduler

PREFIX_TOKENS = 1024
"""Read at a time, which bounds the attention masks."""


class EagerEngine:
    lanes = 1  # PyTorch spreads each operation over the threads itself
    pass_tokens = 375

    def __init__(self, module: Network, threads: int | None = None) -> None:
        self.module, self.threads = module.eval(), threads or torch.get_num_threads()
        weight = next(module.parameters())
        self.device, self.precision = weight.device, str(weight.dtype).removeprefix("torch.")
        self.rows = 32 if weight.is_cpu else 512
        if weight.is_cpu and isinstance(module, Ancestor):  # whose operations are too small to share among threads
            self.lanes, self.threads, self.rows = threads or cores(), 1, 256

    def crowded(self) -> AbstractContextManager[None]:
        return nullcontext()

    def scheduler(self) -> Scheduler:
        return Scheduler(batches_of(self.decoder), self.lanes, Room(self.rows))

    def decoder(self, slots: int, width: int) -> Decoder:
        self._use_threads()
        if isinstance(self.module, Ancestor):
            return StatefulDecoder(self, self.module, slots, width)
        return EagerDecoder(self, present(self.module.decoder), slots, width)

    @torch.no_grad()
    def encode(self, sources: Sequences) -> list[Floats]:
        encoded = self.encoded(*self.padded(sources))
        return [as_array(rows[: len(source)]) for rows, source in zip(encoded, sources, strict=True)]

    @torch.no_grad()
    def score(self, sources: Sequences | None, targets: Sequences | None) -> list[Floats]:
        source, real = self.padded(sources) if sources else (None, None)
        logits = self.module(source, self.padded(targets)[0] if targets else None, real)
        return [as_array(rows[: len(tokens)]) for rows, tokens in zip(logits, targets or sources or [], strict=True)]

    def _use_threads(self) -> None:
        if self.threads != torch.get_num_threads():
            torch.set_num_threads(self.threads)

    def encoded(self, source: Tensor, real: Tensor) -> Tensor:
        if isinstance(self.module, Ancestor):
            return self.module.encode(source, real)[0].values
        return present(self.module.encoder)(source, Layout.of(source, real=real))

    def padded(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Token ids, and which of them are real."""
        self._use_threads()
        tokens = pad_sequence([torch.tensor(ids) for ids in sequences], batch_first=True, padding_value=-1)
        return tokens.clamp(min=0).to(self.device), (tokens >= 0).to(self.device)


class EagerDecoder:
    """Beam `b` of slot `s` is row `s * width + b` of each cache. A step runs every row up to the last slot in use."""

    def __init__(self, engine: EagerEngine, stack: Stack, slots: int, width: int) -> None:
        self.engine, self.stack, self.width = engine, stack, width
        self.lengths = np.zeros(slots, np.int64)
        self.source_lengths = np.zeros(slots, np.int64)
        self.caches = [KeyValueCache.empty(block.self_attention, 0, 0) for block in stack.layers]
        crossing = [block.cross_attention for block in stack.layers if block.cross_attention]
        self.memory = [KeyValueCache.empty(attention, 0, 0) for attention in crossing]
        self.attention: list[Tensor] | None = None

    @memory_errors()
    @torch.no_grad()
    def admit(
        self, slots: Sequence[int], sources: Sequences, prefixes: Sequences, earlier: Sequence[Earlier | None] = ()
    ) -> None:
        # Sources within a factor of two in length go together, so that a long one pads no short one.
        for size in {len(source).bit_length() for source in sources} if self.memory else ():
            alike = [index for index, source in enumerate(sources) if len(source).bit_length() == size]
            self._remember([slots[index] for index in alike], [sources[index] for index in alike])
        for slot, prefix, before in zip_longest(slots, prefixes, earlier):
            if before and before.length:
                self._restore(slot, before)
            for start in range(self.lengths[slot], len(prefix), PREFIX_TOKENS):
                self._read(slot, slot + 1, self._tensor(prefix[start : start + PREFIX_TOKENS]).expand(self.width, -1))
                self.lengths[slot] = min(start + PREFIX_TOKENS, len(prefix))

    def state(self, slot: int) -> list[KeysValues]:
        own = slot * self.width, slice(None), slice(self.lengths[slot])
        return [KeysValues(cache.keys[own].clone(), cache.values[own].clone()) for cache in self.caches]

    def _restore(self, slot: int, earlier: Earlier) -> None:
        _reserve(self.caches, (slot + 1) * self.width, earlier.length)
        own = slice(slot * self.width, (slot + 1) * self.width), slice(None), slice(earlier.length)
        for cache, (keys, values) in zip(self.caches, earlier.state, strict=True):
            cache.keys[own], cache.values[own] = keys[own[1:]], values[own[1:]]
        self.lengths[slot] = earlier.length

    @memory_errors()
    @torch.no_grad()
    def step(self, step: Step) -> Candidates:
        count = int(step.slots.max()) + 1
        tokens = np.zeros((count, self.width), np.int64)
        tokens[step.slots] = step.tokens
        self.attention = [] if step.want_attention else None
        hidden = self._read(0, count, self._tensor(tokens).view(-1, 1)).view(count, self.width, -1)
        self.lengths[step.slots] += 1
        slots = self._tensor(step.slots)
        attention = torch.stack(self.attention, dim=2)[slots] if self.attention else None
        return candidates(step, self.engine.module.logits(hidden[slots]), attention)

    @torch.no_grad()
    def keep(self, slots: Ints, parents: Ints) -> None:
        first = slots[:, None] * self.width
        moved = parents != np.arange(self.width)
        if moved.any():
            new, old = self._tensor((first + np.arange(self.width))[moved]), self._tensor((first + parents)[moved])
            length = self.lengths.max()
            for cache in self.caches:
                cache.keys[new, :, :length] = cache.keys[old, :, :length]
                cache.values[new, :, :length] = cache.values[old, :, :length]

    def release(self, slots: Sequence[int]) -> None:
        self.lengths[list(slots)] = self.source_lengths[list(slots)] = 0

    def _remember(self, slots: list[int], sources: Sequences) -> None:
        source, real = self.engine.padded(sources)
        _reserve(self.memory, max(slots) + 1, source.shape[1])
        for stored, new in zip(self.memory, self.stack.project(self.engine.encoded(source, real)), strict=True):
            stored.keys[slots, :, : source.shape[1]], stored.values[slots, :, : source.shape[1]] = new
        self.source_lengths[slots] = [len(source) for source in sources]

    def _read(self, first: int, last: int, tokens: Tensor) -> Tensor:
        """Run `(beams, seq)` new tokens of the slots from `first` up to `last`."""
        starts = self._tensor(self.lengths[first:last]).repeat_interleave(self.width)
        positions = starts[:, None] + torch.arange(tokens.shape[1], device=tokens.device)
        # A slot that sits out a step may be at the model's last position already.
        positions = positions.clamp(max=self.engine.module.config.max_length - 1)
        length = int(self.lengths[first:last].max()) + tokens.shape[1]
        _reserve(self.caches, last * self.width, length)
        rows = slice(first * self.width, last * self.width)
        caches = [KeyValueCache(c.keys[rows, :, :length], c.values[rows, :, :length]) for c in self.caches]
        memory = memory_layout = None
        if self.memory:
            longest = int(self.source_lengths[first:last].max())
            memory = [
                KeysValues(m.keys[first:last, :, :longest], m.values[first:last, :, :longest]) for m in self.memory
            ]
            real = self._tensor(np.arange(longest) < self.source_lengths[first:last, None])
            memory_layout = Layout.of(tokens, real, real=real)
        return self.stack(tokens, Layout(positions, positions), memory, memory_layout, caches, self._look)

    def _look(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        """Cross-attention in which a slot's beams, as so many queries, share its one copy of the source."""
        q = q.unflatten(0, (-1, self.width)).transpose(1, 2).flatten(2, 3)
        layout = replace(layout, query_positions=layout.query_positions.repeat(1, self.width))
        if self.attention is not None:
            self.attention.append(attention_weights(q, k, layout).transpose(1, 2))
        return fused_attend(q, k, v, layout).unflatten(2, (self.width, -1)).transpose(1, 2).flatten(0, 1)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.engine.device)


def _reserve(caches: list[KeyValueCache], rows: int, length: int) -> None:
    have_rows, _, have_length, _ = caches[0].keys.shape
    if rows > have_rows or length > have_length:
        more = (
            0,
            0,
            0,
            length * 3 // 2 - have_length if length > have_length else 0,
            0,
            0,
            0,
            max(0, rows - have_rows),
        )
        for cache in caches:
            cache.keys, cache.values = functional.pad(cache.keys, more), functional.pad(cache.values, more)
