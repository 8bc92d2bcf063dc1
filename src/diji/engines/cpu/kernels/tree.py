"""A request's beams share one cache, as a tree: reordering them copies no key or value.

Each page's header says which of its entries each beam descends from. An entry that no beam descends from
is used again, so the cache stays little longer than one sequence.
"""

from typing import NamedTuple

from diji.engines.cpu.kernels.instructions import PAGE, RUN_BYTES, UNSEEN, reader
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    Pointer,
    ints,
    kernel,
    lane_numbers,
    load,
    longs,
    lowest_bit,
    mask_bits,
    minimum,
    splat_int,
    store,
    where,
)


class Slot(NamedTuple):
    """The columns of the table of slots."""

    pages: int
    memory_pages: int
    memory_entries: int
    length: int  # tokens that each beam has read
    entries: int  # the cache's extent
    branched: int  # it has had more than one beam, so entries no longer stand at their positions
    beams: int  # in the last step
    capacity: int  # entries that its pages hold; 0 if the slot is free


PAGES, MEMORY_PAGES, MEMORY_ENTRIES, LENGTH, ENTRIES, BRANCHED, BEAMS, CAPACITY = range(len(Slot._fields))
SLOT_BYTES = 8 * len(Slot._fields)


class Growth(NamedTuple):
    """One step's beams, and where to write the rows and runs that they become."""

    running: int  # how many slots take part
    slot_count: int
    width: int
    vocabulary: int
    max_length: int
    table: int
    parents: int  # (slot_count, width)
    slots: int
    live: int
    tokens: int  # (running, width)
    scratch: int  # 4 * width * LANES bytes
    runs: int
    row_tokens: int
    row_positions: int
    row_entries: int
    row_places: int


read_growth = reader(Growth)


@kernel
def _branch(slot: Pointer, parents: Pointer, live: int, entries: Pointer, scratch: Pointer) -> None:
    """Give each beam its parent's ancestors, and a free entry for its new token."""
    known, placed, entry = slot[ENTRIES], 0, 0
    while entry < known or placed < live:
        header, start = ints(longs(slot[PAGES])[entry // PAGE]), entry % PAGE
        numbers, unseen = lane_numbers() + entry, splat_int(UNSEEN)
        earliest = unseen
        for beam in range(live):
            parent = min(max(parents[beam], 0), slot[BEAMS] - 1)
            ancestors = load(header, parent * PAGE + start) if slot[BRANCHED] else numbers
            ancestors = where(numbers < known, ancestors, unseen)
            store(scratch, beam * LANES, ancestors)
            earliest = minimum(earliest, ancestors)
        for beam in range(live):
            store(header, beam * PAGE + start, load(scratch, beam * LANES))
        free = mask_bits(earliest > UNSEEN - 1)
        while free and placed < live:
            lane = lowest_bit(free)
            header[placed * PAGE + start + lane], entries[placed] = slot[LENGTH], entry + lane
            slot[ENTRIES] = max(slot[ENTRIES], entry + lane + 1)
            free, placed = free & (free - 1), placed + 1
        entry += LANES
    slot[BRANCHED] = 1


@kernel
def _is_ready(step: Growth) -> bool:
    previous = -1
    for index in range(step.running):
        number, live = longs(step.slots)[index], longs(step.live)[index]
        if not (previous < number < step.slot_count and 0 < live <= step.width):
            return False
        slot, previous = longs(step.table + number * SLOT_BYTES), number
        if slot[ENTRIES] + live > slot[CAPACITY] or slot[LENGTH] >= step.max_length:
            return False
        for beam in range(live):
            if not 0 <= longs(step.tokens)[index * step.width + beam] < step.vocabulary:
                return False
    return True


@kernel
def grow(address: int) -> int:
    """Lay out a step and return its rows: 0, with nothing changed, if a slot needs pages or an index is bad."""
    step, row = read_growth(address), 0
    if not _is_ready(step):
        return 0
    for index in range(step.running):
        number, live = longs(step.slots)[index], longs(step.live)[index]
        slot, entries = longs(step.table + number * SLOT_BYTES), longs(step.row_entries + 8 * row)
        parents = longs(step.parents + 8 * number * step.width)
        if live > 1 or slot[BRANCHED]:
            _branch(slot, parents, live, entries, ints(step.scratch))
        else:
            entries[0] = slot[LENGTH]
            slot[ENTRIES] += 1
        run = longs(step.runs + index * RUN_BYTES)
        run[0], run[1], run[2], run[3], run[4] = row, live, slot[BRANCHED], slot[PAGES], slot[ENTRIES]
        run[5], run[6] = slot[MEMORY_PAGES], slot[MEMORY_ENTRIES]
        for beam in range(live):
            place = index * step.width + beam
            longs(step.row_tokens)[row], longs(step.row_positions)[row] = longs(step.tokens)[place], slot[LENGTH]
            longs(step.row_places)[row] = place
            row += 1
        for beam in range(step.width):
            parents[beam] = beam
        slot[LENGTH], slot[BEAMS] = slot[LENGTH] + 1, live
    return row
