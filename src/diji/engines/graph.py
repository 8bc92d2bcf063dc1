"""Records what a module computes, by calling it on stand-ins for tensors.

PyTorch hands any call that involves a stand-in to `Symbol.__torch_function__`, weights and all, so the record is
a list of operations and says nothing of modules. Positions are passed as the real tensor 0 … max_length - 1:
whatever depends on them alone is simply computed, and becomes a table that kernels index by position.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from diji.engines import functions
from diji.engines.base import UnsupportedError
from diji.nn import Attend, KeysValues, Layout


@dataclass(eq=False)
class Node:
    """One value for each token, `width` wide."""

    inputs: tuple[Node, ...]
    width: int


@dataclass(eq=False)
class Lookup(Node):
    table: Tensor
    by_position: bool


@dataclass(eq=False)
class Elementwise(Node):
    function: int
    factor: float = 1.0


@dataclass(eq=False)
class Dropout(Node):
    probability: float


@dataclass(eq=False)
class Shuffle(Node):
    order: Tensor


@dataclass(eq=False)
class Norm(Node):
    weight: Tensor
    bias: Tensor | None
    centre: bool
    eps: float


@dataclass(eq=False)
class Linear(Node):
    weight: Tensor
    bias: Tensor | None
    factor: float
    """On the input."""


@dataclass(eq=False)
class Attention(Node):
    """Its inputs are the queries, if it `looks`, and then the keys and values, if it `stores`."""

    looks: bool
    stores: bool
    in_memory: bool
    layer: int
    kv_heads: int
    d_k: int
    layout: Layout | None = None
    scale: float = 1.0


def readers_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For any node, those of these that take it as an input, in order."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
    return readers


def width_of(nodes: Iterable[Node]) -> int:
    """Side by side."""
    return sum(node.width for node in nodes)


@dataclass
class Graph:
    max_length: int
    nodes: list[Node] = field(default_factory=list)

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def tokens(self) -> Any:
        return Symbol(self, Node((), 1))

    def layout(self) -> Layout:
        positions = torch.arange(self.max_length)[None]
        return Layout(positions, positions)

    def self_attention(self, layer: int) -> Attend:
        def attend(q: Any, k: Any, v: Any, layout: Layout) -> Any:
            return self._attention(q, (k.plain(), v.plain()), k.node.width, layer, layout)

        return attend

    def remember(self, layer: int, projected: Any) -> None:
        """Record that the source's keys and values go to the cache that `memory` stands for."""
        k, v = projected
        self.add(Attention((k.plain(), v.plain()), 0, False, True, True, layer, k.node.width // k.d_k, k.d_k))

    def memory(self, layer: int, width: int) -> KeysValues:
        stored: Any = _Stored(layer, width)
        return KeysValues(stored, stored)

    def cross_attention(self, q: Any, k: Any, _v: Any, layout: Layout) -> Any:
        return self._attention(q, (), k.width, k.layer, layout)

    def _attention(self, q: Symbol, stored: tuple[Node, ...], kv_width: int, layer: int, layout: Layout) -> Symbol:
        d_k, own = q.shape[-1], bool(stored)
        scale = q.factor / math.sqrt(d_k)
        node = Attention(
            (q.node, *stored), q.node.width, True, own, not own, layer, kv_width // d_k, d_k, layout, scale
        )
        return replace(q, node=self.add(node), factor=1.0)

    def position_table(self, table: Tensor, width: int) -> Node:
        if table.dim() < 2 or table.shape[-2] != self.max_length or table.numel() != self.max_length * table.shape[-1]:
            raise UnsupportedError(f"arithmetic with a constant of shape {tuple(table.shape)}")
        table = table.reshape(self.max_length, -1)
        for node in self.nodes:  # every layer works out the same rotary angles
            if isinstance(node, Lookup) and node.by_position and node.width == width and node.table.equal(table):
                return node
        return self.add(Lookup((), width, table, by_position=True))


@dataclass(frozen=True)
class _Stored:
    layer: int
    width: int


@dataclass(frozen=True)
class Symbol:
    """Stands for `node * factor`. Splitting into heads moves no data, so only `d_k` notes it."""

    graph: Graph
    node: Node
    factor: float = 1.0  # held back, because the next weights can usually absorb it
    d_k: int | None = None
    dtype = torch.float32

    @property
    def shape(self) -> tuple[int]:
        return (self.d_k or self.node.width,)

    def plain(self) -> Node:
        if self.factor == 1:
            return self.node
        return self.graph.add(Elementwise((self.node,), self.node.width, functions.SCALE, self.factor))

    def then(self, node: Node) -> Symbol:
        return replace(self, node=self.graph.add(node), factor=1.0)

    def unflatten(self, dim: int, sizes: tuple[int, int]) -> Symbol:
        return replace(self, d_k=sizes[1]) if dim == -1 and sizes[1] > 0 else _refuse("this unflatten")

    def transpose(self, *dims: int) -> Symbol:
        return self if self.d_k and dims == (1, 2) else _refuse("this transpose")

    def flatten(self, start: int) -> Symbol:
        return replace(self, d_k=None) if start == 2 else _refuse("this flatten")

    def __getitem__(self, index: Any) -> Symbol:
        match index:
            case (dots, Tensor() as order) if dots is ... and order.shape == self.shape:
                starts = torch.arange(0, self.node.width, len(order))[:, None]
                return self.then(Shuffle((self.plain(),), self.node.width, (starts + order % len(order)).flatten()))
        return _refuse("this indexing")

    def __add__(self, other: Any) -> Symbol:
        return self._combine(functions.ADD, other)

    def __mul__(self, other: Any) -> Symbol:
        if isinstance(other, int | float):
            return replace(self, factor=self.factor * other)
        return self._combine(functions.MULTIPLY, other)

    def _combine(self, function: int, other: Any) -> Symbol:
        if not isinstance(other, Symbol | Tensor) or other.shape[-1:] != self.shape:
            _refuse("broadcasting")
        width = self.node.width
        second = other.plain() if isinstance(other, Symbol) else self.graph.position_table(other, width)
        if second.width != width:
            _refuse("broadcasting")
        return self.then(Elementwise((self.plain(), second), width, function))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse(f"Tensor.{name}")

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Symbol:
        if function not in _RECORDERS or not isinstance(arguments[0], Symbol):
            _refuse(getattr(function, "__name__", str(function)))
        return _RECORDERS[function](*arguments, **keywords or {})


def _refuse(operation: str) -> NoReturn:
    raise UnsupportedError(operation)


def _embedding(tokens: Symbol, weight: Tensor, max_norm: float | None = None, **_for_training: Any) -> Symbol:
    if max_norm is not None:
        _refuse("an embedding with max_norm")
    return tokens.then(Lookup((), weight.shape[1], weight, by_position=False))


def _linear(x: Symbol, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    if x.d_k:
        _refuse("a linear layer on each head")
    return x.then(Linear((x.node,), len(weight), weight, bias, x.factor))


def _norm(centre: bool) -> Callable[..., Symbol]:
    def record(
        x: Symbol, shape: Any, weight: Tensor | None, bias: Tensor | None = None, eps: float | None = None
    ) -> Symbol:
        if tuple(shape) != x.shape or eps is None:
            _refuse("a norm over several axes or without eps")
        return x.then(
            Norm((x.plain(),), x.node.width, torch.ones(shape) if weight is None else weight, bias, centre, eps)
        )

    return record


def _activation(x: Symbol, function: int) -> Symbol:
    return x.then(Elementwise((x.plain(),), x.node.width, function))


def _dropout(x: Symbol, p: float, training: bool, inplace: bool) -> Symbol:
    return x.then(Dropout((x.plain(),), x.node.width, p)) if training and p else x


_RECORDERS: dict[Any, Callable[..., Symbol]] = {
    functional.embedding: _embedding,
    functional.linear: _linear,
    functional.layer_norm: _norm(centre=True),
    functional.rms_norm: _norm(centre=False),
    functional.relu: lambda x, inplace=False: _activation(x, functions.RELU),
    torch.tanh: lambda x: _activation(x, functions.TANH),
    functional.silu: lambda x, inplace=False: _activation(x, functions.SWISH),
    functional.gelu: lambda x, approximate="none": _activation(
        x, functions.GELU if approximate == "none" else functions.GELU_TANH
    ),
    functional.dropout: _dropout,
}
