"""Turns a recorded graph into instructions.

Linear layers with the same input become one product, a residual addition moves into the product before it,
and an operation overwrites its input when nothing else needs that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from diji.engines import functions, graph
from diji.engines.cpu.kernels import instructions as isa
from diji.engines.cpu.kernels.instructions import NONE, UNSEEN, padded
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.packing import Blob, add_panels, balance_for, in_parts, widened
from diji.engines.cpu.program import Cache, Program
from diji.engines.graph import Node


@dataclass(eq=False)
class Buffer:
    size: int
    offset: int = 0


@dataclass(frozen=True)
class Place:
    """An operand whose offset in the row is not yet known."""

    buffer: Buffer
    start: int = 0


class Constants:
    """What the programs of one model share."""

    def __init__(self, paired: bool, usual_inputs: Mapping[Tensor, Tensor] | None = None) -> None:
        self.paired, self.usual_inputs = paired, usual_inputs or {}
        self.weights, self.tables = Blob(), Blob()
        self._tables: list[tuple[Tensor, int]] = []

    def table(self, table: Tensor) -> int:
        for known, offset in self._tables:
            if known is table or (known.shape == table.shape and known.equal(table)):
                return offset
        offsets = [self.tables.add(rows.float(), aligned=not index) for index, rows in enumerate(in_parts(table))]
        self._tables.append((table, offsets[0]))
        return offsets[0]

    def vector(self, values: Tensor) -> int:
        return self.weights.add(widened(values))


class Lowering:
    def __init__(
        self, nodes: list[Node], output: Node, head: Node | None, constants: Constants, keeps_cache: bool
    ) -> None:
        """`keeps_cache` is false for an encoder, whose layers can all use the same part of a page in turn."""
        self.nodes, self.output, self.head, self.constants, self.keeps_cache = (
            nodes,
            output,
            head,
            constants,
            keeps_cache,
        )
        self.instructions: list[Any] = []
        self.places: dict[Node, Place] = {}
        self.cache, self.memory = Cache(), Cache()
        self.waiting = graph.readers_of(nodes)  # each node's users that are not yet emitted

    def program(self) -> Program:
        stack_length = 0
        for node in self.nodes:
            if node not in self.places:
                self._emit(node)
            if node is self.output:
                stack_length = len(self.instructions)
        row_bytes = _assign_offsets(self.instructions, self.places[self.output].buffer, stack_length)
        resolved = (type(op)(*map(_resolved, op)) for op in self.instructions)
        return Program(
            instructions=b"".join(map(isa.encode, resolved)),
            stack_length=stack_length,
            output=_resolved(self.places[self.output]),
            row_bytes=row_bytes,
            widest=max(padded(node.width) for node in self.nodes if node is not self.head),
            vocabulary=min(len(n.table) for n in self.nodes if isinstance(n, graph.Lookup) and not n.by_position),
            cache=self.cache,
            memory=self.memory,
        )

    def _emit(self, node: Node) -> None:
        if isinstance(node, graph.Linear):
            return self._product(node)
        sources: list[Any] = [self.places[source] for source in node.inputs]
        target: Any = self._place(node, may_overwrite=isinstance(node, graph.Elementwise | graph.Norm))
        constants, add = self.constants, self.instructions.append
        match node:
            case graph.Lookup(table=table):
                width = table.shape[1]
                add(isa.Lookup(target, constants.table(table), width, node.width // width, node.by_position))
            case graph.Elementwise():
                add(isa.Elementwise(target, sources[0], sources[-1], node.width, node.function, node.factor))
            case graph.Shuffle():
                add(isa.Shuffle(target, sources[0], node.width, constants.vector(node.order.int())))
            case graph.Norm(weight=weight, bias=bias):
                vectors = [constants.vector(v.float()) for v in (weight, weight * 0 if bias is None else bias)]
                repeats = node.width // len(weight)
                add(
                    isa.Normalise(
                        target, sources[0], len(weight), repeats, vectors[0], vectors[1], node.centre, node.eps
                    )
                )
            case graph.Attention():
                add(self._attention(node, target, sources))
        return None

    def _place(self, node: Node, may_overwrite: bool = False, place: Place | None = None) -> Place:
        for source in node.inputs:
            self.waiting[source].remove(node)
        spent = [source for source in node.inputs if not self.waiting[source] and source is not self.output]
        if may_overwrite and spent:
            place = self.places[spent[0]]
        self.places[node] = place or Place(Buffer(4 * padded(node.width)))
        return self.places[node]

    def _product(self, first: graph.Linear) -> None:
        source, group = first.inputs[0], []
        for node in self.nodes[self.nodes.index(first) :]:
            if isinstance(node, graph.Attention):
                break  # so that the memory's projections are made and stored one layer at a time
            if (
                isinstance(node, graph.Linear)
                and node.inputs[0] is source
                and (node is self.head) == (first is self.head)
            ):
                group.append(node)
        balance = balance_for([node.weight for node in group], _typical_sizes(source))
        depth, target = padded(source.width), Buffer(sum(4 * padded(node.width) for node in group))
        integers: Any = Place(Buffer(depth + 64))
        floats: Any = self.places[source]
        self.instructions.append(isa.Quantise(integers, floats, source.width, self.constants.vector(balance)))
        offsets, start = [], 0
        for node in group:
            blob, paired, usual = (
                self.constants.weights,
                self.constants.paired,
                self.constants.usual_inputs.get(node.weight),
            )
            offsets.append(
                add_panels(blob, node.weight, node.bias, balance / node.factor, usual, paired, node is first)
            )
            self._place(node, place=Place(target, start))
            start += 4 * padded(node.width)
        if first is self.head:
            self.instructions.append(isa.Head(integers, depth, first.width, offsets[0]))
            self.instructions.append(isa.Choose(padded(first.width, isa.CHUNK) // isa.CHUNK))
            return
        result: Any = self.places[first]
        residual: Any = NONE
        match self.waiting[first]:
            case [graph.Elementwise(function=functions.ADD, inputs=(other, second)) as addition] if (
                len(group) == 1 and second is first and other in self.places
            ):
                residual, result = self.places[other], self._place(addition, may_overwrite=True)
        self.instructions.append(isa.Linear(result, integers, residual, depth, start // 4 // isa.PANEL, offsets[0]))

    def _attention(self, node: graph.Attention, target: Any, sources: list[Any]) -> isa.Attend:
        cache, layer_bytes = self.memory if node.in_memory else self.cache, node.kv_heads * isa.head_bytes(node.d_k)
        offset = cache.page_bytes if node.in_memory or self.keeps_cache else 0
        cache.page_bytes = max(cache.page_bytes, offset + layer_bytes)
        cache.layers, cache.heads = cache.layers + 1, node.width // node.d_k
        ahead = behind = UNSEEN // 2
        bias = reach = 0
        if (layout := node.layout) is not None:
            behind = min(layout.window or behind, behind)
            ahead = 1 if layout.causal else behind
            if layout.bias is not None:
                # A vector of distances that runs past the table's reach reads copies of its last value.
                table = functional.pad(layout.bias.float()[None], (LANES, LANES - 1), mode="replicate")
                bias, reach = self.constants.vector(table.flatten()), layout.bias.shape[1] // 2
        queries = sources[0] if node.looks else NONE
        keys, values = sources[-2:] if node.stores else (NONE, NONE)
        shape = (cache.heads, node.kv_heads, node.d_k)
        return isa.Attend(
            target,
            queries,
            keys,
            values,
            *shape,
            node.in_memory,
            node.layer,
            offset,
            ahead,
            behind,
            bias,
            reach,
            node.scale,
        )


def _typical_sizes(node: Node) -> Tensor:
    """How large each feature tends to be, where a norm's gains and biases tell."""
    if not isinstance(node, graph.Norm) or len(node.weight) != node.width:
        return torch.ones(node.width)
    return node.weight.float().abs() if node.bias is None else node.weight.float().hypot(node.bias.float())


def _resolved(field: Any) -> Any:
    return field.buffer.offset + field.start if isinstance(field, Place) else field


def _assign_offsets(instructions: list[Any], output: Buffer, stack_length: int) -> int:
    """Give each buffer the first gap in the row that is free for all of its life. Returns the row's size."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {output: stack_length}
    for index, instruction in enumerate(instructions):
        for buffer in (field.buffer for field in instruction if isinstance(field, Place)):
            first.setdefault(buffer, index)
            last[buffer] = max(index, last.get(buffer, 0))
    live: list[Buffer] = []
    for buffer, birth in first.items():
        live = sorted((other for other in live if last[other] >= birth), key=lambda other: other.offset)
        for other in live:
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = max(buffer.offset, other.offset + other.size)
        live.append(buffer)
    # An odd number of cache lines, so that the rows spread over all the cache's sets.
    return max(buffer.offset + buffer.size for buffer in first) | 64
