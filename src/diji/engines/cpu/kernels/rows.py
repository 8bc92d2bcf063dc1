"""Kernels that take one token's row at a time."""

import math
from functools import partial, reduce

from numba import types

from diji.engines.cpu.kernels.instructions import (
    BLOCK,
    NARROW_LENGTH,
    PAIRED_ACTIVATIONS,
    Elementwise,
    Lookup,
    Normalise,
    Quantise,
    Shuffle,
)
from diji.engines.cpu.kernels.product import add_own_terms
from diji.engines.cpu.kernels.target import LANES, TARGET
from diji.engines.cpu.kernels.vectors import (
    FLOATS,
    ROUNDER,
    Builder,
    Value,
    Vector,
    as_ints,
    call,
    emit_fma,
    emit_maximum,
    exp,
    floats,
    fma,
    gather,
    ints,
    kernel,
    lane_numbers,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    primitive,
    read_at,
    shuffled,
    splat,
    splat_int,
    store,
    store_first,
    store_low_bytes,
    total,
    where,
    write_at,
)
from diji.engines.functions import ADD, GELU, GELU_TANH, MULTIPLY, RELU, SCALE, TANH

ACTIVATION_OFFSET = TARGET.activation_offset


@kernel
def lookup(op: Lookup, row: int, tables: int, index: int) -> None:
    source, target = floats(tables + op.table + 4 * index * op.width), floats(row + op.target)
    for repeat in range(op.repeats):
        for i in range(0, op.width, LANES):
            store_first(target, repeat * op.width + i, op.width - i, load(source, i))


@kernel
def elementwise(op: Elementwise, row: int) -> None:
    target, source, other = floats(row + op.target), floats(row + op.source), floats(row + op.other)
    if op.function == RELU:
        for i in range(0, op.width, LANES):
            store(target, i, maximum(splat(0.0), load(source, i)))
    elif op.function == ADD:
        for i in range(0, op.width, LANES):
            store(target, i, load(source, i) + load(other, i))
    elif op.function == MULTIPLY:
        for i in range(0, op.width, LANES):
            store(target, i, load(source, i) * load(other, i))
    elif op.function == SCALE:
        for i in range(0, op.width, LANES):
            store(target, i, load(source, i) * op.factor)
    elif op.function == TANH:
        for i in range(0, op.width, LANES):
            store(target, i, tanh(load(source, i)))
    else:
        a, b, c = sigmoid_terms(op.function)
        for i in range(0, op.width, LANES):
            x = load(source, i)
            store(target, i, x / inverse_sigmoid(x, a, b, c))


@kernel
def sigmoid_terms(function: int) -> tuple[float, float, float]:
    """Swish and both GELUs are x * sigmoid(a x + b x³ + c x⁵); for the exact GELU that is a fit, within 3e-5."""
    if function == GELU:
        return 1.595015768, 0.0740112921, -0.000703033579
    if function == GELU_TANH:
        return 1.5957691216, 0.0713548163, 0.0
    return 1.0, 0.0, 0.0


@kernel
def inverse_sigmoid(x: Vector, a: float, b: float, c: float) -> Vector:
    """1 / sigmoid(a x + b x³ + c x⁵)."""
    square = minimum(x * x, splat(50.0))
    negated = x * fma(fma(square, splat(-c), splat(-b)), square, splat(-a))
    return exp(minimum(negated, splat(40.0))) + 1.0


@kernel
def tanh(x: Vector) -> Vector:
    return 2.0 / inverse_sigmoid(x, 2.0, 0.0, 0.0) - 1.0


@kernel
def shuffle(op: Shuffle, row: int, weights: int) -> None:
    target, source, order = floats(row + op.target), floats(row + op.source), ints(weights + op.order)
    for i in range(0, op.width, LANES):
        store(target, i, gather(source, load(order, i)))


@kernel
def normalise(op: Normalise, row: int, weights: int) -> None:
    weight, bias = floats(weights + op.weight), floats(weights + op.bias)
    whole = op.width & -(2 * LANES)
    for repeat in range(op.repeats):
        start = row + 4 * repeat * op.width
        source, target = floats(start + op.source), floats(start + op.target)
        mean = 0.0
        if op.centre:
            sums = more = splat(0.0)
            for i in range(0, whole, 2 * LANES):
                sums, more = sums + load(source, i), more + load(source, i + LANES)
            for i in range(whole, op.width, LANES):
                sums += load_first(source, i, op.width - i)
            mean = total(sums + more) / op.width
        sums = more = splat(0.0)
        for i in range(0, whole, 2 * LANES):
            x, y = load(source, i) - mean, load(source, i + LANES) - mean
            sums, more = fma(x, x, sums), fma(y, y, more)
        squares = float(total(sums + more))
        for i in range(whole, op.width):
            squares += (source[i] - mean) * (source[i] - mean)
        scale = 1 / math.sqrt(squares / op.width + op.eps)
        for i in range(0, op.width, LANES):
            store_first(target, i, op.width - i, fma((load(source, i) - mean) * scale, load(weight, i), load(bias, i)))


@primitive(FLOATS, types.int64, types.int64, types.int64)
def _rotate_block(b: Builder, source: Value, balance: Value, target: Value) -> Value:
    """target = Hadamard × (source * balance), by butterflies. The result's largest lane sets the scale."""
    places = range(0, 4 * BLOCK, 4 * LANES)
    block = [b.fmul(read_at(b, source, at, FLOATS.llvm), read_at(b, balance, at, FLOATS.llvm)) for at in places]
    for distance in (1 << bit for bit in range(BLOCK.bit_length() - 1)):
        if distance < LANES:
            signs = FLOATS.llvm([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
            partners = [lane ^ distance for lane in range(LANES)]
            block = [emit_fma(b, vector, signs, shuffled(b, vector, partners)) for vector in block]
        else:
            apart = distance // LANES
            block = [(b.fsub if i & apart else b.fadd)(block[i & ~apart], block[i | apart]) for i in range(len(block))]
    for at, vector in zip(places, block, strict=True):
        write_at(b, target, at, vector)
    sizes = [call(b, f"llvm.fabs.v{LANES}f32", FLOATS.llvm, vector) for vector in block]
    if TARGET.narrow_sums:  # lanes 0, 1, 4 and 5 meet in one sum, and the rest in the other
        squares = reduce(lambda sums, vector: emit_fma(b, vector, vector, sums), block, FLOATS.llvm(None))
        for distance in (1, 4):
            squares = b.fadd(squares, shuffled(b, squares, [lane ^ distance for lane in range(LANES)]))
        length = call(b, f"llvm.sqrt.v{LANES}f32", FLOATS.llvm, squares)
        sizes.append(b.fmul(length, FLOATS.llvm([127 / NARROW_LENGTH] * LANES)))
    return reduce(partial(emit_maximum, b), sizes)


@kernel
def quantise(op: Quantise, row: int, weights: int, paired: int, scratch: int) -> None:
    """The rotation spreads an outlier over its block, so that one scale serves the whole row."""
    depth = (op.width + BLOCK - 1) & -BLOCK
    for i in range(op.width, depth):
        floats(row + op.source)[i] = 0.0
    sizes = splat(1e-30)
    for at in range(0, 4 * depth, 4 * BLOCK):
        sizes = maximum(sizes, _rotate_block(row + op.source + at, weights + op.balance + at, scratch + at))
    size, limit = largest(sizes), PAIRED_ACTIVATIONS if paired else 127
    floats(row + op.target + depth)[0] = size / limit
    scale, rounder = splat(limit / size), splat(ROUNDER + ACTIVATION_OFFSET)
    for i in range(0, depth, LANES):
        store_low_bytes(row + op.target + i, as_ints(fma(load(floats(scratch), i), scale, rounder)))
    if paired:
        sums = splat_int(0)
        for i in range(0, depth, BLOCK):
            sums = add_own_terms(sums, row + op.target + i)
        ints(row + op.target + depth)[1] = total(where((lane_numbers() & 1) < 1, sums, splat_int(0)))
