"""A module's parameters, moved into one flat tensor, so that a step handles a few long runs and not many short ones."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from diji.models.ancestor import Ancestor
from diji.nn import Block

ROW_MULTIPLE = 16
"""Tables and vectors get rows of zeros up to a multiple of this, so that kernels need no case for an odd vocabulary."""


class Group(NamedTuple):
    """Parameters of one kind and shape, side by side. They are matrices of a block, tables or vectors."""

    kind: str
    shape: tuple[int, ...]
    start: int
    members: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.members * math.prod(self.shape))


def matrices_of(module: nn.Module) -> list[nn.Parameter]:
    """Those between the embeddings and the final layer. A convolution's kernel counts as one."""
    if isinstance(module, Ancestor):
        owners = [one for one in module.modules() if not isinstance(one, nn.Embedding) and one is not module.output]
    else:
        owners = [one for block in module.modules() if isinstance(block, Block) for one in block.modules()]
    return [weight for owner in owners for weight in owner.parameters(recurse=False) if weight.dim() > 1]


class Weights:
    """Those that learn come first, and only they have a `gradient`. With `narrow`, all have a bfloat16 copy."""

    def __init__(self, module: nn.Module, narrow: bool = False) -> None:
        self.learnt = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        matrices = set(map(id, matrices_of(module)))
        alike: dict[tuple[bool, str, tuple[int, ...]], list[nn.Parameter]] = defaultdict(list)
        for weight in module.parameters():
            kind = "vector" if weight.dim() < 2 else "matrix" if id(weight) in matrices else "table"
            rows = len(weight) if kind == "matrix" else math.ceil(len(weight) / ROW_MULTIPLE) * ROW_MULTIPLE
            alike[not weight.requires_grad, kind, (rows, weight[0].numel())[: weight.dim()]].append(weight)

        self.groups: list[Group] = []
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        size = 0
        for (frozen, kind, shape), members in sorted(alike.items(), key=lambda item: item[0]):
            if not frozen:
                self.groups.append(Group(kind, shape, size, len(members)))
            for weight in members:
                self._places[id(weight)], size = (size, shape), size + math.prod(shape)

        self.values = torch.zeros(size, device=next(module.parameters()).device)
        self.gradient = self.values.new_zeros(self.groups[-1].span.stop)
        for weight in module.parameters():
            weight.data = self.view(self.values, weight).copy_(weight.detach())
            weight.grad = self.view(self.gradient, weight) if weight.requires_grad else None
        self.narrow = self.values.bfloat16() if narrow else None

    @property
    def for_products(self) -> Tensor:
        return self.values if self.narrow is None else self.narrow

    def offset(self, weight: Tensor) -> int:
        return self._places[id(weight)][0]

    def view(self, flat: Tensor, weight: Tensor, start: int = 0) -> Tensor:
        """The part of a tensor laid out like `values` that belongs to this parameter."""
        return flat[self.offset(weight) - start :][: weight.numel()].view(weight.shape)

    def named(self, prefix: str, flat: Tensor, start: int = 0) -> dict[str, Tensor]:
        """Each learning parameter's part of `flat`, which is laid out like `values` from `start` on."""
        held = {name: weight for name, weight in self.learnt.items() if self.offset(weight) >= start}
        return {f"{prefix}/{name}": self.view(flat, weight, start) for name, weight in held.items()}

    def adjoin(self, first: Tensor, second: Tensor) -> bool:
        """Whether the two can be used, and learn, as one."""
        return first.requires_grad == second.requires_grad and self.offset(first) + first.numel() == self.offset(second)

    def stacked(self, neighbours: Sequence[Tensor]) -> Tensor:
        """Matrices that lie side by side as one, padding included, in the precision for products."""
        start, shape = self._places[id(neighbours[-1])]
        return self.for_products[self.offset(neighbours[0]) : start + math.prod(shape)].view(-1, shape[1])

    def changed(self, span: slice = slice(None)) -> None:
        if self.narrow is not None:
            self.narrow[span].copy_(self.values[span])
