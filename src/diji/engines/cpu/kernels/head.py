"""The vocabulary product fused with selection, so that a row's logits are never all in memory.

The softmax's sum is kept for each fixed chunk and added up in order, whichever threads did the work.
"""

import math
from math import inf

from numba import int64

from diji.engines.cpu.kernels.instructions import (
    CHUNK,
    PANEL,
    Choose,
    Frame,
    Head,
    Selection,
    padded,
    read_frame,
    read_selection,
    reader,
)
from diji.engines.cpu.kernels.product import multiply, panel_bytes
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    Pointer,
    exp,
    floats,
    ints,
    kernel,
    largest,
    load,
    longs,
    lowest_bit,
    mask_bits,
    maximum,
    splat,
    store,
    store_first,
    total,
)

CHUNK_STRIDE = 4 * CHUNK + 64
"""Bytes between two rows' logits in the scratch memory. A power of two would crowd a few cache sets."""


def findings_bytes(rows: int, threads: int, vocabulary: int, best: int) -> int:
    return 8 * rows * (padded(vocabulary, CHUNK) // CHUNK + threads * (best + 1))


@kernel
def _shortlist(frame: Frame, chunks: int, best: int, part: int, row: int) -> int:
    """Where a thread keeps a row's best logits, then their tokens, then how many named tokens it has passed."""
    return frame.findings + 8 * (frame.rows * chunks + (part * frame.rows + row) * (best + 1))


@kernel
def _insert(logits: Pointer, tokens: Pointer, count: int, logit: float, token: int) -> None:
    """Keep the list in descending order. Of equal logits the earlier stays ahead."""
    place = count - 1
    if logit > logits[place]:
        while place > 0 and logit > logits[place - 1]:
            logits[place], tokens[place] = logits[place - 1], tokens[place - 1]
            place -= 1
        logits[place], tokens[place] = logit, token


@kernel
def _sift(
    wanted: Selection, place: int, logits: Pointer, first: int, width: int, shortlist: int, summary: Pointer
) -> None:
    """Take in one row's logits for `width` tokens from `first`."""
    best_logits, best_tokens = floats(shortlist), ints(shortlist + 4 * wanted.best)
    named, passed = longs(wanted.named + 8 * place * wanted.named_count), longs(shortlist + 8 * wanted.best)
    while passed[0] < wanted.named_count and named[passed[0]] < first + width:
        at = named[passed[0]] - first
        if at >= 0:
            floats(wanted.named_logits)[place * wanted.named_count + passed[0]] = logits[at]
            logits[at] = -inf
        passed[0] += 1

    tops = more = splat(-3e38)
    for i in range(0, width, 2 * LANES):
        tops, more = maximum(load(logits, i), tops), maximum(load(logits, i + LANES), more)
    top, sums = largest(maximum(tops, more)), splat(0.0)
    for i in range(0, width, LANES):
        sums += exp(load(logits, i) - top)
    summary[0], summary[1] = top, total(sums)

    if top > best_logits[wanted.best - 1]:
        for i in range(0, width, LANES):
            better = mask_bits(load(logits, i) > best_logits[wanted.best - 1])
            while better:
                at = i + lowest_bit(better)
                _insert(best_logits, best_tokens, wanted.best, logits[at], first + at)
                better &= better - 1


read_head = reader(Head)


@kernel
def head(instruction: int, frame_address: int, part: int, parts: int, scratch: int) -> None:
    op, frame = read_head(instruction), read_frame(frame_address)
    wanted, chunks = read_selection(frame.selection), (op.vocabulary + CHUNK - 1) // CHUNK
    for row in range(frame.rows):
        shortlist = _shortlist(frame, chunks, wanted.best, part, row)
        for i in range(wanted.best):
            floats(shortlist)[i] = -inf
        longs(shortlist)[wanted.best] = 0
    for chunk in range(chunks * part // parts, chunks * (part + 1) // parts):
        first = chunk * CHUNK
        real = min(CHUNK, op.vocabulary - first)
        panels = (real + PANEL - 1) // PANEL
        panel = frame.weights + op.weights + first // PANEL * panel_bytes(op.depth)
        multiply(
            frame.workspace + op.source,
            frame.row_bytes,
            frame.rows,
            op.depth,
            panel,
            panels,
            scratch,
            int64(CHUNK_STRIDE),
            int64(0),
            frame.paired,
        )
        for row in range(frame.rows):
            logits, place = floats(scratch + row * CHUNK_STRIDE), longs(wanted.places)[row]
            if real < CHUNK:
                store(logits, real, splat(-inf))
                store(logits, min(real + LANES, CHUNK), splat(-inf))
            if wanted.all_logits:
                shown = floats(wanted.all_logits + 4 * (place * op.vocabulary + first))
                for i in range(0, real, LANES):
                    store_first(shown, i, real - i, load(logits, i))
            if wanted.best:
                summary = floats(frame.findings + 8 * (chunk * frame.rows + row))
                _sift(wanted, place, logits, first, real, _shortlist(frame, chunks, wanted.best, part, row), summary)


@kernel
def choose(op: Choose, frame: Frame, row: int) -> None:
    wanted = read_selection(frame.selection)
    if not wanted.best:
        return
    place, summaries = longs(wanted.places)[row], floats(frame.findings + 8 * row)
    top, mass = summaries[0], 0.0
    for chunk in range(op.chunks):
        top = max(top, summaries[2 * chunk * frame.rows])
    for chunk in range(op.chunks):
        mass += summaries[2 * chunk * frame.rows + 1] * math.exp(summaries[2 * chunk * frame.rows] - top)
    floats(wanted.rest)[place] = top + math.log(mass)

    merged = _shortlist(frame, op.chunks, wanted.best, 0, row)
    logits, tokens = floats(merged), ints(merged + 4 * wanted.best)
    for part in range(1, frame.threads):
        other = _shortlist(frame, op.chunks, wanted.best, part, row)
        for i in range(wanted.best):
            _insert(logits, tokens, wanted.best, floats(other)[i], ints(other)[wanted.best + i])
    for i in range(wanted.best):
        if logits[i] > -inf:
            floats(wanted.logits)[place * wanted.best + i] = logits[i]
            longs(wanted.tokens)[place * wanted.best + i] = tokens[i]
