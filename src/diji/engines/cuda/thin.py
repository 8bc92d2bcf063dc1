"""Regroups a step's operations for so few tokens that launching a kernel takes longer than its work."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diji.engines.cuda.execution import Pass, columns
from diji.engines.cuda.kernels.thin import DEEPEST, thin_product
from diji.engines.cuda.operations import Activate, AddNorm, Fusion, Operation, Product
from diji.engines.graph import width_of

MOST_ROWS, MOST_MULTIPLICATIONS = 8, 1 << 23
"""Each token reads the weights for itself, so beyond one token only small matrices gain."""


@dataclass(eq=False)
class Thin(Operation):
    before: AddNorm | None
    product: Product
    after: Activate | None

    def value(self, found: Pass) -> Tensor:
        product, readers, matrix = self.product, found.fusion.readers, found.program.matrices[self.product]
        source, residual = (*(found.values[node].contiguous() for node in self.inputs), None)[:2]
        kept: list[Tensor | None] = [None, None]
        norm = self.before.norm if self.before else None
        for index, (node, inside) in enumerate(
            [(self.before.total, [norm]), (norm, product.layers)] if self.before else []
        ):
            if node and readers[node] != inside:
                kept[index] = found.values[node] = found.new(node, torch.float32)
        dtype = torch.float32 if self.node is found.fusion.forward.logits else None
        target = found.new(self.node, dtype, 0 if self.after else len(matrix[0]))
        function, gated = (self.after.function, len(self.after.inputs) > 1) if self.after else (None, False)
        thin_product([source, residual, *kept], norm, matrix, product.layers[0].factor, function, gated, target)
        if self.after:
            return target
        found.values.update(zip(product.layers, columns(product, target), strict=True))
        return found.values[self.node]


def thinned(fusion: Fusion, operations: list[Operation], rows: int) -> list[Operation]:
    regrouped: list[Operation] = []
    for operation in operations:
        last = regrouped[-1] if regrouped else None
        if isinstance(operation, Product) and _suits(operation, rows):
            norm = last.norm if isinstance(last, AddNorm) and last.node is operation.inputs[0] else None
            if isinstance(last, AddNorm) and norm and len(norm.weight) == norm.width:
                regrouped[-1] = Thin(operation.node, last.inputs, last, operation, None)
            else:
                regrouped.append(Thin(operation.node, operation.inputs, None, operation, None))
        elif (
            isinstance(operation, Activate)
            and isinstance(last, Thin)
            and list(operation.inputs) == last.product.layers
            and all(len(fusion.readers[layer]) == 1 for layer in operation.inputs)
        ):
            last.node, last.after = operation.node, operation
        else:
            regrouped.append(operation)
    return regrouped


def _suits(product: Product, rows: int) -> bool:
    depth, width = product.inputs[0].width, width_of(product.layers)
    return depth <= DEEPEST and (rows == 1 or (rows <= MOST_ROWS and rows * depth * width <= MOST_MULTIPLICATIONS))
