"""Attention over a paged cache: one kernel for self, causal, cross and beam attention.

A page holds `PAGE` tokens of every layer and head as bfloat16, two to a 32-bit word. Keys are stored
[word][token], so that a vector of scores needs no sum across lanes; values are stored [token][word].
"""

from typing import Any, NamedTuple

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


class _View(NamedTuple):
    """One head of one sequence's cache."""

    pages: Pointer
    offset: int
    entries: int


@kernel
def _view(op: Attend, run: Run, kv_head: int) -> _View:
    offset = PAGE_HEADER + op.offset + kv_head * 4 * PAGE * ((op.d_k + PAIR - 1) & -PAIR)
    if op.in_memory:
        return _View(longs(run.memory_pages), offset, run.memory_entries)
    return _View(longs(run.pages), offset, run.entries)


@kernel
def _score(zeros: Any, queries: Pointer, scores: Pointer, words: int, view: _View, start: int, upcoming: _View) -> None:
    """The cache is far larger than the processor's, so the keys of the `upcoming` head are fetched on the way."""
    for entry in range(start, view.entries, LANES):
        keys = view.pages[entry // PAGE] + view.offset + 4 * (entry % PAGE)
        ahead = upcoming.pages[min(entry, upcoming.entries - 1) // PAGE] + upcoming.offset
        low = high = zeros
        for word in range(0, words, LANES):
            for lane in range(LANES):
                prefetch(ahead + 4 * PAGE * (word + lane))
                pairs, feature = load(ints(keys), PAGE * (word + lane)), 2 * word * QUERIES + lane
                low = _accumulate(low, queries, feature, as_floats(pairs << 16))
                high = _accumulate(high, queries, feature + LANES * QUERIES, as_floats(pairs & -65536))
        for query in range(len(zeros)):
            store(scores, entry * QUERIES + query * LANES, low[query] + high[query])


@kernel
def _blend(zeros: Any, weights: Pointer, results: Pointer, words: int, view: _View, start: int, upcoming: _View) -> None:
    for word in range(0, words, LANES):
        low = high = zeros
        for entry in range(start, view.entries, LANES):
            within = 4 * (words * (PAGE + entry % PAGE) + word)
            values = view.pages[entry // PAGE] + view.offset + within
            ahead = upcoming.pages[min(entry, upcoming.entries - 1) // PAGE] + upcoming.offset + within
            for lane in range(min(LANES, view.entries - entry)):
                prefetch(ahead + 4 * words * lane)
                pairs = load(ints(values), words * lane)
                low = _accumulate(low, weights, entry * QUERIES + lane, as_floats(pairs << 16))
                high = _accumulate(high, weights, entry * QUERIES + lane, as_floats(pairs & -65536))
        for query in range(len(zeros)):
            store(results, 2 * word * QUERIES + query * LANES, low[query])
            store(results, (2 * word + LANES) * QUERIES + query * LANES, high[query])


@kernel
def _spread_bias(op: Attend, table: Pointer, view: _View, beams: int, position: int, biases: Pointer) -> None:
    """Each entry's bias in a tree, which is the same for all the beams that see it."""
    for entry in range(0, view.entries, LANES):
        header, positions = ints(view.pages[entry // PAGE]), splat_int(position)
        for beam in range(beams):
            positions = minimum(positions, load(header, beam * PAGE + entry % PAGE))
        store(biases, entry, gather(table, maximum(positions - position, splat_int(-op.reach))))


@kernel
def _soften(op: Attend, scores: Pointer, view: _View, start: int, position: int, beam: int, biases: Pointer) -> float:
    """Turn one query's scores into weights that are not yet normalised, and return their sum.

    `beam` is NONE where each entry stands at its own position. `biases` is then by distance, and else by entry.
    """
    best = splat(HIDDEN)
    latest = position + op.ahead if beam != NONE else min(position + op.ahead, view.entries)
    for entry in range(start, view.entries, LANES):
        score = load(scores, entry * QUERIES)
        if beam == NONE:
            positions, place = lane_numbers() + entry, min(max(entry - position, -op.reach - LANES), op.reach)
        else:
            positions, place = load(ints(view.pages[entry // PAGE]), beam * PAGE + entry % PAGE), entry
        if op.reach:
            score += load(biases, place)
        score = where((positions < latest) & (positions > position - op.behind), score, splat(HIDDEN))
        store(scores, entry * QUERIES, score)
        best = maximum(best, score)
    top, sums = largest(best), splat(0.0)
    for entry in range(start, view.entries, LANES):
        score = load(scores, entry * QUERIES)
        weight = where(score > HIDDEN, exp(score - top), splat(0.0))
        store(scores, entry * QUERIES, weight)
        sums += weight
    return total(sums)  # type: ignore[no-any-return]


@kernel
def _look(op: Attend, frame: Frame, run: Run, kv_head: int, whole: _View, upcoming: _View, scratch: int) -> None:
    """All the queries of one sequence that look at one head of the cache."""
    branched = run.branched and not op.in_memory
    features, group, positions = (op.d_k + PAIR - 1) & -PAIR, op.heads // op.kv_heads, longs(frame.positions)
    tile_rows, tile_heads, sums = longs(scratch), longs(scratch + 8 * QUERIES), floats(scratch + 64)
    vectors, scores_address = floats(scratch + 128), scratch + 128 + 4 * QUERIES * features
    scores, spread = floats(scores_address), floats(scores_address + 4 * QUERIES * ((whole.entries + PAGE) & -PAGE))
    row, member, spread_head, zero = run.first_row, 0, NONE, splat(0.0)
    for first in range(0, run.rows * group, QUERIES):
        count = min(QUERIES, run.rows * group - first)
        for query in range(count):
            tile_rows[query], tile_heads[query] = row, kv_head * group + member
            source = floats(frame.workspace + row * frame.row_bytes + op.queries + 4 * op.d_k * tile_heads[query])
            for i in range(0, features, LANES):
                store(vectors, i * QUERIES + query * LANES, load_first(source, i, op.d_k - i) * op.scale)
            row, member = (row + 1, 0) if member + 1 == group else (row, member + 1)
        start, view = 0, whole
        if not branched:
            start = max(0, positions[tile_rows[0]] - op.behind) & -LANES
            view = _View(whole.pages, whole.offset, min(whole.entries, positions[tile_rows[count - 1]] + op.ahead))

        if count == 1:
            _score((zero,), vectors, scores, features >> 1, view, start, upcoming)
        else:
            _score((zero, zero, zero, zero), vectors, scores, features >> 1, view, start, upcoming)
        for query in range(count):
            position, beam = positions[tile_rows[query]], tile_rows[query] - run.first_row if branched else NONE
            biases = floats(frame.weights + op.bias + 4 * (2 * tile_heads[query] + 1) * (op.reach + LANES))
            if branched and op.reach:
                if spread_head != tile_heads[query]:
                    _spread_bias(op, biases, view, run.rows, position, spread)
                biases, spread_head = spread, tile_heads[query]
            sums[query] = _soften(op, floats(scores_address + 4 * query * LANES), view, start, position, beam, biases)
        if count == 1:
            _blend((zero,), scores, vectors, features >> 1, view, start, upcoming)
        else:
            _blend((zero, zero, zero, zero), scores, vectors, features >> 1, view, start, upcoming)
        upcoming = whole  # which is at hand, so that the remaining tiles fetch nothing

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
                for i in range(0, view.entries, LANES):
                    store_first(shown, i, view.entries - i, load(scores, i * QUERIES + query * LANES) * share)


read_attend = reader(Attend)


@kernel
def attention(instruction: int, frame_address: int, part: int, parts: int, scratch: int) -> None:
    op, frame = read_attend(instruction), read_frame(frame_address)
    items = frame.run_count * op.kv_heads
    for item in range(part, items, parts):
        run, kv_head = read_run(frame.runs + item // op.kv_heads * RUN_BYTES), item % op.kv_heads
        view = _view(op, run, kv_head)
        if op.keys != NONE:
            for row in range(run.first_row, run.first_row + run.rows):
                start, entry = frame.workspace + row * frame.row_bytes + 4 * op.d_k * kv_head, longs(frame.entries)[row]
                keys, values = floats(start + op.keys), floats(start + op.values)
                _remember(keys, values, op.d_k, view.pages[entry // PAGE] + view.offset, entry % PAGE, scratch)
        if op.queries != NONE:
            later = min(item + parts, items - 1)
            upcoming = _view(op, read_run(frame.runs + later // op.kv_heads * RUN_BYTES), later % op.kv_heads)
            _look(op, frame, run, kv_head, view, upcoming, scratch)


def scratch_bytes(d_k: int, entries: int) -> int:
    return 128 + 4 * (QUERIES + 1) * (d_k + PAIR + entries + PAGE)
