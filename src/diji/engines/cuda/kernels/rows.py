"""What happens to each token alone, between two products."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from diji.engines import functions
from diji.engines.cuda.kernels import Number, Pointer, Tile, overlapping, wait_for_inputs
from diji.engines.graph import Norm

RELU, GELU, GELU_TANH, TANH = map(tl.constexpr, (functions.RELU, functions.GELU, functions.GELU_TANH, functions.TANH))
TILE = 2048
"""Values for one program."""


def whole_rows(width: int) -> dict[str, Any]:
    """A kernel's options, for tiles that hold rows from end to end."""
    block = triton.next_power_of_2(width)
    return {"WIDTH": width, "BLOCK": block, "ROWS": max(1, TILE // block), "num_warps": min(16, max(4, block // 512))}


def tiles(rows: int, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    """A kernel's grid and options, for tiles that may hold any part of a row."""
    block = min(512, triton.next_power_of_2(width))
    grid = triton.cdiv(rows, TILE // block), triton.cdiv(width, block)
    return grid, {"WIDTH": width, "BLOCK": block, "ROWS": TILE // block}


@triton.jit
def tile(number: Number, rows: Number, WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr) -> Tile:
    row = number.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    return row, column, (row < rows) & (column < WIDTH)


@triton.jit
def _mixed(bits: Tile) -> Tile:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@triton.jit
def dropped(x: Tile, places: Tile, seed: Pointer, key: Number, probability: Number) -> Tile:
    """The mask is a hash of the place, so the backward pass works it out again and nothing stores it."""
    start = _mixed((tl.load(seed) + key).to(tl.uint32))
    draws = _mixed(places.to(tl.uint32) * 0x9E3779B1 + start) >> 8
    return tl.where(draws.to(tl.float32) >= probability * 16777216.0, x * (1 / (1 - probability)), 0.0)


@triton.jit
def standardised(x: Tile, real: Tile, eps: Number, WIDTH: tl.constexpr, CENTRE: tl.constexpr) -> Tile:
    """Also gives the factor that each row was multiplied by."""
    if CENTRE:
        x = tl.where(real, x - tl.sum(x, 1)[:, None] / WIDTH, 0.0)
    factor = tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + eps)
    return x * factor, factor


@triton.jit(do_not_specialize=["key", "rows"])
def _add_norm(
    source: Pointer,
    residual: Pointer,
    total: Pointer,
    wide: Pointer,
    narrow: Pointer,
    weight: Pointer,
    bias: Pointer,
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
    row, column, real = tile(tl.program_id(0), rows, WIDTH, BLOCK, ROWS)
    places = row * WIDTH + column
    x = tl.load(source + places, real, 0.0).to(tl.float32)
    if seed is not None:
        x = dropped(x, places, seed, key, probability)
    if residual is not None:
        x += tl.load(residual + places, real, 0.0).to(tl.float32)
    if total is not None:
        tl.store(total + places, x, real)
    if weight is not None:
        x, _ = standardised(x, real, eps, WIDTH, CENTRE)
        x *= tl.load(weight + column, column < WIDTH).to(tl.float32)
        if bias is not None:
            x += tl.load(bias + column, column < WIDTH).to(tl.float32)
        if wide is not None:
            tl.store(wide + places, x, real)
        if narrow is not None:
            tl.store(narrow + places, x, real)


Mask = tuple[Tensor | None, int, float]
"""Dropout's seed, a key that tells its places apart, and its probability."""
NO_MASK: Mask = (None, 0, 0.0)


def norm_parts(norm: Norm | None) -> tuple[Tensor | None, Tensor | None, float, bool]:
    return (norm.weight, norm.bias, norm.eps, norm.centre) if norm else (None, None, 0.0, False)


def add_norm(
    source: Tensor, residual: Tensor | None, mask: Mask, norm: Norm | None, outputs: tuple[Tensor | None, ...]
) -> None:
    """`outputs` get residual + dropout(source), and then twice its norm. All are contiguous."""
    weight, bias, eps, centre = norm_parts(norm)
    options = whole_rows(source.shape[1] if weight is None else len(weight))
    rows = source.numel() // options["WIDTH"]
    grid = (triton.cdiv(rows, options["ROWS"]),)
    _add_norm[grid](source, residual, *outputs, weight, bias, *mask, eps, rows, centre, **options)


@triton.jit
def activation(x: Tile, FUNCTION: tl.constexpr) -> Tile:
    """Its value and its slope."""
    if FUNCTION == RELU:
        value, slope = tl.where(x < 0, 0.0, x), (x > 0).to(tl.float32)
    elif FUNCTION == TANH:
        value = 2 * tl.sigmoid(2 * x) - 1
        slope = 1 - value * value
    elif FUNCTION == GELU:
        share = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        value, slope = x * share, share + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
    else:  # x * sigmoid(a x + b x³)
        a: tl.constexpr = 1.5957691216057308 if FUNCTION == GELU_TANH else 1.0
        b: tl.constexpr = 0.0713548162726003 if FUNCTION == GELU_TANH else 0.0
        share = tl.sigmoid(x * (a + b * x * x))
        value, slope = x * share, share + x * share * (1 - share) * (a + 3 * b * x * x)
    return value, slope


@triton.jit(do_not_specialize=["rows"])
def _activate(
    source: Pointer,
    other: Pointer,
    target: Pointer,
    source_stride: Number,
    other_stride: Number,
    rows: Number,
    FUNCTION: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column, real = tile(tl.program_id(0), rows, WIDTH, BLOCK, ROWS)
    x, _ = activation(tl.load(source + row * source_stride + column, real, 0.0).to(tl.float32), FUNCTION)
    if other is not None:
        x *= tl.load(other + row * other_stride + column, real, 0.0).to(tl.float32)
    tl.store(target + row * WIDTH + column, x, real)


def activate(source: Tensor, other: Tensor | None, function: int, target: Tensor) -> None:
    """function(source) * other."""
    grid, options = tiles(*source.shape)
    _activate[grid](source, other, target, *strides(source, other), len(source), function, **options)


@triton.jit(do_not_specialize=["rows"])
def _rotate(
    source: Pointer,
    target: Pointer,
    positions: Pointer,
    cosines: Pointer,
    sines: Pointer,
    partners: Pointer,
    source_stride: Number,
    target_stride: Number,
    sign: Number,
    rows: Number,
    D_K: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    wait_for_inputs(OVERLAPS)
    row, column, real = tile(tl.program_id(0), rows, WIDTH, BLOCK, ROWS)
    angles = tl.load(positions + row, row < rows, 0) * D_K + column % D_K
    partner = tl.load(partners + column, column < WIDTH, 0)
    x = tl.load(source + row * source_stride + column, real, 0.0).to(tl.float32) * tl.load(cosines + angles)
    x += tl.load(source + row * source_stride + partner, real, 0.0).to(tl.float32) * tl.load(sines + angles) * sign
    tl.store(target + row * target_stride + column, x, real)


def rotate(source: Tensor, positions: Tensor, tables: tuple[Tensor, ...], target: Tensor, sign: float = 1.0) -> None:
    """source * cosines + source[partners] * sines, by those three `tables`. A `sign` of -1 turns back."""
    grid, options = tiles(*source.shape)
    sizes = *strides(source, target), sign, len(source), tables[0].shape[1]
    _rotate[grid](source, target, positions, *tables, *sizes, **options, **overlapping(target))


def strides(*tensors: Tensor | None) -> list[int]:
    """From row to row: a tensor may be some of the columns of a wider one."""
    return [0 if tensor is None else tensor.stride(0) for tensor in tensors]
