"""The gradients of attention over spans. The weights are worked out again from each softmax's sum."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, Tile, program_place
from diji.engines.cuda.kernels.attention import (
    bias_of,
    biased,
    head_options,
    head_places,
    load_head,
    load_spans,
    next_key,
    product,
    tiling,
    visible_scores,
)
from diji.engines.cuda.kernels.rows import strides
from diji.engines.graph import Attention
from diji.search.decoder import Ints


def lookers(spans: Ints, keys: int) -> Ints:
    """`(2, keys)`: the first query that sees each key, and the one after the last. The spans are in order."""
    return np.stack([np.bincount(spans[:, edge], minlength=keys)[:keys] for edge in (1, 0)]).cumsum(1, np.int32)


@triton.jit
def _add_diagonals(table: Pointer, tile: Tile, corner: Number, reach: Number, BLOCK: tl.constexpr) -> None:
    """Each diagonal is one distance, and the first entry's is `corner`. Summing them first saves most atomics."""
    steps = tl.arange(0, BLOCK)
    columns = steps[:, None] + steps[None, :]
    sheared = tl.gather(tile, columns % BLOCK, 1)
    for below in tl.static_range(2):
        sums = tl.sum(tl.where(columns // BLOCK == below, sheared, 0.0), 0)
        distances = tl.minimum(tl.maximum(corner + steps - below * BLOCK, -reach), reach)
        tl.atomic_add(table + reach + distances, sums, sums != 0, sem="relaxed")


@triton.jit(do_not_specialize=["reach", "count"])
def _query_gradient(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    outputs: Pointer,
    gradient: Pointer,
    target: Pointer,
    totals: Pointer,
    means: Pointer,
    spans: Pointer,
    bias_gradient: Pointer,
    bias: Pointer,
    reach: Number,
    query_stride: Number,
    key_stride: Number,
    value_stride: Number,
    output_stride: Number,
    gradient_stride: Number,
    target_stride: Number,
    scale: Number,
    count: Number,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D_K: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    TURN: tl.constexpr,
) -> None:
    block, head = program_place(HEADS)
    rows = block * BLOCK + tl.arange(0, BLOCK)
    real = rows < count
    first, end, own = load_spans(spans, rows, real)
    q = load_head(queries, rows, query_stride, head, real, D_K, D)
    given = load_head(gradient, rows, gradient_stride, head, real, D_K, D)
    output = load_head(outputs, rows, output_stride, head, real, D_K, D)
    mean = tl.sum(given.to(tl.float32) * output.to(tl.float32), 1)
    tl.store(means + head * count + rows, mean, real)
    total, found = tl.load(totals + head * count + rows, real, 0.0), tl.zeros((BLOCK, D), tl.float32)
    start, stop = next_key(first, end, 0), tl.max(end, 0)
    while start < stop:
        columns = start + tl.arange(0, TURN)
        k = load_head(keys, columns, key_stride, head // GROUP, columns < stop, D_K, D)
        v = load_head(values, columns, value_stride, head // GROUP, columns < stop, D_K, D)
        weights = tl.exp(visible_scores(q, k, columns, first, end, own, bias, head, reach, scale) - total[:, None])
        slopes = weights * (product(given, tl.trans(v)) - mean[:, None])
        found += product(slopes, k)
        if bias_gradient is not None:  # only self-attention has a bias, and there a query's place is its row
            corner = start - block * BLOCK
            _add_diagonals(bias_gradient + head * (2 * reach + 1), slopes, corner, reach, BLOCK)
        start += TURN
    places, inside = head_places(rows, target_stride, head, real, D_K, D)
    tl.store(target + places, found * scale, inside)


@triton.jit(do_not_specialize=["reach", "count", "key_count"])
def _key_gradient(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    gradient: Pointer,
    key_target: Pointer,
    value_target: Pointer,
    totals: Pointer,
    means: Pointer,
    lookers: Pointer,
    bias: Pointer,
    reach: Number,
    query_stride: Number,
    key_stride: Number,
    value_stride: Number,
    gradient_stride: Number,
    key_target_stride: Number,
    value_target_stride: Number,
    scale: Number,
    count: Number,
    key_count: Number,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D_K: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    TURN: tl.constexpr,
) -> None:
    """Its tiles are `(keys, queries)`."""
    block, shared = program_place(HEADS // GROUP)
    columns = block * BLOCK + tl.arange(0, BLOCK)
    k = load_head(keys, columns, key_stride, shared, columns < key_count, D_K, D)
    v = load_head(values, columns, value_stride, shared, columns < key_count, D_K, D)
    for_keys, for_values = tl.zeros((BLOCK, D), tl.float32), tl.zeros((BLOCK, D), tl.float32)
    first = tl.load(lookers + columns, columns < key_count, 0)
    end = tl.load(lookers + key_count + columns, columns < key_count, 0)
    start, stop, turn = next_key(first, end, 0), tl.max(tl.where(first < end, end, 0), 0), 0
    while start + turn // GROUP * TURN < stop:
        head, rows = shared * GROUP + turn % GROUP, start + turn // GROUP * TURN + tl.arange(0, TURN)
        real = rows < stop
        q = load_head(queries, rows, query_stride, head, real, D_K, D)
        given = load_head(gradient, rows, gradient_stride, head, real, D_K, D)
        total, mean = tl.load(totals + head * count + rows, real, 0.0), tl.load(means + head * count + rows, real, 0.0)
        scores = biased(product(k, tl.trans(q)) * scale, columns[:, None] - rows[None, :], bias, head, reach)
        seen = (rows[None, :] >= first[:, None]) & (rows[None, :] < end[:, None])
        weights = tl.exp(tl.where(seen, scores - total[None, :], -float("inf")))
        for_values += product(weights, given)
        for_keys += product(weights * (product(v, tl.trans(given)) - mean[None, :]), q)
        turn += 1
    places, inside = head_places(columns, key_target_stride, shared, columns < key_count, D_K, D)
    tl.store(key_target + places, for_keys * scale, inside)
    places, inside = head_places(columns, value_target_stride, shared, columns < key_count, D_K, D)
    tl.store(value_target + places, for_values, inside)


def attend_backward(
    node: Attention, forward: list[Tensor], gradient: Tensor, spans: Tensor, lookers: Tensor, targets: list[Tensor]
) -> None:
    """`forward` has the queries, keys, values, outputs and totals. `targets` get the gradients of the first three."""
    *inputs, outputs, totals = forward
    (bias, reach), means, options = bias_of(node), torch.empty_like(totals), head_options(node)
    learnt, sizes = None if bias is None else bias.grad, (node.scale, len(outputs))
    tensors, (block, turn, warps) = [*inputs, outputs, gradient, targets[0]], tiling(node, "queries")
    turn = turn if learnt is None else block  # a bias's gradient needs square tiles
    options |= {"BLOCK": block, "TURN": turn, "num_warps": warps}
    _query_gradient[(len(totals) * triton.cdiv(len(outputs), block),)](
        *tensors, totals, means, spans, learnt, bias, reach, *strides(*tensors), *sizes, **options
    )
    tensors, (block, turn, warps) = [*inputs, gradient, *targets[1:]], tiling(node, "keys")
    options |= {"BLOCK": block, "TURN": turn, "num_warps": warps}
    _key_gradient[(node.kv_heads * triton.cdiv(len(inputs[1]), block),)](
        *tensors, totals, means, lookers, bias, reach, *strides(*tensors), *sizes, len(inputs[1]), **options
    )
