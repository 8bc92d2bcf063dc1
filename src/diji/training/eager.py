"""Gradients by PyTorch's autograd, on padded batches: for any module and any device, and the fast path's reference."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from diji.models.build import Network
from diji.search.decoder import Ints
from diji.tasks.likelihood import IGNORED
from diji.training.batches import Part
from diji.training.workers import Workers

LEAST_CHANCE = torch.finfo(torch.float32).tiny
CACHED_LOGITS, DEVICE_LOGITS = 1 << 17, 1 << 26
"""How many are in float32 at once, on a CPU and elsewhere."""

# cuDNN copies a cell's weights at each call, and advises a remedy that would move them out of the trainer's tensor.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class EagerLearner:
    """Each worker takes its own parts from end to end, so that no thread waits for another in every small operation."""

    def __init__(
        self,
        module: Network,
        smoothing: float,
        product_type: torch.dtype,
        workers: Workers | None = None,
        consistency: float = 0.0,
    ) -> None:
        """With `consistency`, the second half of each part must have the first half's lengths and labels."""
        self.module, self.workers = module.train(), workers or Workers()
        self._lanes = [_Lane(module, smoothing, consistency, product_type, bool(n)) for n in range(self.workers.count)]

    def backward(self, parts: Sequence[Part], loss_scale: float) -> float:
        def work(number: int) -> float:
            own = parts[number :: len(self._lanes)]
            return float(sum(self._lanes[number].backward(part, loss_scale) for part in own))

        loss = sum(self.workers.map(work, range(len(self._lanes))))
        for lane in self._lanes[1:]:
            for weight, twin in zip(self.module.parameters(), lane.module.parameters(), strict=True):
                if twin.grad is not None:
                    weight.grad, twin.grad = twin.grad if weight.grad is None else weight.grad.add_(twin.grad), None
        return loss


class _Dropout(nn.Module):
    """Draws from a generator of its own, since PyTorch's has one for all threads."""

    def __init__(self, chance: float, random: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.chance, self.random = chance, random

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.random(x) >= self.chance).to(x.dtype).div_(1 - self.chance)


class _Lane:
    """A copy of a module that shares its weights' memory and, unless it is `apart`, their gradients."""

    def __init__(
        self, module: Network, smoothing: float, consistency: float, product_type: torch.dtype, apart: bool
    ) -> None:
        self.smoothing, self.consistency = smoothing, consistency
        self.product_type, self.device = product_type, next(module.parameters()).device
        self.generator = torch.Generator(self.device)
        swapped: dict[int, object] = {
            id(weight): nn.Parameter(weight.data, weight.requires_grad) if apart else weight
            for weight in module.parameters()
        }
        for layer in module.modules():
            if isinstance(layer, nn.Dropout) and layer.p:
                swapped[id(layer)] = _Dropout(layer.p, self._random)
        self.module = deepcopy(module, swapped)

    def _random(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self.generator, device=self.device)

    def backward(self, part: Part, loss_scale: float) -> Tensor:
        sides = [self._padded(*side, 0) for side in part.batch.sides]
        source, source_real = sides[0] if self.module.config.encoder_layers else (None, None)
        target = sides[-1][0] if self.module.config.decoder_layers else None
        labels, _ = self._padded(part.batch.labels, part.batch.sides[-1].lengths, IGNORED)
        self.generator.manual_seed(part.seed)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.product_type == torch.bfloat16):
            logits = self.module(source, target, source_real)
        gradient, copies, width = logits.detach(), 2 if self.consistency else 1, logits.shape[-1]
        rows = max(1, (CACHED_LOGITS if logits.is_cpu else DEVICE_LOGITS) // (copies * width))
        gradients, labels = gradient.view(copies, -1, width), labels.view(copies, -1, 1)
        pieces = zip(gradients.split(rows, dim=1), labels.split(rows, dim=1), strict=True)
        surprise = torch.stack([self._to_gradient(*piece, loss_scale) for piece in pieces]).sum()
        logits.backward(gradient)
        return surprise

    def _to_gradient(self, logits: Tensor, labels: Tensor, scale: float) -> Tensor:
        """Overwrite logits with their gradient, the softmax less the smoothed label. Returns the labels' surprise."""
        labelled, labels = labels != IGNORED, labels.clamp(min=0)
        chances = functional.softmax(logits, dim=-1, dtype=torch.float32)  # several times faster than exp(log_softmax)
        surprise = -chances.gather(-1, labels).clamp(min=LEAST_CHANCE).log().where(labelled, 0).sum()
        if self.consistency:  # the gradient of the mean of both Kullback-Leibler divergences
            leads = logits.float() - logits.flip(0)
            leads -= (chances * leads).sum(-1, keepdim=True)
            chances += (chances * (leads + 1) - chances.flip(0)) * (self.consistency / 2)
        gradient = chances.sub_(self.smoothing / logits.shape[-1])
        gradient.scatter_add_(-1, labels, gradient.new_full(labels.shape, self.smoothing - 1))
        logits.copy_(gradient.mul_(labelled * scale))
        return surprise

    def _padded(self, tokens: Ints, lengths: Ints, filling: int) -> tuple[Tensor, Tensor]:
        real = torch.arange(int(lengths.max())) < torch.from_numpy(lengths)[:, None]
        padded = torch.full(real.shape, filling).masked_scatter(real, torch.from_numpy(tokens))
        return padded.to(self.device), real.to(self.device)
