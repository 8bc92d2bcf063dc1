"""The key/value cache as the kernels see it.

A page holds `PAGE` tokens of every layer and head, as int8 with a scale for each token and head, because decoding
a batch is bound by reading them. Both products multiply pairs, and neither needs a sum across lanes:
keys are stored [feature pair][token][2], and values [token pair][feature][2].
"""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from diji.engines.cpu.kernels.instructions import PAGE, PAGE_HEADER, Attend, Run
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    I16,
    ROUNDER,
    Builder,
    Pointer,
    Value,
    Vector,
    absolute,
    as_ints,
    broadcast,
    floats,
    fma,
    kernel,
    largest,
    load_first,
    longs,
    maximum,
    primitive,
    read_at,
    shorts,
    splat,
    store_low_bytes,
    write_at,
)

SPAN = 2 * LANES
"""Features are padded to a multiple of this."""


class View(NamedTuple):
    """One head of one sequence's cache. In a page, `keys` and `values` each come after their scales."""

    pages: Pointer
    keys: int
    values: int
    features: int
    entries: int


@kernel
def view_of(op: Attend, run: Run, kv_head: int) -> View:
    features = (op.d_k + SPAN - 1) & -SPAN
    half = PAGE * (features + 4)
    keys = PAGE_HEADER + op.offset + 2 * half * kv_head + 4 * PAGE
    if op.in_memory:
        return View(longs(run.memory_pages), keys, keys + half, features, run.memory_entries)
    return View(longs(run.pages), keys, keys + half, features, run.entries)


@kernel
def scales(view: View, offset: int, entry: int) -> Pointer:
    return floats(view.pages[entry // PAGE] + offset + 4 * (entry % PAGE - PAGE))


@kernel
def magnitude(source: Pointer, count: int) -> float:
    sizes = splat(1e-15)
    for i in range(0, count, LANES):
        sizes = maximum(sizes, absolute(load_first(source, i, count - i)))
    return largest(sizes)


@kernel
def rounded(vector: Vector, scale: float) -> Vector:
    """The nearest integers to vector * scale, in the low bits."""
    return as_ints(fma(vector, splat(scale), splat(ROUNDER)))


@primitive(types.void, types.int64, types.int16)
def _store_alternate_bytes(b: Builder, address: Value, parity: Value, vector: Value) -> None:
    kind = ir.VectorType(I16, LANES)
    shift = broadcast(b, b.shl(parity, I16(3)))
    mask = b.shl(kind([0xFF] * LANES), shift)
    kept, new = b.and_(read_at(b, address, 0, kind), b.not_(mask)), b.and_(b.shl(b.trunc(vector, kind), shift), mask)
    write_at(b, address, 0, b.or_(kept, new))


@kernel
def remember(keys: Pointer, values: Pointer, d_k: int, view: View, entry: int, scratch: int) -> None:
    page, within = view.pages[entry // PAGE], entry % PAGE
    key_size, value_size = magnitude(keys, d_k), magnitude(values, d_k)
    scales(view, view.keys, entry)[0], scales(view, view.values, entry)[0] = key_size / 127, value_size / 127
    stored_keys, stored_values = (
        shorts(page + view.keys + 2 * within),
        page + view.values + (within & -2) * view.features,
    )
    for i in range(0, view.features, LANES):
        store_low_bytes(scratch, rounded(load_first(keys, i, d_k - i), 127 / key_size))
        for pair in range(LANES // 2):
            stored_keys[(i // 2 + pair) * PAGE] = shorts(scratch)[pair]
        _store_alternate_bytes(
            stored_values + 2 * i, within & 1, rounded(load_first(values, i, d_k - i), 127 / value_size)
        )
