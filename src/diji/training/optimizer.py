"""AdamW, and Muon for the blocks' matrices, on flat weights.

torch.optim has both, but its Muon takes one small matrix at a time, which here would cost as much as the backward pass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from diji.training.settings import Recipe
from diji.training.weights import Group, Weights
from diji.training.workers import Workers

PIECE = 1 << 18
"""About this many values are updated together on a CPU, which keeps them in a core's cache."""
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
"""Five are usual. Three leave the smallest singular values short of 1, which costs no BLEU and saves time."""
ADAM_EPS = 1e-9


@dataclass(frozen=True)
class Outcome:
    """Of a step. On a GPU, asking for any of it waits for the step to end."""

    read: Callable[[], Sequence[float]]

    @property
    def loss(self) -> float:
        """For each token, without smoothing."""
        return self.read()[0]

    @property
    def gradient_norm(self) -> float:
        return self.read()[1]

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.read()))


def muon_size(piece: Group) -> float:
    """Gives an orthogonal update the size of AdamW's, so that both take one rate (Liu et al. 2025)."""
    return 0.2 * math.sqrt(max(piece.shape))


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of `(count, rows, columns)` with its singular values moved near 1 (Jordan et al. 2024)."""
    a, b, c = NEWTON_SCHULZ
    tall = matrices.shape[1] > matrices.shape[2]
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices.mT @ matrices if tall else matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        matrices = matrices @ factor if tall else factor @ matrices
    return matrices


class Optimizer:
    def __init__(self, weights: Weights, recipe: Recipe, workers: Workers, product_type: torch.dtype) -> None:
        self.weights, self.recipe, self.workers, self.product_type = weights, recipe, workers, product_type
        size = PIECE if weights.values.is_cpu else len(weights.values)
        self.pieces = [piece for group in weights.groups for piece in self._pieces(group, size)]
        self.momentum = torch.zeros_like(weights.gradient)
        # Matrices come first, and Muon keeps no squares for them.
        self._first_square = min(
            (piece.start for piece in self.pieces if not self.by_muon(piece)), default=len(self.momentum)
        )
        self.squares = self.momentum.new_zeros(len(self.momentum) - self._first_square)

    def update(self, number: int, rate: float, loss: Tensor) -> Outcome:
        """Clip the gradient and use it up. If the outcome is not finite, the weights stay as they were."""
        found = float(loss), (norm := float(self.weights.gradient.dot(self.weights.gradient).sqrt()))
        if (outcome := Outcome(lambda: found)).finite:
            self.step(number, rate, self.recipe.clip / norm if 1e-12 < self.recipe.clip < norm else 1)
        else:
            self.weights.gradient.zero_()
        return outcome

    def step(self, number: int, rate: float, gradient_scale: float) -> None:
        """Use the gradient up. `number` counts from 1."""

        def update(piece: Group) -> None:
            values, gradient = self.weights.values[piece.span], self.weights.gradient[piece.span]
            if self.by_muon(piece):
                self._muon(piece, values, gradient, rate, gradient_scale)
            else:
                self._adamw(piece, values, gradient, number, rate, gradient_scale)
            gradient.zero_()
            self.weights.changed(piece.span)

        self.workers.map(update, self.pieces)

    def state(self) -> dict[str, Tensor]:
        return self.weights.named("momentum", self.momentum) | self.weights.named(
            "squares", self.squares, self._first_square
        )

    def by_muon(self, piece: Group) -> bool:
        return piece.kind == "matrix" and self.recipe.optimizer == "muon"

    def decay_of(self, piece: Group) -> float:
        return 0.0 if piece.kind == "vector" else self.recipe.weight_decay

    def squares_of(self, piece: Group) -> Tensor:
        return self.squares[piece.start - self._first_square : piece.span.stop - self._first_square]

    def _pieces(self, group: Group, size: int) -> Iterator[Group]:
        if not self.by_muon(group):  # AdamW takes each value alone
            group = group._replace(shape=(1,), members=group.span.stop - group.start)
        each = math.prod(group.shape)
        count = math.ceil(group.members / max(1, size // each))
        edges = [group.members * index // count for index in range(count + 1)]
        for first, end in pairwise(edges):
            yield group._replace(start=group.start + first * each, members=end - first)

    def _muon(self, piece: Group, values: Tensor, gradient: Tensor, rate: float, scale: float) -> None:
        beta = self.recipe.muon_momentum
        momentum = self.momentum[piece.span].mul_(beta).add_(gradient, alpha=scale)
        ahead = gradient.add_(momentum, alpha=beta / scale).view(-1, *piece.shape)  # Nesterov's, up to a factor
        ahead.div_(torch.linalg.vector_norm(ahead, dim=(1, 2), keepdim=True).clamp_(min=1e-12))
        update = ahead.copy_(orthogonalised(ahead.to(self.product_type))).flatten()
        values.mul_(1 - rate * self.decay_of(piece)).add_(update, alpha=-rate * muon_size(piece))

    def _adamw(self, piece: Group, values: Tensor, gradient: Tensor, number: int, rate: float, scale: float) -> None:
        adamw(
            [values],
            [gradient],
            [self.momentum[piece.span]],
            [self.squares_of(piece)],
            [],
            [values.new_full((), number - 1)],
            fused=True,
            grad_scale=values.new_full((), 1 / scale),
            amsgrad=False,
            beta1=self.recipe.adam_beta1,
            beta2=self.recipe.adam_beta2,
            lr=rate,
            weight_decay=self.decay_of(piece),
            eps=ADAM_EPS,
            maximize=False,
        )
