"""A product for very few tokens, with the norm before it and the activation after it.

Such a step waits on launches and on the weights' way from memory. So each program asks for its weights at once, and
works out the whole norm for itself while they come.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, overlapping, wait_for_inputs
from diji.engines.cuda.kernels.rows import activation, norm_parts, standardised
from diji.engines.graph import Norm

DEEPEST = 16384
WEIGHTS, WARPS = 8192, 4
"""The weights that a program holds, unless that would leave processors idle."""


@triton.jit
def _thin_product(
    source: Pointer,
    residual: Pointer,
    total: Pointer,
    normed: Pointer,
    weights: Pointer,
    biases: Pointer,
    target: Pointer,
    factor: Number,
    gain: Pointer,
    shift: Pointer,
    eps: Number,
    CENTRE: tl.constexpr,
    FUNCTION: tl.constexpr,
    GATED: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    row, features = tl.program_id(1), tl.arange(0, BLOCK)[None, :]
    columns, real = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), features < DEPTH
    own, inside = weights + columns.to(tl.int64)[:, None] * DEPTH + features, (columns < WIDTH)[:, None] & real
    first = tl.load(own, inside, 0.0)
    if GATED:
        second = tl.load(own + WIDTH * DEPTH, inside, 0.0)
    wait_for_inputs(OVERLAPS)

    places, stores = row * DEPTH + features, features < tl.where(tl.program_id(0) == 0, DEPTH, 0)
    x = tl.load(source + places, real, 0.0).to(tl.float32)
    if residual is not None:
        x += tl.load(residual + places, real, 0.0).to(tl.float32)
    if total is not None:
        tl.store(total + places, x, stores)
    if gain is not None:
        gains = tl.load(gain + features, real, 0.0).to(tl.float32)
        x, _ = standardised(x, real, eps, DEPTH, CENTRE)
        x *= gains
        if shift is not None:
            x += tl.load(shift + features, real, 0.0).to(tl.float32)
        if normed is not None:
            tl.store(normed + places, x, stores)

    y = tl.sum(first.to(tl.float32) * x, 1) * factor
    if biases is not None:
        y += tl.load(biases + columns, columns < WIDTH, 0.0).to(tl.float32)
    if FUNCTION is not None:
        y, _slope = activation(y, FUNCTION)
    if GATED:
        other = tl.sum(second.to(tl.float32) * x, 1) * factor
        if biases is not None:
            other += tl.load(biases + WIDTH + columns, columns < WIDTH, 0.0).to(tl.float32)
        y *= other
    tl.store(target + row * WIDTH + columns, y, columns < WIDTH)


def thin_product(
    stream: list[Tensor | None],
    norm: Norm | None,
    matrix: tuple[Tensor, Tensor | None],
    factor: float,
    function: int | None,
    gated: bool,
    target: Tensor,
) -> None:
    """`stream` has the source and the residual, and then places for their sum and for its norm. All are contiguous."""
    (rows, width), depth = target.shape, matrix[0].shape[1]
    block = triton.next_power_of_2(depth)
    processors = torch.cuda.get_device_properties(target.device).multi_processor_count
    columns = max(1, min(WEIGHTS // block, triton.next_power_of_2(width // processors)))
    sizes, warps = (depth, width, block, columns), max(WARPS, block // 1024)
    _thin_product[triton.cdiv(width, columns), rows](
        *stream,
        *matrix,
        target,
        factor,
        *norm_parts(norm),
        function,
        gated,
        *sizes,
        **overlapping(target),
        num_warps=warps,
    )
