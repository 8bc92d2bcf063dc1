"""The optimisers' elementwise parts, each in one pass that also clears the gradient and rewrites the narrow weights.

`step` holds the learning rate and the step's number, and `scale` the factor on the gradient. If that is not a number,
the weights and the optimiser's state stay as they are.
"""

import triton
import triton.language as tl

from diji.engines.cuda.kernels import Number, Pointer, Tile

BLOCK = tl.constexpr(1024)


@triton.jit
def _places(count: Number, scale: Pointer) -> Tile:
    """Also which of them exist, which of them change, and the scale."""
    places, factor = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), tl.load(scale)
    return places, places < count, places < tl.where(factor == factor, count, 0), factor


@triton.jit
def _clear(gradient: Pointer, real: Tile) -> None:
    tl.debug_barrier()  # the thread that clears a value need not be the one that reads it
    tl.store(gradient, 0.0, real)


@triton.jit
def _move(values: Pointer, narrow: Pointer, direction: Tile, rate: Number, decay: Number, changing: Tile) -> None:
    moved = tl.load(values, changing) * (1 - rate * decay) - rate * direction
    tl.store(values, moved, changing)
    tl.store(narrow, moved, changing)


@triton.jit
def adamw(
    values: Pointer,
    narrow: Pointer,
    gradient: Pointer,
    momentum: Pointer,
    squares: Pointer,
    step: Pointer,
    scale: Pointer,
    count: Number,
    beta1: Number,
    beta2: Number,
    eps: Number,
    decay: Number,
) -> None:
    places, real, changing, factor = _places(count, scale)
    given, number = tl.load(gradient + places, real, 0.0) * factor, tl.load(step + 1)
    first = tl.load(momentum + places, real, 0.0) * beta1 + given * (1 - beta1)
    second = tl.load(squares + places, real, 0.0) * beta2 + given * given * (1 - beta2)
    _clear(gradient + places, real)
    tl.store(momentum + places, first, changing)
    tl.store(squares + places, second, changing)
    size = tl.sqrt(second / (1 - tl.exp(number * tl.log(beta2)))) + eps
    direction = first / (1 - tl.exp(number * tl.log(beta1))) / size
    _move(values + places, narrow + places, direction, tl.load(step), decay, changing)


@triton.jit
def nesterov(ahead: Pointer, gradient: Pointer, momentum: Pointer, scale: Pointer, count: Number, beta: Number) -> None:
    places, real, changing, factor = _places(count, scale)
    given = tl.load(gradient + places, real, 0.0) * factor
    moved = tl.load(momentum + places, real, 0.0) * beta + given
    _clear(gradient + places, real)
    tl.store(momentum + places, moved, changing)
    tl.store(ahead + places, given + beta * moved, real)


@triton.jit
def move(
    values: Pointer,
    narrow: Pointer,
    update: Pointer,
    step: Pointer,
    scale: Pointer,
    count: Number,
    size: Number,
    decay: Number,
) -> None:
    places, real, changing, _ = _places(count, scale)
    direction = tl.load(update + places, real, 0.0).to(tl.float32) * size
    _move(values + places, narrow + places, direction, tl.load(step), decay, changing)
