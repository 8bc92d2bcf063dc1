"""One step of training, the same in every process: gradients, their sum over the processes, and the update."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from diji.engines.base import UnsupportedError
from diji.engines.cuda.support import check_support
from diji.engines.devices import fitting, memory_errors
from diji.models.build import Network
from diji.models.transformer import Transformer
from diji.tasks.requests import check_id
from diji.training import lora
from diji.training.batches import Batch, Part
from diji.training.eager import EagerLearner
from diji.training.hardware import Hardware
from diji.training.optimizer import Optimizer, Outcome
from diji.training.settings import Recipe
from diji.training.weights import Weights
from diji.training.workers import Workers, working

log = logging.getLogger(__name__)

MAX_LANES = 8
"""More would wait for Python's lock, so further threads share each lane's products instead."""
LANE_GRADIENT_BYTES = 2 << 30
"""The most that the lanes after the first may take for their own gradients."""


class Learner(Protocol):
    def backward(self, parts: Sequence[Part], loss_scale: float) -> float | Tensor:
        """Adds to the weights' gradient, and returns the sum of the labels' negative log-probabilities."""


class Order(NamedTuple):
    number: int
    """From 1."""
    batch: Batch
    rate: float
    shares: int
    """The batch is cut into a multiple of this many parts."""


@dataclass
class Trainer:
    module: Network
    recipe: Recipe
    hardware: Hardware
    weights: Weights
    learner: Learner
    optimizer: Optimizer
    part_tokens: int

    @property
    def packs(self) -> bool:
        """Whether sentences lie end to end, with no padding."""
        return not isinstance(self.learner, EagerLearner)

    @property
    def shares(self) -> int:
        return self.hardware.processes.count * self.optimizer.workers.count

    def step(self, order: Order) -> Outcome:
        self._check_ids(order.batch)
        loss = self._backward(order)
        self.hardware.processes.add_up([self.weights.gradient, loss])
        return self.optimizer.update(order.number, order.rate, loss)

    def _backward(self, order: Order) -> Tensor:
        """If the GPU runs out of memory, parts are halved, which changes nothing but dropout's masks."""
        processes, copies = self.hardware.processes, 2 if self.recipe.consistency else 1
        tokens = copies * order.batch.labelled
        while True:
            batches = order.batch.split(math.ceil(self.part_tokens / copies), order.shares)
            batches = [batch.repeated(copies) for batch in batches]
            seeds = np.random.SeedSequence([self.recipe.seed, order.number]).generate_state(len(batches)).tolist()
            parts = list(map(Part, batches, seeds, strict=True))[processes.rank :: processes.count]
            try:
                with memory_errors():
                    return torch.as_tensor(self.learner.backward(parts, 1 / tokens) / tokens)
            except MemoryError:
                # Several processes would each cut the batch in a way of their own.
                if processes.count > 1 or len(batches) == order.batch.sentences:
                    raise
            self.part_tokens = max(1, max(len(side.tokens) for one in batches for side in one.sides) // 2)
            log.warning("memory ran out, so %d tokens go through the model at once from now on", self.part_tokens)
            self.weights.gradient.zero_()

    def _check_ids(self, batch: Batch) -> None:
        """The kernels trust them."""
        config = self.module.config
        sizes = [config.source_vocab_size or config.vocab_size, config.vocab_size][-len(batch.sides) :]
        sizes.append(len(config.labels) or config.vocab_size)
        for tokens, size in zip([*(side.tokens for side in batch.sides), batch.labels.clip(min=0)], sizes, strict=True):
            check_id(int(tokens.view(np.uint64).max()), size)

    def state(self) -> dict[str, Tensor]:
        """Views of all that changes from step to step, by name. After writing to them, call `synchronise`."""
        return self.weights.named("weights", self.weights.values) | self.optimizer.state()

    def synchronise(self) -> None:
        self.hardware.processes.copy_leader([self.weights.values, self.optimizer.momentum, self.optimizer.squares])
        self.weights.changed()

    def plain_weights(self, learnt: Tensor) -> dict[str, Tensor]:
        """The model's weights on the CPU, with `learnt`, laid out like the gradient, in place of those that learn."""
        chosen = {name: self.weights.view(learnt, weight) for name, weight in self.weights.learnt.items()}
        tensors = lora.merged(dict(self.module.named_parameters()) | chosen)
        return {name: tensor.detach().cpu() for name, tensor in tensors.items()}


@contextmanager
def training(module: Network, recipe: Recipe, hardware: Hardware, longest: int) -> Iterator[Trainer]:
    """For sentences of up to `longest` tokens. The module's parameters become views of the trainer's weights."""
    if recipe.lora_rank:
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            lora.adapt(module, recipe.lora_rank)
        if isinstance(module, Transformer) and module.config.labels:  # a classifier's head may be new
            module.transform.requires_grad_(True)
            module.output.requires_grad_(True)
    on_cpu = hardware.device == "cpu"
    narrow = hardware.product_type == torch.bfloat16 and (on_cpu or hardware.uses_triton)
    with ExitStack() as stack, fitting("{cause}: lower part_tokens, set lora_rank, or take a smaller model"):
        weights, pair = Weights(module.to(hardware.device), narrow), None
        lanes = min(hardware.threads, MAX_LANES, 1 + LANE_GRADIENT_BYTES // weights.gradient.nbytes) if on_cpu else 1
        workers = stack.enter_context(working(lanes, hardware.threads))
        try:
            if on_cpu and isinstance(module, Transformer):
                pair = _on_cpu(module, weights, recipe, workers, hardware, longest)
            elif hardware.uses_triton and isinstance(module, Transformer):
                check_support(hardware.device)
                pair = _on_gpu(module, weights, recipe, longest)
        except UnsupportedError as error:
            log.warning("the fast trainer cannot take this model (%s), so it trains on PyTorch's autograd", error)
        if pair is None:
            weights.narrow = None
            learner = EagerLearner(module, recipe.label_smoothing, hardware.product_type, workers, recipe.consistency)
            pair = learner, Optimizer(weights, recipe, workers, hardware.product_type)
        stack.enter_context(torch.enable_grad())
        yield Trainer(module, recipe, hardware, weights, *pair, recipe.part_tokens)


def _on_cpu(
    module: Transformer, weights: Weights, recipe: Recipe, workers: Workers, hardware: Hardware, longest: int
) -> tuple[Learner, Optimizer]:
    from diji.training.cpu.learner import CpuLearner

    if recipe.consistency:
        raise UnsupportedError("consistency, on a CPU")
    learner = CpuLearner(module, weights, workers, recipe.label_smoothing, recipe.part_tokens + longest, longest)
    return learner, Optimizer(weights, recipe, workers, hardware.product_type)


def _on_gpu(module: Transformer, weights: Weights, recipe: Recipe, longest: int) -> tuple[Learner, Optimizer]:
    from diji.training.cuda.learner import CudaLearner
    from diji.training.cuda.optimizer import CudaOptimizer

    learner = CudaLearner(module, weights, recipe.label_smoothing, longest, recipe.consistency)
    return learner, CudaOptimizer(weights, recipe)
