"""Groups a recorded graph's nodes into operations, each of which is one kernel or one product."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from diji.engines.base import UnsupportedError
from diji.engines.forward import Forward
from diji.engines.functions import ADD, MULTIPLY, RELU, SCALE
from diji.engines.graph import Attention, Dropout, Elementwise, Linear, Lookup, Node, Norm, Shuffle, readers_of

WIDEST_ROW, WIDEST_HEAD = 1 << 15, 256
"""What a kernel's program can hold."""


@dataclass(eq=False)
class Operation:
    """Its first node is the one that it gives. This class stands for a lookup, a scaling or an attention."""

    node: Node
    inputs: tuple[Node, ...]


@dataclass(eq=False)
class Product(Operation):
    """Linear layers that share their input."""

    layers: list[Linear]


@dataclass(eq=False)
class AddNorm(Operation):
    """norm(residual + dropout(source)), in which any part may be missing. The source is the first input."""

    dropout: Dropout | None
    total: Node | None
    """What the norm is taken of, if that is worked out here."""
    norm: Norm | None


@dataclass(eq=False)
class Activate(Operation):
    """Times its second input, if it is gated."""

    function: int


@dataclass(eq=False)
class Rotate(Operation):
    tables: tuple[Tensor, Tensor, Tensor]
    """Cosines and sines by position, and each feature's partner."""


class Fusion:
    def __init__(self, forward: Forward, joins: Callable[[Linear, Linear], bool]) -> None:
        """`joins` says whether a layer can follow another in one product. May raise UnsupportedError."""
        self.forward, self.sides = forward, forward.sides
        self.readers = readers_of(self.sides)
        self.attentions: dict[tuple[int, int], list[Attention]] = defaultdict(list)
        """By the side of their queries, and of their keys."""
        for node, side in self.sides.items():
            if isinstance(node, Attention):
                self.attentions[side, self.sides[node.inputs[1]]].append(node)
        self._absorbed: set[Node] = set()
        # From the end, since an operation stands where its last node does, and takes in those before it.
        backwards = [self._ending_at(node) for node in reversed(self.sides) if node not in self._absorbed]
        self.operations: list[Operation] = []
        latest: dict[Node, Product] = {}
        for operation in reversed(backwards):
            if isinstance(operation, Product):
                [source], [layer] = operation.inputs, operation.layers
                before = latest[source].layers[-1] if source in latest and layer is not forward.logits else None
                if before and before.factor == layer.factor and joins(before, layer):
                    latest[source].layers.append(layer)
                    continue
                latest[source] = operation
            self.operations.append(operation)
        self.last_readers = {source: operation for operation in self.operations for source in operation.inputs}

    def is_rectified(self, product: Product) -> bool:
        """Whether only a ReLU reads it, which cuBLAS can apply as it adds the bias."""
        match product.layers, self.readers[product.node]:
            case [Linear(bias=Tensor())], [Elementwise(function=function)]:
                return function == RELU
        return False

    def _ending_at(self, node: Node) -> Operation:
        match node:
            case Linear():
                return Product(node, node.inputs, [node])
            case Attention() if node.d_k > WIDEST_HEAD:
                raise UnsupportedError(f"heads wider than {WIDEST_HEAD}")
            case Lookup() | Attention():
                return Operation(node, node.inputs)
            case Elementwise() if node.function == SCALE:
                return Operation(node, node.inputs)
            case Norm() | Dropout():
                return self._add_norm(node)
            case Elementwise() if node.function == ADD:
                return self._rotation(node) or self._add_norm(node)
            case Elementwise(inputs=(source,)):
                return Activate(node, (source,), node.function)
            case Elementwise(inputs=(Elementwise(inputs=(source,)) as gate, other)) if (
                gate.function != SCALE and self._take(gate)
            ):
                return Activate(node, (source, other), gate.function)
        raise UnsupportedError("multiplying or indexing outside a gate or a rotation")

    def _add_norm(self, node: Node) -> AddNorm:
        if node.width > WIDEST_ROW:
            raise UnsupportedError(f"a model wider than {WIDEST_ROW}")
        norm = node if isinstance(node, Norm) else None
        total = source = norm.inputs[0] if norm else node
        if norm:
            is_sum = isinstance(total, Dropout) or (isinstance(total, Elementwise) and total.function == ADD)
            if not is_sum or self.readers[total][0] is not norm or len(norm.weight) != norm.width:
                return AddNorm(node, (source,), None, None, norm)
            self._absorbed.add(total)
        residual = total.inputs[:1] if isinstance(total, Elementwise) else ()
        source = total.inputs[1] if residual else total
        if isinstance(source, Dropout) and (source is total or self._take(source)):
            return AddNorm(node, (*source.inputs, *residual), source, total, norm)
        return AddNorm(node, (source, *residual), None, total, norm)

    def _rotation(self, node: Node) -> Rotate | None:
        if not all(isinstance(term, Elementwise) and term.function == MULTIPLY for term in node.inputs):
            return None
        match node.inputs[0].inputs, node.inputs[1].inputs:
            case (source, Lookup() as cosines), (Shuffle() as partners, Lookup() as sines) if (
                partners.inputs[0] is source
            ):
                self._absorbed.update((*node.inputs, cosines, partners, sines))
                return Rotate(node, (source,), (cosines.table.contiguous(), sines.table.contiguous(), partners.order))
        return None

    def _take(self, node: Node) -> bool:
        """Absorb it, if nothing else needs its value."""
        if alone := len(self.readers[node]) == 1:
            self._absorbed.add(node)
        return alone
