"""One forward pass through a model's operations. Values are `(tokens, width)`; residual sums are float32."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from diji.engines.cuda.graphs import Inputs
from diji.engines.cuda.kernels import attention, rows
from diji.engines.cuda.operations import Activate, AddNorm, Fusion, Operation, Product, Rotate
from diji.engines.graph import Attention, Elementwise, Linear, Lookup, Node


@dataclass(frozen=True)
class Program:
    fusion: Fusion
    matrices: Mapping[Product, tuple[Tensor, Tensor | None]]
    """Each product's weights and biases. They may have more rows than its layers."""
    dtype: torch.dtype
    """Of the products, and of attention."""
    device: torch.device


def multiply(left: Tensor, right: Tensor, target: Tensor, factor: float = 1.0, adds: bool = False) -> Tensor:
    """The target may be float32 where the others are not."""
    wider = {} if target.dtype == left.dtype else {"out_dtype": target.dtype}
    return torch.addmm(target, left, right, **wider, beta=int(adds), alpha=factor, out=target)


class Pass:
    """Its inputs are named as in `packing.packed`."""

    trains = False
    """If so, every value is kept, and the logits are narrow."""

    def __init__(self, program: Program, inputs: Inputs) -> None:
        self.program, self.fusion, self.inputs = program, program.fusion, inputs
        self.values: dict[Node, Tensor] = {}
        self._narrowed: dict[Node, Tensor] = {}
        self._rectified: set[Node] = set()

    def run(self, operations: Iterable[Operation]) -> dict[Node, Tensor]:
        """Gives the values that none of the operations was the last to read."""
        for operation in operations:
            self.values[operation.node] = self.value(operation)
            for source in () if self.trains else operation.inputs:
                if self.fusion.last_readers[source] is operation:
                    self.forget(source)
        return self.values

    def forget(self, node: Node) -> None:
        self.values.pop(node, None)
        self._narrowed.pop(node, None)

    def narrow(self, node: Node) -> Tensor:
        if node not in self._narrowed:
            self._narrowed[node] = self.values[node].to(self.program.dtype)
        return self._narrowed[node]

    def input_for(self, name: str, *nodes: Node) -> Tensor:
        return self.inputs[" ".join([name, *(str(self.fusion.sides[node]) for node in nodes)])]

    def indexes(self, node: Lookup) -> Tensor:
        return self.input_for("positions" if node.by_position else "tokens", node)

    def mask(self, operation: AddNorm) -> rows.Mask:
        return rows.NO_MASK

    def attend(self, node: Attention, inputs: list[Tensor], target: Tensor) -> None:
        attention.attend(node, inputs, self.input_for("spans", node, node.inputs[1]), target)

    def new(self, node: Node, dtype: torch.dtype | None = None, width: int = 0) -> Tensor:
        shape = len(self.input_for("tokens", node)), width or node.width
        return torch.empty(shape, dtype=dtype or self.program.dtype, device=self.program.device)

    def value(self, operation: Operation) -> Tensor:
        node, values = operation.node, self.values
        match operation, node:
            case Product(), Linear():
                return self._product(operation, node.factor)
            case AddNorm(), _:
                return self._add_norm(operation)
            case Activate(inputs=(source,)), _ if source in self._rectified:
                return values[source]
            case Activate(inputs=(source, *other)), _:
                gated = values[other[0]] if other else None
                rows.activate(values[source], gated, operation.function, target := self.new(node))
            case Rotate(inputs=(source,)), _:
                positions = self.input_for("positions", node)
                rows.rotate(values[source], positions, operation.tables, target := self.new(node))
            case _, Attention():
                self.attend(node, list(map(self.narrow, node.inputs)), target := self.new(node))
            case _, Lookup():
                return node.table.index_select(0, self.indexes(node)).float()
            case _, Elementwise():
                return values[node.inputs[0]] * node.factor
        return target

    def _product(self, operation: Product, factor: float) -> Tensor:
        (weight, bias), source = self.program.matrices[operation], self.narrow(operation.inputs[0])
        is_wide = operation.node is self.fusion.forward.logits and not self.trains
        result = self.new(operation.node, torch.float32 if is_wide else None, len(weight))
        if bias is not None and self.fusion.is_rectified(operation):
            torch._addmm_activation(bias, source, weight.T, alpha=factor, out=result)
            self._rectified.add(operation.node)
        elif bias is not None and not is_wide:
            torch.addmm(bias, source, weight.T, alpha=factor, out=result)
        else:
            multiply(source, weight.T, result, factor)
            if bias is not None:
                result += bias
        self.values.update(zip(operation.layers, columns(operation, result), strict=True))
        return self.values[operation.node]

    def _add_norm(self, operation: AddNorm) -> Tensor:
        source, residual = (*(self.values[node].contiguous() for node in operation.inputs), None)[:2]
        total = wide = narrow = None
        if node := operation.total:
            is_read = self.fusion.readers[node] != [operation.norm]
            if is_read or self.trains:
                total = self.values[node] = self.new(node, torch.float32 if is_read else None)
        if norm := operation.norm:
            narrowly = [isinstance(reader, Linear | Attention) for reader in self.fusion.readers[norm]]
            if any(narrowly):
                narrow = self._narrowed[norm] = self.new(norm)
            # Training rounds the stream after a norm, as it does the product's input, and so moves far fewer bytes.
            if narrow is None or not (all(narrowly) or self.trains):
                wide = self.new(norm, torch.float32)
        assert source is not None
        rows.add_norm(source, residual, self.mask(operation), operation.norm, (total, wide, narrow))
        return next(value for value in (wide, narrow, total) if value is not None)


def columns(product: Product, whole: Tensor) -> tuple[Tensor, ...]:
    """Each layer's part."""
    widths = [layer.width for layer in product.layers]
    return whole[:, : sum(widths)].split(widths, dim=1)
