"""Turns a recorded forward pass into a program that also computes the loss and every gradient."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from diji.engines.base import UnsupportedError
from diji.engines.cpu.kernels.instructions import UNSEEN
from diji.engines.cpu.kernels.target import LANES
from diji.engines.forward import Forward
from diji.engines.functions import ADD, MULTIPLY, RELU, SCALE
from diji.engines.graph import Attention, Dropout, Elementwise, Linear, Lookup, Node, Norm, Shuffle, readers_of
from diji.training.cpu.kernels import instructions as isa
from diji.training.cpu.program import Columns, Constant, Product, Program
from diji.training.weights import Weights


class Lowering:
    """With `narrow` weights, products take and give bfloat16. The residual stream stays float32, as under autocast."""

    def __init__(self, forward: Forward, weights: Weights) -> None:
        self.weights, self.narrow, self.program = weights, weights.narrow is not None, Program()
        self.derived = {table.value.data_ptr() for table in forward.derived}
        self.sides: dict[Node, int] = {}
        self.readers = readers_of(forward.sides)
        self.is_narrow: dict[Node, bool] = {}
        self.siblings: dict[Node, list[Linear]] = {}  # by the first of the layers that share one product
        self.values: dict[Node, Columns] = {}
        self.homes: dict[Node, Columns] = {}  # where a product expects each of its layers' gradients
        self.gradients: dict[Node, list[Columns]] = defaultdict(list)  # the terms of each

        self._arrange(forward)
        for node in self.sides:
            self._forward(node)
        logits = self.homes[forward.logits] = self.values[forward.logits]
        self.program.emit(isa.Loss, logits.buffer.side, logits, forward.logits.width, logits.width)
        self.gradients[forward.logits].append(logits)
        for node in reversed(self.sides):
            self._backward(node)

    def _arrange(self, forward: Forward) -> None:
        """Choose each value's precision, give each product a plain input, and join those that share one."""
        prepared: dict[tuple[Node, float], Node] = {}
        latest: dict[Node, list[Linear]] = {}
        for node, side in forward.sides.items():
            if isinstance(node, Linear):
                [source] = node.inputs
                if node.factor != 1 or self.is_narrow[source] != self.narrow:
                    if (source, node.factor) not in prepared:
                        copy = prepared[source, node.factor] = Elementwise((source,), source.width, SCALE, node.factor)
                        self.sides[copy], self.is_narrow[copy] = side, self.narrow
                    node.inputs = (source := prepared[source, node.factor],)
                if source in latest and self.weights.adjoin(latest[source][-1].weight, node.weight):
                    latest[source].append(node)
                else:
                    latest[source] = self.siblings[node] = [node]
            feeds_products = all(isinstance(reader, Linear | Attention) for reader in self.readers[node])
            from_products = bool(node.inputs) and all(self.is_narrow[source] for source in node.inputs)
            self.sides[node], self.is_narrow[node] = side, self.narrow and (feeds_products or from_products)

    def _forward(self, node: Node) -> None:
        if isinstance(node, Linear):
            if node in self.siblings:
                self._products_forward(self.siblings[node])
            return
        emit, side = self.program.emit, self.sides[node]
        target, inputs = self.values.setdefault(node, self._like(node)), [self.values[source] for source in node.inputs]
        match node:
            case Lookup():
                self._lookup(node, target, backward=False)
            case Elementwise():
                self._elementwise(target, node.function, inputs[0], next(iter(inputs[1:]), None), node.factor)
            case Dropout():
                emit(isa.Dropout, side, target, inputs[0], node.width, self._key(node), node.probability)
            case Shuffle():
                emit(isa.Shuffle, side, target, inputs[0], node.width, Constant(node.order.int()))
            case Norm():
                self._normalise(node, target, None)
            case Attention():
                self._attend(node, target, None)
            case _:
                raise UnsupportedError(type(node).__name__)

    def _backward(self, node: Node) -> None:
        if isinstance(node, Linear):
            if node in self.siblings:
                self._products_backward(self.siblings[node])
            return
        if not self._learns(node):
            return
        emit, side, gradient = self.program.emit, self.sides[node], self._total(node)
        match node:
            case Lookup():
                self._lookup(node, gradient, backward=True)
            case Elementwise() if node.function == ADD:
                for source in node.inputs:
                    self.gradients[source].append(gradient)
            case Elementwise() if node.function == MULTIPLY:
                for source, other in (node.inputs, node.inputs[::-1]):
                    if self._learns(source):
                        self._elementwise(self._term(source), MULTIPLY, gradient, self.values[other])
            case Elementwise() if node.function == SCALE:
                self._elementwise(self._term(node.inputs[0]), SCALE, gradient, factor=node.factor)
            case Elementwise():
                # ReLU's output tells its slope, so its input need not be kept.
                point = self.values[node if node.function == RELU else node.inputs[0]]
                self._elementwise(self._term(node.inputs[0]), node.function, point, gradient)
            case Dropout():
                emit(
                    isa.Dropout,
                    side,
                    self._term(node.inputs[0]),
                    gradient,
                    node.width,
                    self._key(node),
                    node.probability,
                )
            case Shuffle():
                if len(node.order.unique()) < node.width:
                    raise UnsupportedError("indexing that repeats a feature")
                emit(
                    isa.Shuffle,
                    side,
                    self._term(node.inputs[0]),
                    gradient,
                    node.width,
                    Constant(node.order.argsort().int()),
                )
            case Norm():
                self._normalise(node, self._term(node.inputs[0]), gradient)
            case Attention():
                self._attend(node, gradient, [self._term(source) for source in node.inputs])

    def _products_forward(self, layers: Sequence[Linear]) -> None:
        weight, source = self.weights.stacked([layer.weight for layer in layers]), self.values[layers[0].inputs[0]]
        result, gradient = (Columns.new(source.buffer.side, len(weight), self.narrow) for _ in range(2))
        self.program.multiply(Product(result, source, weight, transpose_right=True))
        start = 0
        for layer in layers:
            width = len(weight) if len(layers) == 1 else layer.width  # the vocabulary is padded
            value = self.values[layer] = result.part(start, width)
            self.homes[layer], start = gradient.part(start, width), start + width
            if layer.bias is not None:
                self.program.emit(isa.Accumulate, value.buffer.side, value, Constant(layer.bias), width, None)

    def _products_backward(self, layers: Sequence[Linear]) -> None:
        for layer in layers:
            if (total := self._total(layer, self.homes[layer])) != self.homes[layer]:
                self._elementwise(self.homes[layer], SCALE, total)
            self._bias_backward(layer.bias, total)
        [source], buffer = layers[0].inputs, self.homes[layers[0]].buffer
        gradient, weight = Columns(buffer, 0, buffer.width), self.weights.stacked([layer.weight for layer in layers])
        self.program.multiply(Product(self._term(source, whole=True), gradient, weight))
        if target := self._gradient_of(layers[0].weight):
            result = Columns.new(buffer.side, source.width, self.narrow, rows=buffer.width)
            self.program.multiply(Product(result, gradient, self.values[source], transpose_left=True))
            if weight.numel() % LANES:
                raise UnsupportedError(f"a matrix of shape {tuple(weight.shape)}")
            self.program.emit(
                isa.Accumulate, buffer.side, target, Columns(result.buffer, 0, weight.numel()), weight.numel(), 1
            )

    def _bias_backward(self, bias: Tensor | None, gradient: Columns) -> None:
        if target := self._gradient_of(bias):
            self.program.emit(isa.Accumulate, gradient.buffer.side, target, gradient, gradient.width, None)

    def _lookup(self, node: Lookup, values: Columns, backward: bool) -> None:
        width = node.table.shape[1]
        if width % LANES:
            raise UnsupportedError(f"a width of {width}, which is no multiple of {LANES}")
        table = Constant(node.table.contiguous(), 4 * width, gradient=backward)
        self.program.emit(isa.Lookup, self.sides[node], values, table, node.width, width, node.by_position, backward)

    def _elementwise(
        self, target: Columns, function: int, source: Columns, other: Columns | None = None, factor: float = 1.0
    ) -> None:
        self.program.emit(isa.Elementwise, target.buffer.side, target, source, other, target.width, function, factor)

    def _normalise(self, node: Norm, target: Columns, gradient: Columns | None) -> None:
        width, source = len(node.weight), self.values[node.inputs[0]]
        repeats, bias = node.width // width, torch.zeros(width) if node.bias is None else node.bias
        for repeat in range(repeats if gradient else 0):
            assert gradient
            self._bias_backward(node.bias, gradient.part(repeat * width, width))
        constants = Constant(node.weight), Constant(bias), node.centre, node.eps
        learnt = self._gradient_of(node.weight) if gradient else None
        self.program.emit(isa.Normalise, self.sides[node], target, source, width, repeats, *constants, gradient, learnt)

    def _attend(self, node: Attention, target: Columns, gradients: list[Columns] | None) -> None:
        if node.layout is None or node.d_k % LANES:
            raise UnsupportedError(f"heads of width {node.d_k}, which is no multiple of {LANES}")
        bias, behind = node.layout.bias, node.layout.window or UNSEEN
        sides, inputs = (self.sides[node], self.sides[node.inputs[1]]), [self.values[source] for source in node.inputs]
        sizes = node.width // node.d_k, node.kv_heads, node.d_k, 1 if node.layout.causal else behind, behind
        biases = (None, 0) if bias is None else (Constant(bias), bias.shape[1] // 2)
        learnt = self._gradient_of(bias) if gradients else None
        self.program.emit(isa.Attend, *sides, target, inputs, *sizes, *biases, node.scale, gradients, learnt)

    def _like(self, node: Node) -> Columns:
        return Columns.new(self.sides[node], node.width, self.is_narrow[node])

    def _key(self, node: Node) -> int:
        return list(self.sides).index(node)

    def _learns(self, node: Node) -> bool:
        return not isinstance(node, Lookup) or self._gradient_of(node.table) is not None

    def _gradient_of(self, tensor: Tensor | None) -> Constant | None:
        learnt = tensor is not None and (tensor.requires_grad or tensor.data_ptr() in self.derived)
        return Constant(tensor, gradient=True) if tensor is not None and learnt else None

    def _term(self, node: Node, whole: bool = False) -> Columns:
        """A place for one more term of the node's gradient: where it is needed in the end, if it is the only one."""
        home = self.homes.get(node)
        at_home = home and len(self.readers[node]) == 1 and (home.whole or not whole)
        self.gradients[node].append(term := home if home and at_home else self._like(node))
        return term

    def _total(self, node: Node, home: Columns | None = None) -> Columns:
        total, *others = self.gradients.pop(node)
        for other in others:
            self._elementwise(summed := home or self._like(node), ADD, total, other)
            total = summed
        return total
