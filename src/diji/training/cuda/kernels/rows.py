"""The gradients of what happens to each token alone."""

import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer
from diji.engines.cuda.kernels.rows import (
    Mask,
    activation,
    dropped,
    norm_parts,
    standardised,
    strides,
    tile,
    tiles,
    whole_rows,
)
from diji.engines.graph import Norm

MOST_PROGRAMS = 1024
"""Of a kernel in which each ends by adding its sums to the same few places."""


@triton.jit(do_not_specialize=["key", "rows"])
def _add_norm_backward(
    normed: Pointer,
    norm_gradient: Pointer,
    more_norm_gradient: Pointer,
    total_gradient: Pointer,
    source_gradient: Pointer,
    residual_gradient: Pointer,
    weight_gradient: Pointer,
    bias_gradient: Pointer,
    weight: Pointer,
    seed: Pointer,
    key: Number,
    probability: Number,
    eps: Number,
    rows: Number,
    CENTRE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    weight_sums, bias_sums = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    number = tl.program_id(0)
    while number * ROWS < rows:
        row, column, real = tile(number, rows, WIDTH, BLOCK, ROWS)
        places, gradient = row * WIDTH + column, tl.zeros((ROWS, BLOCK), tl.float32)
        if weight is not None:
            x, factor = standardised(tl.load(normed + places, real, 0.0).to(tl.float32), real, eps, WIDTH, CENTRE)
            gradient = tl.load(norm_gradient + places, real, 0.0).to(tl.float32)
            if more_norm_gradient is not None:
                gradient += tl.load(more_norm_gradient + places, real, 0.0).to(tl.float32)
            weight_sums += gradient * x
            bias_sums += gradient
            gradient *= tl.load(weight + column, column < WIDTH, 0.0)
            along = x * (tl.sum(gradient * x, 1)[:, None] / WIDTH)
            if CENTRE:
                along += tl.sum(gradient, 1)[:, None] / WIDTH
            gradient = (gradient - along) * factor
        if total_gradient is not None:
            gradient += tl.load(total_gradient + places, real, 0.0).to(tl.float32)
        if residual_gradient is not None:
            tl.store(residual_gradient + places, gradient, real)
        if seed is not None:
            gradient = dropped(gradient, places, seed, key, probability)
        tl.store(source_gradient + places, gradient, real)
        number += tl.num_programs(0)
    features = tl.arange(0, BLOCK)
    if weight_gradient is not None:
        tl.atomic_add(weight_gradient + features, tl.sum(weight_sums, 0), features < WIDTH, sem="relaxed")
    if bias_gradient is not None:
        tl.atomic_add(bias_gradient + features, tl.sum(bias_sums, 0), features < WIDTH, sem="relaxed")


def add_norm_backward(
    normed: Tensor | None,
    given: list[Tensor | None],
    source: Tensor,
    residual: Tensor | None,
    mask: Mask,
    norm: Norm | None,
) -> None:
    """`given` are two terms of the norm's gradient, and the total's. `source` and `residual` get theirs."""
    weight, bias, eps, centre = norm_parts(norm)
    options = whole_rows(source.shape[1] if weight is None else len(weight))
    rows, learnt = source.numel() // options["WIDTH"], (None if one is None else one.grad for one in (weight, bias))
    grid = (min(MOST_PROGRAMS, triton.cdiv(rows, options["ROWS"])),)
    _add_norm_backward[grid](normed, *given, source, residual, *learnt, weight, *mask, eps, rows, centre, **options)


@triton.jit(do_not_specialize=["rows"])
def _activate_backward(
    gradient: Pointer,
    source: Pointer,
    source_gradient: Pointer,
    other: Pointer,
    other_gradient: Pointer,
    gradient_stride: Number,
    source_stride: Number,
    source_gradient_stride: Number,
    other_stride: Number,
    other_gradient_stride: Number,
    rows: Number,
    FUNCTION: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column, real = tile(tl.program_id(0), rows, WIDTH, BLOCK, ROWS)
    value, slope = activation(tl.load(source + row * source_stride + column, real, 0.0).to(tl.float32), FUNCTION)
    given = tl.load(gradient + row * gradient_stride + column, real, 0.0).to(tl.float32)
    if other is not None:
        slope *= tl.load(other + row * other_stride + column, real, 0.0).to(tl.float32)
        tl.store(other_gradient + row * other_gradient_stride + column, given * value, real)
    tl.store(source_gradient + row * source_gradient_stride + column, given * slope, real)


def activate_backward(gradient: Tensor, inputs: list[tuple[Tensor, Tensor]], function: int) -> None:
    """Each input comes with the place for its gradient."""
    tensors = gradient, *inputs[0], *(inputs[1] if len(inputs) > 1 else (None, None))
    grid, options = tiles(*gradient.shape)
    _activate_backward[grid](*tensors, *strides(*tensors), len(gradient), function, **options)


@triton.jit(do_not_specialize=["rows"])
def _add_rows(
    source: Pointer,
    target: Pointer,
    stride: Number,
    rows: Number,
    width: Number,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    sums, start = tl.zeros((ROWS, BLOCK), tl.float32), tl.program_id(0) * ROWS
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    while start < rows:
        row = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        sums += tl.load(source + row * stride + column[None, :], (row < rows) & (column[None, :] < width), 0.0)
        start += tl.num_programs(0) * ROWS
    tl.atomic_add(target + column, tl.sum(sums, 0), column < width, sem="relaxed")


def add_rows(source: Tensor, target: Tensor) -> None:
    """target += the sum of the source's rows."""
    (rows, width), block, each = source.shape, 128, 32
    across = triton.cdiv(width, block)
    grid = min(triton.cdiv(rows, each), triton.cdiv(MOST_PROGRAMS, across)), across
    _add_rows[grid](source, target, source.stride(0), rows, width, block, each)
