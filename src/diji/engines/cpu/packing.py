"""Weights in the form that the kernels read."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from diji.engines.cpu.kernels.instructions import BLOCK, NARROW_LENGTH, PAIRED_WEIGHTS, PANEL, padded
from diji.engines.cpu.kernels.target import TARGET
from diji.engines.cpu.memory import ALIGNMENT, Bytes, allocate

PACKED_COLUMNS = 2048
"""Columns converted at a time, which bounds the float copies that packing makes."""
SLAB_BYTES = 128 << 20
"""So large that freeing one gives its memory back to the system, and joining them needs no second copy."""


class Blob:
    """Arrays laid end to end."""

    def __init__(self) -> None:
        self.slabs = [bytearray()]
        self.size = 0

    def add(self, tensor: Tensor, aligned: bool = True) -> int:
        offset = padded(self.size, ALIGNMENT) if aligned else self.size
        if len(self.slabs[-1]) >= SLAB_BYTES:
            self.slabs.append(bytearray())
        self.slabs[-1] += bytes(offset - self.size)
        self.slabs[-1] += tensor.detach().contiguous().numpy().reshape(-1).view(np.uint8).data
        self.size = offset + tensor.nbytes
        return offset

    def join(self) -> Bytes:
        joined, end = allocate(self.size), self.size
        while self.slabs:
            start = end - len(self.slabs[-1])
            joined[start:end], end = np.frombuffer(self.slabs.pop(), np.uint8), start
        return joined


def in_parts(matrix: Tensor, rows: int = PACKED_COLUMNS) -> Iterator[Tensor]:
    """A matrix that is still in its file is then never in memory whole."""
    return (matrix[start : start + rows] for start in range(0, len(matrix), rows))


def widened(tensor: Tensor) -> Tensor:
    """Zeros after the last axis, up to whole blocks."""
    return functional.pad(tensor, (0, -tensor.shape[-1] % BLOCK))


def hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix


def balance_for(weights: Sequence[Tensor], input_sizes: Tensor) -> Tensor:
    """A factor for each input feature, by which the input is multiplied and the weights are divided.

    After the rotation, the product's rounding error grows with the lengths of both vectors, and the product of
    those is least when each feature is as large on one side as on the other. The random signs keep a mean that all
    features share, as after a ReLU, from gathering in one output of the rotation.
    """
    parts = (part for weight in weights for part in in_parts(weight, 1 << 16))
    weight_sizes = torch.stack([part.norm(dim=0, dtype=torch.float32) for part in parts]).norm(dim=0)
    balance = (_relative(weight_sizes) / _relative(input_sizes)).sqrt()
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(balance))
    return balance * torch.from_numpy(signs)


def _relative(sizes: Tensor) -> Tensor:
    return (sizes / sizes.mean().clamp(min=1e-30)).clamp(min=0.05)


def add_panels(
    blob: Blob, weight: Tensor, bias: Tensor | None, balance: Tensor, usual: Tensor | None, paired: bool, aligned: bool
) -> int:
    """Pack a linear layer for inputs that `Quantise` made with this balance. Returns its offset.

    The bias makes up for the weights' rounding on the `usual` input, which would otherwise shift every result alike.
    """
    offsets, rotation = [], hadamard() / BLOCK
    for start in range(0, len(weight), PACKED_COLUMNS):
        columns = widened(weight[start : start + PACKED_COLUMNS].float().contiguous() / balance)
        biases = torch.zeros(len(columns)) if bias is None else bias[start : start + PACKED_COLUMNS].float()
        columns = functional.pad(columns, (0, 0, 0, -len(columns) % BLOCK))
        rotated = (columns.view(-1, BLOCK) @ rotation).view_as(columns)
        scales = _scales(rotated, PAIRED_WEIGHTS if paired else 127)
        integers = (rotated / scales[:, None]).round()
        starts, body = _starts_and_body(integers.to(torch.int8), paired)
        biases = widened(biases)
        if usual is not None:
            rotated_input = (widened(usual * balance).view(-1, BLOCK) @ hadamard()).flatten()
            biases = biases + (rotated.double() - integers * scales[:, None]).mul(rotated_input).sum(dim=1).float()
        body = body.reshape(len(body) // PANEL, PANEL, -1, 4).transpose(1, 2)
        parts = [part.reshape(len(body), -1).view(torch.uint8) for part in (starts, scales, biases, body)]
        offsets.append(blob.add(torch.cat(parts, dim=1), aligned=aligned and start == 0))
    return offsets[0]


def _starts_and_body(integers: Tensor, paired: bool) -> tuple[Tensor, Tensor]:
    """Activations come with an offset. Each column's sum starts at minus what that adds to it."""
    offset = TARGET.activation_offset
    if paired:
        first, second = integers.view(len(integers), -1, 2, 4).unbind(2)
        starts = -((second.int() + offset) * first).sum(dim=(1, 2), dtype=torch.int32)
        return starts, torch.stack([first ^ -offset, second], dim=2)  # so that in a₁ + w₀ the offsets cancel
    pairs = integers.view(len(integers), -1, BLOCK // 4, 2, 2)
    narrow_starts = -offset * pairs.sum(dim=(2, 4), dtype=torch.int32)
    starts = narrow_starts.sum(dim=(1, 2), dtype=torch.int32)
    if TARGET.narrow_sums:
        return 0 * starts, torch.cat([narrow_starts.short().view(torch.int8)[:, :, None], pairs.flatten(3)], dim=2)
    return starts, integers


def _scales(columns: Tensor, limit: int) -> Tensor:
    scales = columns.abs().amax(dim=1) / limit
    if TARGET.narrow_sums:
        pairs = columns.view(len(columns), -1, BLOCK // 4, 2, 2)
        scales = scales.maximum(pairs.square().sum(dim=(2, 4)).amax(dim=(1, 2)).sqrt() / NARROW_LENGTH)
        # vpmaddubsw saturates, but not on 255 times a pair that adds up to 128 at most once it is rounded.
        scales = scales.maximum((columns[:, ::2] + columns[:, 1::2]).abs().amax(dim=1) / 127)
    return scales.clamp(min=1e-30)
