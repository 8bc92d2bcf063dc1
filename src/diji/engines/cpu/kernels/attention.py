"""Attention over a paged cache: one kernel for self, causal, cross and beam attention.

A page holds `PAGE` tokens of every layer and head as bfloat16, two to a 32-bit word. Keys are stored
[word][token], so that a vector of scores needs no sum across lanes; values are stored [token][word].
"""

import math
from typing import Any

from numba import types

from diji.engines.cpu.kernels.instructions import (
    NONE,
    PAGE,
    PAGE_HEADER,
    RUN_BYTES,
    Attend,
    Frame,
    Run,
    read_frame,
    read_run,
    read_selection,
    reader,
)
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    I64,
    Builder,
    Pointer,
    Value,
    Vector,
    as_floats,
    as_ints,
    broadcast,
    emit_fma,
    exp,
    floats,
    gather,
    ints,
    kernel,
    lane_numbers,
    largest,
    load,
    load_first,
    longs,
    maximum,
    minimum,
    prefetch,
    primitive,
    splat,
    splat_int,
    store,
    store_first,
    total,
    where,
)

QUERIES = 4
"""Queries that share one pass over the keys and values. Their vectors are interleaved in the scratch memory."""
PAIR = 2 * LANES
"""A vector of words holds this many features: the first LANES in its low halves, the rest in the high."""
HIDDEN = -3e38


@primitive(lambda sums, *_: sums, None, None, types.int64)
def _accumulate(b: Builder, sums: Value, factors: Value, index: Value, vector: Value) -> Value:
    """sums[q] += factors[index + q * LANES] * vector, for each query's sum in the tuple."""
    for query in range(sums.type.count):
        factor = broadcast(b, b.load(b.gep(factors, [b.add(index, I64(query * LANES))])))
        sums = b.insert_value(sums, emit_fma(b, factor, vector, b.extract_value(sums, query)), query)
    return sums


@kernel
def _words(features: Pointer, start: int, count: int) -> Vector:
    low = as_ints(load_first(features, start, count - start)) + 0x8000
    high = as_ints(load_first(features, start + LANES, count - start - LANES)) + 0x8000
    return (low >> 16) | (high & -65536)


@kernel
def _remember(keys: Pointer, values: Pointer, d_k: int, place: int, entry: int, scratch: int) -> None:
    words = ((d_k + PAIR - 1) & -PAIR) >> 1
    stored_keys, stored_values = ints(place + 4 * entry), ints(place + 4 * words * (PAGE + entry))
    for word in range(0, words, LANES):
        store(stored_values, word, _words(values, 2 * word, d_k))
        store(ints(scratch), 0, _words(keys, 2 * word, d_k))
        for lane in range(LANES):
            stored_keys[(word + lane) * PAGE] = ints(scratch)[lane]


@kernel
def _soften(
    op: Attend, scores: Pointer, start: int, end: int, position: int, pages: Pointer, beam: int, bias: Pointer
) -> float:
    """Turn one query's scores into weights that are not yet normalised, and return their sum.

    `beam` is NONE where each entry stands at its own position.
    """
    best = splat(HIDDEN)
    latest = position + op.ahead if beam != NONE else min(position + op.ahead, end)
    for entry in range(start, end, LANES):
        score = load(scores, entry * QUERIES)
        if beam == NONE:
            positions = lane_numbers() + entry
            if op.reach:
                score += load(bias, min(max(entry - position, -op.reach - LANES), op.reach))
        else:
            positions = load(ints(pages[entry // PAGE]), beam * PAGE + entry % PAGE)
            if op.reach:
                score += gather(bias, minimum(maximum(positions - position, splat_int(-op.reach)), splat_int(0)))
        score = where((positions < latest) & (positions > position - op.behind), score, splat(HIDDEN))
        store(scores, entry * QUERIES, score)
        best = maximum(best, score)
    top, sums = largest(best), splat(0.0)
    for entry in range(start, end, LANES):
        score = load(scores, entry * QUERIES)
        weight = where(score > HIDDEN, exp(score - top), splat(0.0))
        store(scores, entry * QUERIES, weight)
        sums += weight
    return total(sums)  # type: ignore[no-any-return]


@kernel
def _score(
    zeros: Any,
    queries: Pointer,
    scores: Pointer,
    words: int,
    pages: Pointer,
    offset: int,
    start: int,
    end: int,
    ahead: int,
) -> None:
    for entry in range(start, end, LANES):
        keys = pages[entry // PAGE] + offset + 4 * (entry % PAGE)
        low = high = zeros
        for word in range(0, words, LANES):
            for lane in range(LANES):
                address = keys + 4 * PAGE * (word + lane)
                prefetch(address + ahead)
                pairs, feature = load(ints(address), 0), 2 * word * QUERIES + lane
                low = _accumulate(low, queries, feature, as_floats(pairs << 16))
                high = _accumulate(high, queries, feature + LANES * QUERIES, as_floats(pairs & -65536))
        for query in range(len(zeros)):
            store(scores, entry * QUERIES + query * LANES, low[query] + high[query])


@kernel
def _blend(
    zeros: Any,
    weights: Pointer,
    results: Pointer,
    words: int,
    pages: Pointer,
    offset: int,
    start: int,
    end: int,
    ahead: int,
) -> None:
    for word in range(0, words, LANES):
        low = high = zeros
        for entry in range(start, end, LANES):
            values = pages[entry // PAGE] + offset + 4 * (words * (PAGE + entry % PAGE) + word)
            for lane in range(min(LANES, end - entry)):
                address = values + 4 * words * lane
                prefetch(address + ahead)
                pairs = load(ints(address), 0)
                low = _accumulate(low, weights, entry * QUERIES + lane, as_floats(pairs << 16))
                high = _accumulate(high, weights, entry * QUERIES + lane, as_floats(pairs & -65536))
        for query in range(len(zeros)):
            store(results, 2 * word * QUERIES + query * LANES, low[query])
            store(results, (2 * word + LANES) * QUERIES + query * LANES, high[query])


@kernel
def _look(op: Attend, frame: Frame, run: Run, kv_head: int, offset: int, ahead: int, scratch: int) -> None:
    """All the queries of one sequence that look at one head of the cache."""
    pages = longs(run.memory_pages if op.in_memory else run.pages)
    entries = run.memory_entries if op.in_memory else run.entries
    branched = run.branched and not op.in_memory
    features, group, positions = (op.d_k + PAIR - 1) & -PAIR, op.heads // op.kv_heads, longs(frame.positions)
    tile_rows, tile_heads, vectors = longs(scratch), longs(scratch + 8 * QUERIES), floats(scratch + 128)
    sums, scores_address = floats(scratch + 64), scratch + 128 + 4 * QUERIES * features
    scores, zero = floats(scores_address), splat(0.0)
    row, member = run.first_row, 0
    for first in range(0, run.rows * group, QUERIES):
        count = min(QUERIES, run.rows * group - first)
        for query in range(count):
            tile_rows[query], tile_heads[query] = row, kv_head * group + member
            source = floats(frame.workspace + row * frame.row_bytes + op.queries + 4 * op.d_k * tile_heads[query])
            for i in range(0, features, LANES):
                store(vectors, i * QUERIES + query * LANES, load_first(source, i, op.d_k - i) * op.scale)
            row, member = (row + 1, 0) if member + 1 == group else (row, member + 1)
        start, end = 0, entries
        if not branched:
            start = max(0, positions[tile_rows[0]] - op.behind) & -LANES
            end = min(entries, positions[tile_rows[count - 1]] + op.ahead)

        if count == 1:
            _score((zero,), vectors, scores, features >> 1, pages, offset, start, end, ahead)
        else:
            _score((zero, zero, zero, zero), vectors, scores, features >> 1, pages, offset, start, end, ahead)
        for query in range(count):
            bias = floats(frame.weights + op.bias + 4 * (2 * tile_heads[query] + 1) * (op.reach + LANES))
            beam = tile_rows[query] - run.first_row if branched else NONE
            own_scores = floats(scores_address + 4 * query * LANES)
            sums[query] = _soften(op, own_scores, start, end, positions[tile_rows[query]], pages, beam, bias)
        if count == 1:
            _blend((zero,), scores, vectors, features >> 1, pages, offset, start, end, ahead)
        else:
            _blend((zero, zero, zero, zero), scores, vectors, features >> 1, pages, offset, start, end, ahead)

        for query in range(count):
            share = 1 / sums[query]
            target = floats(frame.workspace + tile_rows[query] * frame.row_bytes + op.target)
            for i in range(0, op.d_k, LANES):
                result = load(vectors, i * QUERIES + query * LANES) * share
                store_first(target, op.d_k * tile_heads[query] + i, op.d_k - i, result)
            if op.in_memory and frame.attention:
                place = longs(read_selection(frame.selection).places)[tile_rows[query]]
                line = (place * frame.attention_layers + op.layer) * op.heads + tile_heads[query]
                shown = floats(frame.attention + 4 * line * frame.attention_width)
                for i in range(0, end, LANES):
                    store_first(shown, i, end - i, load(scores, i * QUERIES + query * LANES) * share)


read_attend = reader(Attend)


@kernel
def attention(instruction: int, frame_address: int, part: int, parts: int, scratch: int) -> None:
    op, frame = read_attend(instruction), read_frame(frame_address)
    head_bytes = 4 * PAGE * ((op.d_k + PAIR - 1) & -PAIR)
    for item in range(part, frame.run_count * op.kv_heads, parts):
        run, kv_head = read_run(frame.runs + item // op.kv_heads * RUN_BYTES), item % op.kv_heads
        offset = PAGE_HEADER + op.offset + kv_head * head_bytes
        if op.keys != NONE:
            pages = longs(run.memory_pages if op.in_memory else run.pages)
            for row in range(run.first_row, run.first_row + run.rows):
                start, entry = frame.workspace + row * frame.row_bytes + 4 * op.d_k * kv_head, longs(frame.entries)[row]
                keys, values = floats(start + op.keys), floats(start + op.values)
                _remember(keys, values, op.d_k, pages[entry // PAGE] + offset, entry % PAGE, scratch)
        if op.queries != NONE:
            # This thread's next head lies further along the same pages, and is fetched on the way.
            _look(op, frame, run, kv_head, offset, parts * head_bytes if kv_head + parts < op.kv_heads else 0, scratch)


def scratch_bytes(d_k: int, entries: int) -> int:
    return 128 + 4 * QUERIES * (math.ceil(d_k / PAIR) * PAIR + entries + PAGE)
