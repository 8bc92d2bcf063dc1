"""One new token's attention to the cache, which it also joins.

The cache is `(positions, beams, features)`, and only grows. A beam's ancestry says which beam wrote each of its
positions, so reordering beams moves a byte for each position, and no key or value.
"""

import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, overlapping, program_place, wait_for_inputs
from diji.engines.cuda.kernels.attention import FAR, bias_of, biased, head_options, load_head
from diji.engines.cuda.kernels.rows import strides
from diji.engines.graph import Attention

FEW_PROGRAMS = 512
"""These leave most of a GPU idle, so each takes more threads and longer strides."""


@triton.jit(do_not_specialize=["reach", "window", "capacity"])
def _attend_cached(
    queries: Pointer,
    keys: Pointer,
    values: Pointer,
    target: Pointer,
    stored_keys: Pointer,
    stored_values: Pointer,
    ancestry: Pointer,
    places: Pointer,
    positions: Pointer,
    bias: Pointer,
    reach: Number,
    query_stride: Number,
    key_stride: Number,
    value_stride: Number,
    target_stride: Number,
    place_stride: Number,
    stored_stride: Number,
    scale: Number,
    window: Number,
    capacity: Number,
    BEAMS: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D_K: tl.constexpr,
    D: tl.constexpr,
    KEYS: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    wait_for_inputs(OVERLAPS)
    row, head = program_place(HEADS)
    row = row.to(tl.int64)
    beam, own = row % BEAMS, places + row // BEAMS * place_stride
    slot, origin, prefix = tl.load(own), tl.load(own + 1), tl.load(own + 2)
    position = tl.load(positions + row).to(tl.int32)
    line = ancestry + (slot * BEAMS + beam) * capacity
    features = tl.arange(0, D)
    real, shared = features < D_K, head // GROUP * D_K + features
    q = tl.load(queries + row * query_stride + head * D_K + features, real, 0.0).to(tl.float32) * scale
    k = tl.load(keys + row * key_stride + shared, real, 0.0)
    v = tl.load(values + row * value_stride + shared, real, 0.0)
    if head % GROUP == 0:
        entry = ((origin + position) * BEAMS + beam) * stored_stride + shared
        tl.store(stored_keys + entry, k, real)
        tl.store(stored_values + entry, v, real)
    if BEAMS > 1:
        tl.store(line + position, beam, head == 0)

    top = biased(tl.sum(q * k.to(tl.float32), 0), 0, bias, head, reach)
    total, mixed = tl.full((), 1.0, tl.float32), v.to(tl.float32)
    start = tl.maximum(position + 1 - window, 0)
    while start < position:
        times = start + tl.arange(0, KEYS)
        past, entries = times < position, (origin + times) * BEAMS
        if BEAMS > 1:  # the prefix was read by the first beam alone
            entries += tl.load(line + times, past & (times >= prefix), 0)
        old_k = load_head(stored_keys, entries, stored_stride, head // GROUP, past, D_K, D).to(tl.float32)
        old_v = load_head(stored_values, entries, stored_stride, head // GROUP, past, D_K, D).to(tl.float32)
        scores = biased(tl.sum(q[None, :] * old_k, 1), times - position, bias, head, reach)
        scores = tl.where(past, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 0))
        weights, fading = tl.exp(scores - higher), tl.exp(top - higher)
        top, total = higher, total * fading + tl.sum(weights, 0)
        mixed = mixed * fading + tl.sum(weights[:, None] * old_v, 0)
        start += KEYS
    tl.store(target + row * target_stride + head * D_K + features, mixed / total, real)


def attend_cached(
    node: Attention,
    inputs: list[Tensor],
    stored: list[Tensor],
    ancestry: Tensor,
    places: Tensor,
    positions: Tensor,
    target: Tensor,
) -> None:
    """`stored` has this layer's keys and values, and `ancestry` is `(slots, beams, capacity)`.

    A row of `places` starts with a request's slot, its first position in the cache and the length of its prefix.
    """
    _, beams, capacity = ancestry.shape
    grid, window = (node.width // node.d_k * len(target),), (node.layout and node.layout.window) or FAR.value
    few = grid[0] <= FEW_PROGRAMS
    options = (
        head_options(node)
        | overlapping(target)
        | {"BEAMS": beams, "KEYS": 128 if few else 16, "num_warps": 8 if few else 1}
    )
    tensors = *inputs, target, *stored, ancestry, places, positions
    sizes = *strides(*inputs, target, places), stored[0].stride(1), node.scale, window, capacity
    _attend_cached[grid](*tensors, *bias_of(node), *sizes, **options)
