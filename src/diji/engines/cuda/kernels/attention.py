"""Attention for sequences that lie end to end. Each query has a span of keys, which says all about masks.

A program takes a block of queries, whichever sequences they belong to, so the grid depends on no sequence's length.
"""

from typing import Any, Literal

import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, Tile, overlapping, program_place, wait_for_inputs
from diji.engines.cuda.kernels.rows import strides
from diji.engines.graph import Attention

BLOCK = 64
"""Queries, and keys, that meet in one tile."""
FAR = tl.constexpr(1 << 30)
LOWEST = tl.constexpr(-1e30)
"""A finite start for a running maximum, so that a query with no keys gets zeros."""


def head_options(node: Attention) -> dict[str, Any]:
    heads, padded = node.width // node.d_k, max(16, triton.next_power_of_2(node.d_k))
    return {"HEADS": heads, "GROUP": heads // node.kv_heads, "D_K": node.d_k, "D": padded}


def bias_of(node: Attention) -> tuple[Tensor | None, int]:
    """The table, and its reach."""
    bias = node.layout.bias if node.layout else None
    return bias, 0 if bias is None else bias.shape[1] // 2


def tiling(node: Attention, job: Literal["forward", "beams", "queries", "keys"]) -> tuple[int, int, int]:
    """The rows that a program takes, those of the other side that it meets in one turn, and its warps."""
    turn = BLOCK if bias_of(node)[0] is None and node.d_k <= 64 else BLOCK // 2  # more would not fit in registers
    if job == "beams":
        return 16, turn, 2 if node.d_k <= 128 else 4
    return BLOCK, turn, 4 if node.d_k <= (128 if job == "forward" else 64) else 8


@triton.jit
def head_places(rows: Tile, stride: Number, head: Number, real: Tile, D_K: tl.constexpr, D: tl.constexpr) -> Tile:
    """The offsets of one head's features in these rows, and which of them exist."""
    features = tl.arange(0, D)[None, :]
    return rows.to(tl.int64)[:, None] * stride + head * D_K + features, real[:, None] & (features < D_K)


@triton.jit
def load_head(
    tensor: Pointer, rows: Tile, stride: Number, head: Number, real: Tile, D_K: tl.constexpr, D: tl.constexpr
) -> Tile:
    places, inside = head_places(rows, stride, head, real, D_K, D)
    return tl.load(tensor + places, inside, 0.0)


@triton.jit
def load_spans(spans: Pointer, rows: Tile, real: Tile) -> Tile:
    """Each query's first key, the key after its last, and its own place among the keys."""
    first = tl.load(spans + 3 * rows, real, 0).to(tl.int32)
    end = tl.load(spans + 3 * rows + 1, real, 0).to(tl.int32)
    return first, end, tl.load(spans + 3 * rows + 2, real, 0).to(tl.int32)


@triton.jit
def next_key(first: Tile, end: Tile, start: Number) -> Number:
    """The first key from `start` on that any of the queries sees, or FAR."""
    candidates = tl.maximum(first, start)
    return tl.min(tl.where(candidates < end, candidates, FAR), 0)


@triton.jit
def biased(scores: Tile, distances: Tile, bias: Pointer, head: Number, reach: Number) -> Tile:
    if bias is not None:
        places = head * (2 * reach + 1) + reach + tl.minimum(tl.maximum(distances, -reach), reach)
        scores += tl.load(bias + places).to(tl.float32)
    return scores


@triton.jit
def product(left: Tile, right: Tile) -> Tile:
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def visible_scores(
    q: Tile,
    k: Tile,
    columns: Tile,
    first: Tile,
    end: Tile,
    own: Tile,
    bias: Pointer,
    head: Number,
    reach: Number,
    scale: Number,
) -> Tile:
    """`(queries, keys)`, with -inf outside each query's span."""
    scores = biased(product(q, tl.trans(k)) * scale, columns[None, :] - own[:, None], bias, head, reach)
    return tl.where((columns[None, :] >= first[:, None]) & (columns[None, :] < end[:, None]), scores, -float("inf"))


@triton.jit(do_not_specialize=["reach", "count", "each"])
def _attend(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    target: Pointer,
    totals: Pointer,
    spans: Pointer,
    bias: Pointer,
    reach: Number,
    query_stride: Number,
    key_stride: Number,
    value_stride: Number,
    target_stride: Number,
    scale: Number,
    count: Number,
    each: Number,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D_K: tl.constexpr,
    D: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    wait_for_inputs(OVERLAPS)
    block, head = program_place(HEADS)
    rows = block * each + tl.arange(0, QUERIES)
    real = (tl.arange(0, QUERIES) < each) & (rows < count)
    first, end, own = load_spans(spans, rows, real)
    q = load_head(queries, rows, query_stride, head, real, D_K, D)
    top, total = tl.full((QUERIES,), LOWEST, tl.float32), tl.zeros((QUERIES,), tl.float32)
    mixed = tl.zeros((QUERIES, D), tl.float32)
    start, stop = next_key(first, end, 0), tl.max(end, 0)
    while start < stop:
        columns = start + tl.arange(0, KEYS)
        k = load_head(keys, columns, key_stride, head // GROUP, columns < stop, D_K, D)
        v = load_head(values, columns, value_stride, head // GROUP, columns < stop, D_K, D)
        scores = visible_scores(q, k, columns, first, end, own, bias, head, reach, scale)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        top, total = higher, total * fading + tl.sum(weights, 1)
        mixed = mixed * fading[:, None] + product(weights, v)
        start = next_key(first, end, start + KEYS)
    total = tl.where(total == 0, 1.0, total)
    places, inside = head_places(rows, target_stride, head, real, D_K, D)
    tl.store(target + places, mixed / total[:, None], inside)
    if totals is not None:
        tl.store(totals + head * count + rows, top + tl.log(total), real)


def attend(
    node: Attention, inputs: list[Tensor], spans: Tensor, target: Tensor, totals: Tensor | None = None, beams: int = 0
) -> None:
    """`inputs` are the queries, keys and values, each `(tokens, heads * d_k)`, and `spans` is `(queries, 3)`.

    `totals`, `(heads, queries)`, gets the logarithm of each softmax's sum. With `beams`, so many queries in a row
    share their keys with each other and with no others, and get a program of their own.
    """
    tile, turn, warps = tiling(node, "beams" if beams else "forward")
    count, each = len(target), min(beams or tile, tile)
    grid, sizes = (node.width // node.d_k * triton.cdiv(count, each),), (node.scale, count, each)
    options = head_options(node) | overlapping(target) | {"QUERIES": tile, "KEYS": turn, "num_warps": warps}
    _attend[grid](*inputs, target, totals, spans, *bias_of(node), *strides(*inputs, target), *sizes, **options)
