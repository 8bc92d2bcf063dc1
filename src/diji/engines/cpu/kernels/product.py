"""The int8 matrix product. One generator writes its inner tile for every instruction set.

A `paired` product uses Winograd's inner product (1968): a₀w₀ + a₁w₁ = (a₀ + w₁)(a₁ + w₀) - a₀a₁ - w₀w₁. The last two
terms are summed once for each row and column, so half the multiplications turn into additions, which Zen 5 runs on
units that are otherwise idle. The sums must fit in a byte, which costs each side one bit.
"""

from collections.abc import Callable
from itertools import chain

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from diji.engines.cpu.kernels.instructions import (
    BLOCK,
    BLOCK_HEADER,
    NONE,
    PANEL,
    PANEL_BLOCK,
    PANEL_HEADER,
    Linear,
    read_frame,
    reader,
)
from diji.engines.cpu.kernels.target import LANES, PAIRING_PAYS, TARGET
from diji.engines.cpu.kernels.vectors import (
    BYTES,
    F32,
    FLOATS,
    I32,
    I64,
    INTS,
    SHORTS,
    Builder,
    Value,
    broadcast,
    call,
    emit_fma,
    emit_halves,
    emit_pair_products,
    emit_prefetch,
    kernel,
    primitive,
    read_at,
    shuffled,
    write_at,
)

TILE_ROWS, PAIRED_TILE_ROWS = TARGET.tile_rows, 5
STREAMING_ROWS = 4
"""With no more rows than this a tile waits for memory, so it fetches every weight just ahead of its use."""
RESIDENT_BYTES = 384 << 10
"""Activations taken at a time, so that they stay in the second-level cache while the panels pass."""

# Each of these adds, in every lane, the dot product of four activations and four weights.


def _dot_vnni(b: Builder, sums: Value, activations: Value, weights: Value) -> Value:
    operand = BYTES if binding.llvm_version_info[0] >= 22 else INTS.llvm
    name = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}"
    return call(b, name, INTS.llvm, sums, b.bitcast(activations, operand), b.bitcast(weights, operand))


def _dot_avx2(b: Builder, sums: Value, activations: Value, weights: Value) -> Value:
    """Two narrow sums to a lane. They may wrap on the way; the weights are packed so that no pair saturates."""
    return b.add(sums, call(b, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, activations, weights))


def _dot_portable(b: Builder, sums: Value, activations: Value, weights: Value) -> Value:
    pairs = b.add(*map(b.mul, emit_halves(b, activations, SHORTS), emit_halves(b, weights, SHORTS), strict=True))
    return b.add(sums, b.add(*emit_halves(b, pairs, INTS.llvm)))


_dot: Callable[[Builder, Value, Value, Value], Value] = {"avx2": _dot_avx2, "portable": _dot_portable}.get(
    TARGET.name, _dot_vnni
)


def _emit_tile(
    b: Builder,
    rows: int,
    paired: bool,
    source: Value,
    stride: Value,
    depth: Value,
    panel: Value,
    target: Value,
    target_stride: Value,
    residual: Value,
    ahead: Value,
    pace: Value,
) -> None:
    """`rows` rows times one panel, which is stored as [depth / 4][PANEL columns][4]."""
    vectors = [4 * LANES * index for index in range(TARGET.tile_vectors)]
    sources = [b.add(source, b.mul(stride, I64(row))) for row in range(rows)]

    def starting_sums(address: Value, kind: ir.VectorType) -> list[list[Value]]:
        return [[cgutils.alloca_once_value(b, read_at(b, address, at, kind)) for at in vectors] for _ in sources]

    sums = starting_sums(panel, INTS.llvm)
    for row, row_sums in zip(sources, sums, strict=True) if paired else ():
        own_terms = broadcast(b, read_at(b, b.add(row, depth), 4, I32))
        for running in row_sums:
            b.store(b.sub(b.load(running), own_terms), running)

    def accumulate(sums: list[list[Value]], lines: Value, first: Value, count: Value) -> None:
        """Over `count` lines of four weights a column: two at a time, if paired."""
        with cgutils.for_range_slice(b, I64(0), count, I64(1 + paired)) as (index, _):
            weights, steps = [], []
            for number in (b.add(index, I64(later)) for later in range(1 + paired)):
                line, step = b.add(lines, b.mul(number, I64(4 * PANEL))), b.add(first, number)
                weights.append([read_at(b, line, PANEL_HEADER + BLOCK_HEADER + at, BYTES) for at in vectors])
                steps.append(b.shl(step, I64(2)))
                if rows > STREAMING_ROWS:
                    emit_prefetch(b, b.add(ahead, b.mul(step, pace)), locality=2)
                else:
                    for at in vectors[:: 16 // LANES]:
                        emit_prefetch(b, b.add(line, I64(at + 4096)), locality=3)
            for row, row_sums in zip(sources, sums, strict=True):
                a = [b.bitcast(broadcast(b, read_at(b, b.add(row, step), 0, I32)), BYTES) for step in steps]
                for running, *w in zip(row_sums, *weights, strict=True):
                    factors = (b.add(a[0], w[1]), b.add(a[1], w[0])) if paired else (a[0], w[0])
                    b.store(_dot(b, b.load(running), *factors), running)

    if TARGET.narrow_sums:
        with cgutils.for_range(b, b.udiv(depth, I64(BLOCK))) as block:
            lines = b.add(panel, b.mul(block.index, I64(PANEL_BLOCK)))
            narrow = starting_sums(b.add(lines, I64(PANEL_HEADER)), SHORTS)
            accumulate(narrow, lines, b.mul(block.index, I64(BLOCK // 4)), I64(BLOCK // 4))
            for wide, short in zip(chain(*sums), chain(*narrow), strict=True):
                pairs = emit_pair_products(b, b.load(short), SHORTS([1] * SHORTS.count))
                b.store(b.add(b.load(wide), pairs), wide)
    else:
        accumulate(sums, panel, I64(0), b.lshr(depth, I64(2)))

    def finish(add_residual: bool) -> None:
        scales = [read_at(b, panel, 4 * PANEL + at, FLOATS.llvm) for at in vectors]
        biases = [read_at(b, panel, 8 * PANEL + at, FLOATS.llvm) for at in vectors]
        for index, (row, row_sums) in enumerate(zip(sources, sums, strict=True)):
            row_scale, down = broadcast(b, read_at(b, b.add(row, depth), 0, F32)), b.mul(target_stride, I64(index))
            for at, running, scale, bias in zip(vectors, row_sums, scales, biases, strict=True):
                value = emit_fma(b, b.fmul(b.sitofp(b.load(running), FLOATS.llvm), row_scale), scale, bias)
                if add_residual:
                    value = b.fadd(value, read_at(b, b.add(residual, down), at, FLOATS.llvm))
                write_at(b, b.add(target, down), at, value)

    with b.if_else(b.icmp_signed("!=", residual, I64(0))) as branches:
        for branch, add_residual in zip(branches, (True, False), strict=True):
            with branch:
                finish(add_residual)


@primitive(types.void, *[types.int64] * 11)
def _tile(b: Builder, rows: Value, is_paired: Value, *operands: Value) -> None:
    for paired, most in [(False, TILE_ROWS), *[(True, PAIRED_TILE_ROWS)] * PAIRING_PAYS]:
        for count in range(1, most + 1):
            with b.if_then(
                b.and_(b.icmp_signed("==", rows, I64(count)), b.icmp_signed("==", is_paired, I64(int(paired))))
            ):
                _emit_tile(b, count, paired, *operands)


@primitive(INTS, None, types.int64)
def add_own_terms(b: Builder, sums: Value, address: Value) -> Value:
    """What a block of activations adds to a paired product by itself: (a₀ + offset) a₁, in the even lanes."""
    if not PAIRING_PAYS:
        return sums
    first = read_at(b, address, 0, INTS.llvm)
    second = b.bitcast(shuffled(b, first, [lane ^ 1 for lane in range(LANES)]), BYTES)
    return _dot(b, sums, first, b.xor(second, BYTES([-128] * BYTES.count)))


@kernel
def panel_bytes(depth: int) -> int:
    return PANEL_HEADER + depth // BLOCK * PANEL_BLOCK


@kernel
def multiply(
    source: int,
    stride: int,
    rows: int,
    depth: int,
    panel: int,
    panels: int,
    target: int,
    target_stride: int,
    residual: int,
    paired: int,
) -> None:
    """target = source × panels + residual. `residual` is 0, or laid out like the target."""
    tiles = (rows - 1) // (PAIRED_TILE_ROWS if paired else TILE_ROWS) + 1
    # Tiles of even height, each of which fetches its share of the next panel while it works.
    short, taller = rows // tiles, rows % tiles
    size = panel_bytes(depth)
    pace = size // (tiles * (depth >> 2)) + 1
    for index in range(panels):
        row, column = 0, index * 4 * PANEL
        for tile in range(tiles):
            height = short + (tile < taller)
            place = row * target_stride + column
            ahead = panel + size + tile * pace * (depth >> 2)
            added = residual + place if residual else 0
            _tile(
                height,
                paired,
                source + row * stride,
                stride,
                depth,
                panel,
                target + place,
                target_stride,
                added,
                ahead,
                pace,
            )
            row += height
        panel += size


read_linear = reader(Linear)


@kernel
def linear(instruction: int, frame_address: int, part: int, parts: int) -> None:
    op, frame = read_linear(instruction), read_frame(frame_address)
    first, last = op.panels * part // parts, op.panels * (part + 1) // parts
    panel = frame.weights + op.weights + first * panel_bytes(op.depth)
    blocks = min(frame.rows, frame.rows * op.depth // RESIDENT_BYTES + 1)
    for block in range(blocks):
        start, end = frame.rows * block // blocks, frame.rows * (block + 1) // blocks
        row = frame.workspace + start * frame.row_bytes
        columns = row + first * 4 * PANEL
        residual = 0 if op.residual == NONE else columns + op.residual
        stride = frame.row_bytes
        multiply(
            row + op.source,
            stride,
            end - start,
            op.depth,
            panel,
            last - first,
            columns + op.target,
            stride,
            residual,
            frame.paired,
        )
