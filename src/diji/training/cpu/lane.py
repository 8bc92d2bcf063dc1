"""One thread's share of a training step: its memory, and the program bound to that."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from diji.engines.cpu.compiler import Entry
from diji.engines.cpu.kernels.instructions import encode, pack, padded
from diji.engines.cpu.memory import address, allocate
from diji.tasks.likelihood import IGNORED
from diji.training.batches import Batch
from diji.training.cpu.kernels.instructions import INSTRUCTIONS, Frame, Matrix, Side
from diji.training.cpu.program import Columns, Operand, Product, Program

ROW_MULTIPLE = 32
"""oneDNN compiles a kernel for each shape of product, so the rows are rounded up to make few shapes."""


class Lane:
    def __init__(
        self, program: Program, enter: Entry, rows: int, scratch_bytes: int, gradients: Mapping[int, Tensor]
    ) -> None:
        """`gradients` has this lane's own gradient for each weight or table, by that one's address."""
        self.capacity, self.gradients = padded(rows, ROW_MULTIPLE), gradients
        self._offsets, size = program.places(self.capacity)
        self._workspace, self._scratch = allocate(size), allocate(scratch_bytes)
        self._scratch[:] = 0
        self._matrices = np.array([self._matrix(operand) for operand in program.operands], np.int64)
        self._frame, self._losses = np.zeros(8 * len(Frame._fields), np.uint8), np.zeros(1, np.float32)
        self._code: list[np.ndarray] = []
        self._steps: list[Product | Callable[[], int]] = []
        for is_product, steps in groupby(program.steps, lambda step: isinstance(step, Product)):
            if is_product:
                self._steps += steps
            else:
                self._code.append(
                    code := np.frombuffer(b"".join(encode(step, INSTRUCTIONS) for step in steps), np.uint8)
                )
                self._steps.append(partial(enter, address(self._frame), address(code), address(code) + len(code)))
        self._bound: dict[tuple[int, int], Callable[[], object]] = {}

    def backward(self, batch: Batch, seed: int, loss_scale: float, smoothing: float) -> float:
        """Adds to the gradients, and returns the sum of the labels' negative log-probabilities."""
        arrays, sides = [], []
        for tokens, lengths in batch.sides:
            starts = np.concatenate([[0], lengths.cumsum()])
            rows = np.zeros((2, padded(len(tokens), ROW_MULTIPLE)), np.int64)
            rows[:, : len(tokens)] = tokens, np.arange(len(tokens)) - starts[:-1].repeat(lengths)
            arrays += [starts, rows]
            sides.append(Side(rows.shape[1], address(rows[0]), address(rows[1]), address(starts)))
        if max(side.rows for side in sides) > self.capacity:
            raise ValueError(f"a batch of more than {self.capacity} tokens does not fit this lane")
        labels, records = np.full(sides[-1].rows, IGNORED), np.array(sides, np.int64)
        labels[: len(batch.labels)], self._losses[0] = batch.labels, 0
        inputs = address(self._matrices), address(records), batch.sentences, address(labels), seed
        frame = Frame(*inputs, address(self._scratch), address(self._losses), loss_scale, smoothing)
        self._frame.data[:] = pack(frame)
        for index, step in enumerate(self._steps):
            if isinstance(step, Product):
                key = index, sides[step.left.buffer.side].rows
                if key not in self._bound:
                    self._bound[key] = self._bind(step, key[1])
                self._bound[key]()
            else:
                step()
        return float(self._losses[0])

    def _bind(self, product: Product, rows: int) -> Callable[[], object]:
        target, left, right = (self._tensor(part, rows) for part in (product.target, product.left, product.right))
        left, right = left.T if product.transpose_left else left, right.T if product.transpose_right else right
        return partial(torch.mm, left, right, out=target)

    def _tensor(self, part: Columns | Tensor, rows: int) -> Tensor:
        if isinstance(part, Tensor):
            return part
        buffer, start = part.buffer, self._offsets[part.buffer]
        memory = torch.from_numpy(self._workspace[start : start + (buffer.rows or rows) * buffer.stride])
        values = memory.view(torch.bfloat16 if buffer.narrow else torch.float32)
        return values.view(-1, buffer.width)[:, part.start : part.start + part.width]

    def _matrix(self, operand: Operand) -> Matrix:
        if isinstance(operand, Columns):
            buffer = operand.buffer
            start = self._offsets[buffer] + operand.start * buffer.stride // buffer.width
            return Matrix(address(self._workspace) + start, buffer.stride, buffer.narrow)
        tensor = self.gradients[operand.tensor.data_ptr()] if operand.gradient else operand.tensor
        return Matrix(tensor.data_ptr(), operand.stride, False)
