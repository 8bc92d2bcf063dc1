"""A pass that keeps its values, and then goes back through its operations, adding to the weights' gradients."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from functools import partial, reduce

import torch
from torch import Tensor

from diji.engines.cuda.execution import Pass, Program, columns, multiply
from diji.engines.cuda.graphs import Branch, Inputs
from diji.engines.cuda.kernels.attention import attend
from diji.engines.cuda.kernels.rows import NO_MASK, Mask, rotate
from diji.engines.cuda.operations import Activate, AddNorm, Operation, Product, Rotate
from diji.engines.graph import Attention, Elementwise, Linear, Lookup, Node
from diji.training.cuda.kernels import rows
from diji.training.cuda.kernels.attention import attend_backward
from diji.training.cuda.kernels.loss import cross_entropy

Stacked = tuple[Tensor | None, Tensor | None]
"""A product's part for its weights, and for its biases."""


class Lesson(Pass):
    """A tensor that learns has its gradient as `grad`, and `gradients` has those of the products."""

    trains = True

    def __init__(self, program: Program, inputs: Inputs, gradients: Mapping[Product, Stacked]) -> None:
        super().__init__(program, inputs)
        self.gradients, operations = gradients, self.fusion.operations
        self._keys = {operation: index for index, operation in enumerate(operations)}
        self._products: dict[Node, Product] = {
            layer: one for one in operations if isinstance(one, Product) for layer in one.layers
        }
        self._totals: dict[Node, Tensor] = {}
        self._terms: dict[Node, list[Tensor]] = defaultdict(list)  # of each gradient
        self._wholes: dict[Product, Tensor] = {}  # its layers' gradients, side by side
        self._branch = Branch(program.device)

    def learn(self, smoothing: float, consistency: float) -> Tensor:
        """Gives the sum of the labels' negative log-probabilities."""
        node, operations = self.fusion.forward.logits, self.fusion.operations
        logits = self.run(operations)[node]
        whole = self._wholes[self._products[node]] = logits.as_strided((len(logits), logits.stride(0)), logits.stride())
        labels, scale, half = self.inputs["labels"], self.inputs["scale"], self.inputs.get("half")
        surprises = cross_entropy(whole, node.width, labels, scale, half, smoothing, consistency)
        del logits, whole
        with closing(self._branch):
            for operation in reversed(operations):
                self._backward(operation)
                for given in operation.layers if isinstance(operation, Product) else [operation.node]:
                    self.forget(given)
        return surprises.sum()

    def mask(self, operation: AddNorm) -> Mask:
        dropout = operation.dropout
        return (self.inputs["seed"], self._keys[operation], dropout.probability) if dropout else NO_MASK

    def attend(self, node: Attention, inputs: list[Tensor], target: Tensor) -> None:
        totals = self._totals[node] = target.new_empty(node.width // node.d_k, len(target), dtype=torch.float32)
        attend(node, inputs, self.input_for("spans", node, node.inputs[1]), target, totals)

    def _backward(self, operation: Operation) -> None:
        node, inputs = operation.node, operation.inputs
        match operation, node:
            case Product(), Linear():
                self._product_backward(operation, node.factor)
            case AddNorm(), _:
                self._add_norm_backward(operation)
            case Activate(), _:
                places = [(self.values[source], self._place(source)) for source in inputs]
                rows.activate_backward(self._gradient(node), places, operation.function)
            case Rotate(), _:
                positions = self.input_for("positions", node)
                rotate(self._gradient(node), positions, operation.tables, self._place(inputs[0]), sign=-1.0)
            case _, Attention():
                forward = [*map(self.narrow, inputs), self.values[node], self._totals.pop(node)]
                spans, lookers = (self.input_for(name, node, inputs[1]) for name in ("spans", "lookers"))
                gradient = self._gradient(node).to(self.program.dtype)
                attend_backward(node, forward, gradient, spans, lookers, list(map(self._place, inputs)))
            case _, Lookup(table=Tensor(grad=Tensor() as learnt)):
                self._branch.join()  # the table may be the final layer's weights too
                learnt.index_add_(0, self.indexes(node), self._gradient(node).float())
            case _, Elementwise():
                self._terms[inputs[0]].append(self._gradient(node) * node.factor)

    def _product_backward(self, product: Product, factor: float) -> None:
        (weight, _), [source] = self.program.matrices[product], product.inputs
        if len(product.layers) == 1 and product not in self._wholes:
            whole = self._gradient(product.node).to(self.program.dtype)
        else:
            whole = self._whole(product)
            for layer, home in zip(product.layers, columns(product, whole), strict=True):
                if self._terms[layer] and (gradient := self._gradient(layer)).data_ptr() != home.data_ptr():
                    home.copy_(gradient)
            del self._wholes[product]
        self._branch.start(partial(_add_gradients, self.gradients[product], whole, self.narrow(source), factor))
        self._terms[source].append(multiply(whole, weight, self.new(source), factor))

    def _add_norm_backward(self, operation: AddNorm) -> None:
        (source, *residual), total, norm = operation.inputs, operation.total, operation.norm
        terms = self._terms.pop(norm) if norm else []
        if len(terms) > 2:
            terms = [terms[0], _sum(terms[1:])]
        for_total = self._gradient(total) if total and self._terms[total] else None
        given = [None if term is None else term.contiguous() for term in (*(*terms, None, None)[:2], for_total)]
        normed = self.values[total or source].contiguous() if norm else None
        found = [self.new(node, self.values[node].dtype) for node in operation.inputs]
        rows.add_norm_backward(normed, given, found[0], found[1] if residual else None, self.mask(operation), norm)
        for node, term in zip(operation.inputs, found, strict=True):
            self._terms[node].append(term)
        if total:
            self.forget(total)

    def _gradient(self, node: Node) -> Tensor:
        return _sum(self._terms.pop(node))

    def _place(self, node: Node) -> Tensor:
        """For one more term of the gradient: where its product will want it, if it is the only one."""
        if isinstance(node, Linear) and len(self.fusion.readers[node]) == 1:
            product = self._products[node]
            place = columns(product, self._whole(product))[product.layers.index(node)]
        else:
            place = self.new(node)
        self._terms[node].append(place)
        return place

    def _whole(self, product: Product) -> Tensor:
        if product not in self._wholes:
            self._wholes[product] = self.new(product.node, width=len(self.program.matrices[product][0]))
        return self._wholes[product]


def _add_gradients(learnt: Stacked, gradient: Tensor, source: Tensor, factor: float) -> None:
    if learnt[0] is not None:
        multiply(gradient.T, source, learnt[0], factor, adds=True)
    if learnt[1] is not None:
        rows.add_rows(gradient, learnt[1])


def _sum(terms: list[Tensor]) -> Tensor:
    return reduce(torch.add, terms)
