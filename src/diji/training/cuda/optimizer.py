"""The optimiser as one graph, which also clips the gradient and skips a step that is not finite."""

import numpy as np
import torch
import triton
from torch import Tensor

from diji.engines.cuda.graphs import Download, Graphs, Inputs, working
from diji.training.cuda.kernels import updates
from diji.training.optimizer import ADAM_EPS, Optimizer, Outcome, muon_size, orthogonalised
from diji.training.settings import Recipe
from diji.training.weights import Group, Weights
from diji.training.workers import Workers


class CudaOptimizer(Optimizer):
    def __init__(self, weights: Weights, recipe: Recipe) -> None:
        super().__init__(weights, recipe, Workers(), weights.for_products.dtype)
        self._graphs, self._loss = Graphs(weights.values.device), weights.values.new_zeros(())

    def update(self, number: int, rate: float, loss: Tensor) -> Outcome:
        """Returns before the device has begun."""
        with working(self._graphs.device):
            self._loss.copy_(loss)
            download = Download(self._graphs.run(None, self._update, {"step": np.array([rate, number], np.float32)}))
        return Outcome(lambda: download.read()[0].tolist())

    def _update(self, inputs: Inputs) -> Tensor:
        norm = torch.linalg.vector_norm(self.weights.gradient)
        scale = (self.recipe.clip / norm).clamp(max=1) if self.recipe.clip > 1e-12 else 1
        scale = 0 * (self._loss + norm) + scale  # not a number unless both are finite
        for piece in self.pieces:
            self._update_piece(piece, inputs["step"], scale)
        return torch.stack([self._loss, norm])

    def _update_piece(self, piece: Group, step: Tensor, scale: Tensor) -> None:
        recipe, weights = self.recipe, self.weights
        flat = weights.values, weights.for_products, weights.gradient, self.momentum
        values, narrow, gradient, momentum = (tensor[piece.span] for tensor in flat)
        grid, count, decay = (triton.cdiv(len(values), updates.BLOCK.value),), len(values), self.decay_of(piece)
        if self.by_muon(piece):
            ahead = torch.empty_like(narrow).view(-1, *piece.shape)
            updates.nesterov[grid](ahead, gradient, momentum, scale, count, recipe.muon_momentum)
            update = orthogonalised(ahead / torch.linalg.vector_norm(ahead, dim=(1, 2), keepdim=True).clamp_(min=1e-12))
            updates.move[grid](values, narrow, update, step, scale, count, muon_size(piece), decay)
        else:
            tensors = values, narrow, gradient, momentum, self.squares_of(piece), step, scale
            updates.adamw[grid](*tensors, count, recipe.adam_beta1, recipe.adam_beta2, ADAM_EPS, decay)
