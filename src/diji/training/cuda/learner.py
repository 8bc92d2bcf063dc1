"""Gradients on a GPU. Every part is filled up to one shape, so one graph serves the whole run."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from diji.engines.cuda import packing
from diji.engines.cuda.execution import Program
from diji.engines.cuda.graphs import Arrays, Graphs, Inputs, working
from diji.engines.cuda.kernels.attention import BLOCK
from diji.engines.cuda.operations import Fusion, Product
from diji.engines.forward import record
from diji.engines.graph import Linear, Lookup, width_of
from diji.models.transformer import Transformer
from diji.tasks.likelihood import IGNORED
from diji.training.batches import Part
from diji.training.cuda.backward import Lesson, Stacked
from diji.training.cuda.kernels.attention import lookers
from diji.training.weights import Weights

SLACK = 1.01
"""When a part outgrows the shape, the new one leaves this much room, so that it seldom happens again."""


class CudaLearner:
    def __init__(
        self, module: Transformer, weights: Weights, smoothing: float, longest: int, consistency: float = 0.0
    ) -> None:
        """As `EagerLearner`, for sentences of up to `longest` tokens. May raise UnsupportedError."""
        self.weights, self.smoothing, self.consistency = weights, smoothing, consistency
        self._forward = record(module.train(), longest)
        self.graphs, self._rows = Graphs(device := weights.values.device), [0, 0]
        fusion, narrow = Fusion(self._forward, self._joins), weights.for_products
        products = [one for one in fusion.operations if isinstance(one, Product)]
        matrices, self._gradients = (
            {one: self._stacked(one, flat) for one in products} for flat in (narrow, weights.gradient)
        )
        self._program = Program(fusion, matrices, narrow.dtype, device)  # type: ignore[arg-type]
        lookups = [node.table for node in self._forward.sides if isinstance(node, Lookup)]
        for table in self._forward.derived:
            table.value.grad = gradient = torch.zeros_like(table.value)
            for view in (one for one in lookups if one.data_ptr() == table.value.data_ptr()):
                view.grad = gradient.view_as(view)

    def backward(self, parts: Sequence[Part], loss_scale: float) -> Tensor:
        """Returns before the device has begun."""
        with working(self.graphs.device):
            try:
                surprise = self.weights.values.new_zeros(())
                for part in parts:
                    surprise += self.graphs.run(None, self._learn, self._arrays(part, loss_scale))
            except torch.OutOfMemoryError:  # smaller parts will follow
                self.graphs.clear()
                self._rows = [0, 0]
                raise
        return surprise

    def _arrays(self, part: Part, loss_scale: float) -> Arrays:
        sides = part.batch.sides
        for index, side in enumerate(sides):
            if len(side.tokens) > self._rows[index]:
                slack = SLACK if self._rows[index] else 1  # windows of text all have one size
                self._rows[index] = -(-int(len(side.tokens) * slack) // BLOCK) * BLOCK
                self.graphs.clear()
        rows = self._rows[: len(sides)]
        arrays = packing.packed(self._program.fusion, sides, rows)
        for key_side, own in combinations_with_replacement(range(len(sides)), 2):
            arrays[f"lookers {own} {key_side}"] = lookers(arrays[f"spans {own} {key_side}"], rows[key_side])
        arrays["labels"] = packing.filled(part.batch.labels, rows[-1], IGNORED)
        if self.consistency:
            arrays["half"] = np.array([len(part.batch.labels) // 2])
        return arrays | {"seed": np.array([part.seed]), "scale": np.array([loss_scale], np.float32)}

    def _learn(self, inputs: Inputs) -> Tensor:
        derived = self._forward.derived
        with torch.enable_grad():
            tables = [table.module(*table.arguments) for table in derived]
        for table, value in zip(derived, tables, strict=True):
            table.value.copy_(value)
            table.value.grad.zero_()  # type: ignore[union-attr]
        surprise = Lesson(self._program, inputs, self._gradients).learn(self.smoothing, self.consistency)
        for table, value in zip(derived, tables, strict=True):
            assert table.value.grad is not None
            learnt = list(table.module.parameters())
            for weight, term in zip(learnt, torch.autograd.grad(value, learnt, table.value.grad), strict=True):
                self.weights.view(self.weights.gradient, weight).add_(term)
        return surprise

    def _joins(self, first: Linear, second: Linear) -> bool:
        if first.bias is None or second.bias is None:
            return first.bias is second.bias and self.weights.adjoin(first.weight, second.weight)
        return self.weights.adjoin(first.weight, second.weight) and self.weights.adjoin(first.bias, second.bias)

    def _stacked(self, product: Product, flat: Tensor) -> Stacked:
        """The product's weights and biases in a tensor laid out like the values, or None where that has none."""
        first, rows = product.layers[0], width_of(product.layers)
        if first is self._forward.logits:
            rows = len(self.weights.stacked([first.weight]))  # with the vocabulary's padding
        weight, bias = (
            None if one is None or (start := self.weights.offset(one)) >= len(flat) else flat[start:]
            for one in (first.weight, first.bias)
        )
        columns = first.weight.shape[1]
        matrix = None if weight is None else weight[: rows * columns].view(rows, columns)
        return matrix, None if bias is None else bias[:rows]
