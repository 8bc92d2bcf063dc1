"""Gradients on the CPU. Each lane takes its own sentences from end to end, so no thread waits for another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from diji.engines.cpu.compiler import entry_point
from diji.engines.forward import record
from diji.engines.graph import Attention
from diji.models.transformer import Transformer
from diji.training.batches import Part
from diji.training.cpu.kernels import attention, interpreter
from diji.training.cpu.lane import Lane
from diji.training.cpu.lowering import Lowering
from diji.training.weights import Weights
from diji.training.workers import Workers

SUMMED_AT_ONCE = 1 << 19


class CpuLearner:
    def __init__(
        self, module: Transformer, weights: Weights, workers: Workers, smoothing: float, rows: int, longest: int
    ) -> None:
        """For parts of up to `rows` tokens a side, in sentences of up to `longest`. May raise UnsupportedError."""
        self.weights, self.workers, self.smoothing = weights, workers, smoothing
        forward = record(module.train(), longest)
        self._derived, self._program = forward.derived, Lowering(forward, weights).program
        heads = [attention.scratch_bytes(longest, node.d_k) for node in forward.sides if isinstance(node, Attention)]
        scratch = max(*heads, *(8 * node.width for node in forward.sides))
        enter = entry_point(interpreter.enter, "training")
        self._gradients = [weights.gradient, *(torch.zeros_like(weights.gradient) for _ in range(workers.count - 1))]
        self._lanes = [Lane(self._program, enter, rows, scratch, self._by_address(own)) for own in self._gradients]

    def _by_address(self, gradient: Tensor) -> dict[int, Tensor]:
        learnt = {weight.data_ptr(): gradient[self.weights.offset(weight) :] for weight in self.weights.learnt.values()}
        return learnt | {table.value.data_ptr(): torch.zeros_like(table.value) for table in self._derived}

    def backward(self, parts: Sequence[Part], loss_scale: float) -> float:
        tables = [derived.module(*derived.arguments) for derived in self._derived]
        for derived, table in zip(self._derived, tables, strict=True):
            derived.value.copy_(table.detach())

        def work(number: int) -> float:
            lane, own = self._lanes[number], parts[number :: len(self._lanes)]
            return sum(lane.backward(part.batch, part.seed, loss_scale, self.smoothing) for part in own)

        loss = sum(self.workers.map(work, range(len(self._lanes))))
        if len(self._lanes) > 1:
            self.workers.map(_gather, zip(*(own.split(SUMMED_AT_ONCE) for own in self._gradients), strict=True))
        for derived, table in zip(self._derived, tables, strict=True):
            gradients = [lane.gradients[derived.value.data_ptr()] for lane in self._lanes]
            _gather(gradients)
            table.backward(gradients[0])
            gradients[0].zero_()
        return loss


def _gather(gradients: Sequence[Tensor]) -> None:
    """Move them all into the first."""
    for other in gradients[1:]:
        gradients[0].add_(other)
        other.zero_()
