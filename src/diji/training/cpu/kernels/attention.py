"""Attention within each sentence of a packed batch, forward and backward.

Queries are taken LANES at a time, and their scores are kept as one vector for each key, so that the softmax and its
gradient never add across lanes. The backward pass works the weights out again.
"""

from numba import types
from numba.core import cgutils

from diji.engines.cpu.kernels.instructions import NONE
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    F32,
    FLOATS,
    I64,
    INTS,
    Builder,
    Value,
    broadcast,
    emit_fma,
    exp,
    floats,
    fma,
    inlined,
    kernel,
    lane_numbers,
    load,
    longs,
    maximum,
    primitive,
    read_at,
    splat,
    store,
    where,
    write_at,
)
from diji.training.cpu.kernels.instructions import Attend, Frame, Matrix, get, matrix, put, side_of

TILE = 8
"""Rows of a product that are summed at once. It may read and write as many past a matrix's last."""
VECTOR = 4 * LANES
HIDDEN = -1e30


def scratch_bytes(longest: int, d_k: int) -> int:
    return 4 * 12 * (longest + 2 * LANES) * max(d_k, LANES)


@primitive(types.void, *[types.int64] * 8)
def _tile(
    b: Builder,
    target: Value,
    left: Value,
    down: Value,
    along: Value,
    right: Value,
    stride: Value,
    depth: Value,
    add: Value,
) -> None:
    rows = [(b.add(target, b.mul(stride, I64(row))), b.add(left, b.mul(down, I64(row)))) for row in range(TILE)]
    adding, zero = b.icmp_signed("!=", add, I64(0)), FLOATS.llvm(None)
    sums = [cgutils.alloca_once_value(b, b.select(adding, read_at(b, out, 0, FLOATS.llvm), zero)) for out, _ in rows]
    with cgutils.for_range(b, depth) as loop:
        vector, step = read_at(b, b.add(right, b.mul(loop.index, stride)), 0, FLOATS.llvm), b.mul(loop.index, along)
        for running, (_, start) in zip(sums, rows, strict=True):
            b.store(emit_fma(b, broadcast(b, read_at(b, b.add(start, step), 0, F32)), vector, b.load(running)), running)
    for running, (out, _) in zip(sums, rows, strict=True):
        write_at(b, out, 0, b.load(running))


@kernel
def _multiply(
    target: int, left: int, down: int, along: int, right: int, rows: int, depth: int, width: int, add: int
) -> None:
    """target (+)= left × right. The left's strides are `down` and `along`; the other two are dense."""
    for row in range(0, rows, TILE):
        for at in range(0, 4 * width, VECTOR):
            _tile(target + 4 * row * width + at, left + row * down, down, along, right + at, 4 * width, depth, add)


@primitive(types.void, types.int64, types.int64, types.int64)
def _transpose_square(b: Builder, target: Value, source: Value, stride: Value) -> None:
    rows = [read_at(b, b.add(source, b.mul(stride, I64(row))), 0, FLOATS.llvm) for row in range(LANES)]
    half = LANES // 2
    weaves = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            b.shuffle_vector(rows[row], rows[row + half], INTS.llvm(weave)) for row in range(half) for weave in weaves
        ]
    for row, vector in enumerate(rows):
        write_at(b, target, row * VECTOR, vector)


@kernel
def _read(target: int, source: Matrix, first: int, rows: int, column: int, d_k: int, scale: float) -> None:
    for row in range(rows):
        for i in range(0, d_k, LANES):
            store(floats(target), row * d_k + i, get(source, first + row, column + i) * scale)


@kernel
def _write(target: Matrix, first: int, rows: int, column: int, source: int, d_k: int, scale: float) -> None:
    for row in range(rows):
        for i in range(0, d_k, LANES):
            put(target, first + row, column + i, load(floats(source), row * d_k + i) * scale)


@kernel
def _clear(start: int, size: int) -> None:
    for i in range(0, size // 4, LANES):
        store(floats(start), i, splat(0.0))


@kernel
def _against_each(scores: int, stored: int, count: int, block: int, rows: int, d_k: int, columns: int) -> None:
    """scores[j] = the products of stored[j] with each of the block's rows."""
    _clear(block + 4 * rows * d_k, 4 * (LANES - rows) * d_k)
    for i in range(0, d_k, LANES):
        _transpose_square(columns + i * VECTOR, block + 4 * i, 4 * d_k)
    _multiply(scores, stored, 4 * d_k, 4, columns, count, d_k, LANES, 0)


@inlined
def _softmax(op: Attend, scores: int, keys: int, first_query: int, biases: int) -> None:
    top, sums = splat(HIDDEN), splat(0.0)
    for key in range(keys):
        score, distance = load(floats(scores), key * LANES), (key - first_query) - lane_numbers()
        if op.bias != NONE:
            score += load(floats(biases), -key)
        score = where(distance < op.ahead, where(distance > -op.behind, score, splat(HIDDEN)), splat(HIDDEN))
        top = maximum(score, top)
        store(floats(scores), key * LANES, score)
    for at in range(0, keys * LANES, LANES):
        odds = exp(load(floats(scores), at) - top)
        sums += odds
        store(floats(scores), at, odds)
    share = 1.0 / sums
    for at in range(0, keys * LANES, LANES):
        store(floats(scores), at, load(floats(scores), at) * share)


@inlined
def _softmax_backward(weights: int, gradient: int, keys: int, bias_gradients: int) -> None:
    """Turns the gradient of the weights into that of the scores."""
    mean = splat(0.0)
    for at in range(0, keys * LANES, LANES):
        mean = fma(load(floats(weights), at), load(floats(gradient), at), mean)
    for key in range(keys):
        result = load(floats(weights), key * LANES) * (load(floats(gradient), key * LANES) - mean)
        store(floats(gradient), key * LANES, result)
        if bias_gradients:
            store(floats(bias_gradients), -key, load(floats(bias_gradients), -key) + result)


@inlined
def _head(op: Attend, frame: Frame, head: int, first: int, length: int, keys: int, area: int) -> None:
    """One head of one sentence. The scratch's first four areas hold the keys, the values and their gradients."""
    k, v, k_gradient, v_gradient = (
        frame.scratch,
        frame.scratch + area,
        frame.scratch + 2 * area,
        frame.scratch + 3 * area,
    )
    q, columns, result, weights = k + 4 * area, k + 5 * area, k + 6 * area, k + 7 * area
    given, gradient, biases, bias_gradients = k + 8 * area, k + 9 * area, k + 10 * area, k + 11 * area
    d_k, column, learns_bias = op.d_k, head * op.d_k, op.bias_gradient != NONE
    if op.bias != NONE:  # laid out by query position minus key position, so that a key's biases are one vector
        table = floats(matrix(frame, op.bias).address)
        _clear(bias_gradients, 4 * (keys + length + LANES))
        for i in range(keys + length + LANES):
            floats(biases)[i] = table[head * (2 * op.reach + 1) + min(max(keys - i, -op.reach), op.reach) + op.reach]
    for start in range(0, length, LANES):
        rows, row = min(LANES, length - start), first + start
        seen, origin = min(keys, start + rows - 1 + op.ahead), 4 * (keys + start)
        _read(q, matrix(frame, op.inputs), row, rows, column, d_k, op.scale)
        _against_each(weights, k, seen, q, rows, d_k, columns)
        _softmax(op, weights, seen, start, biases + origin)
        if op.gradients == NONE:
            _multiply(result, weights, 4, VECTOR, v, rows, seen, d_k, 0)
            _write(matrix(frame, op.target), row, rows, column, result, d_k, 1.0)
            continue
        _read(given, matrix(frame, op.target), row, rows, column, d_k, 1.0)
        _against_each(gradient, v, seen, given, rows, d_k, columns)
        _softmax_backward(weights, gradient, seen, bias_gradients + origin if learns_bias else 0)
        # A causal block skips later keys, but a tile runs past the last that it sees.
        _clear(weights + seen * VECTOR, TILE * VECTOR)
        _clear(gradient + seen * VECTOR, TILE * VECTOR)
        _multiply(v_gradient, weights, VECTOR, 4, given, seen, rows, d_k, 1)
        _multiply(k_gradient, gradient, VECTOR, 4, q, seen, rows, d_k, 1)
        _multiply(result, gradient, 4, VECTOR, k, rows, seen, d_k, 0)
        _write(matrix(frame, op.gradients), row, rows, column, result, d_k, op.scale)
    if learns_bias:
        table = floats(matrix(frame, op.bias_gradient).address)
        for i in range(keys + length):
            at = head * (2 * op.reach + 1) + min(max(keys - i, -op.reach), op.reach) + op.reach
            table[at] += floats(bias_gradients)[i]


@kernel
def _clear_rows(target: Matrix, first: int, last: int, width: int) -> None:
    for row in range(first, last):
        for i in range(0, width, LANES):
            put(target, row, i, splat(0.0))


@kernel
def attend(op: Attend, frame: Frame) -> None:
    side, key_side, d_k = side_of(frame, op.side), side_of(frame, op.key_side), op.d_k
    starts, key_starts, group = longs(side.starts), longs(key_side.starts), op.heads // op.kv_heads
    backward = op.gradients != NONE
    for sentence in range(frame.sentences):
        first, first_key = starts[sentence], key_starts[sentence]
        length, keys = starts[sentence + 1] - first, key_starts[sentence + 1] - first_key
        area = 4 * (max(length, keys) + 2 * LANES) * d_k
        for kv_head in range(op.kv_heads):
            for part in range(2):
                _read(
                    frame.scratch + part * area,
                    matrix(frame, op.inputs + 1 + part),
                    first_key,
                    keys,
                    kv_head * d_k,
                    d_k,
                    1.0,
                )
                _clear(frame.scratch + (2 + part) * area, 4 * keys * d_k * backward)
            for head in range(kv_head * group, (kv_head + 1) * group):
                _head(op, frame, head, first, length, keys, area)
            for part in range(2 * backward):
                gradient = matrix(frame, op.gradients + 1 + part)
                _write(gradient, first_key, keys, kv_head * d_k, frame.scratch + (2 + part) * area, d_k, 1.0)
    written = matrix(frame, op.gradients if backward else op.target)
    _clear_rows(written, starts[frame.sentences], side.rows, op.heads * d_k)
    for part in range(2 * backward):
        _clear_rows(
            matrix(frame, op.gradients + 1 + part), key_starts[frame.sentences], key_side.rows, op.kv_heads * d_k
        )
