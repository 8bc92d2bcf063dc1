"""Replays a program without returning to Python, alone or with helper threads.

The leader offers each helper a part of an instruction through a mailbox, does its own part, and then takes back
any part that is still on offer. So it never waits for a helper that is not running, and no thread is required.
"""

from numba import types

from diji.engines.cpu.kernels.attention import attention
from diji.engines.cpu.kernels.head import choose, head
from diji.engines.cpu.kernels.instructions import (
    ATTEND,
    ELEMENTWISE,
    HEAD,
    INSTRUCTION_BYTES,
    LINEAR,
    LOOKUP,
    NORMALISE,
    PANEL,
    QUANTISE,
    SHUFFLE,
    Choose,
    Elementwise,
    Lookup,
    Normalise,
    Quantise,
    Shuffle,
    read_frame,
    reader,
)
from diji.engines.cpu.kernels.product import linear, read_linear
from diji.engines.cpu.kernels.rows import elementwise, lookup, normalise, quantise, shuffle
from diji.engines.cpu.kernels.tree import grow
from diji.engines.cpu.kernels.vectors import I64, Builder, Value, inlined, kernel, longs, primitive

REPLAY, ASSIST, GROW = range(3)
MAILBOX_BYTES = 256
STATE, FRAME, FIRST, LAST = range(4)
IDLE, OFFERED, TAKEN = range(3)
PATIENCE = 4_000_000
"""Looks at an empty mailbox, a millisecond or two, after which a helper goes back to Python."""
SHIFT = 2000
"""Parts after which it goes back in any case."""
SHARED_ROWS = 16
SHARED_PRODUCT = 1 << 17
"""Less work than these takes less time than telling another core about it."""

read_lookup, read_elementwise, read_shuffle = reader(Lookup), reader(Elementwise), reader(Shuffle)
read_normalise, read_quantise, read_choose = reader(Normalise), reader(Quantise), reader(Choose)


@primitive(types.int64)
def _state(b: Builder, mailbox: Value) -> Value:
    return b.load_atomic(mailbox, "acquire", 8)


@primitive(types.void, None, types.int64)
def _set_state(b: Builder, mailbox: Value, state: Value) -> None:
    b.store_atomic(state, mailbox, "release", 8)


@primitive(types.boolean, None, types.int64)
def _claim(b: Builder, mailbox: Value, state: Value) -> Value:
    """Change OFFERED to `state`, unless the other side got there first."""
    return b.extract_value(b.cmpxchg(mailbox, I64(OFFERED), state, "acq_rel", "acquire"), 1)


@kernel
def _execute(frame_address: int, first: int, last: int, part: int, parts: int) -> None:
    """One part of the instruction at `first`, or of the row-wise instructions from there up to `last`."""
    frame, opcode = read_frame(frame_address), longs(first)[0]
    scratch = frame.scratch + part * frame.scratch_bytes
    if opcode == LINEAR:
        linear(first + 8, frame_address, part, parts)
    elif opcode == ATTEND:
        attention(first + 8, frame_address, part, parts, scratch)
    elif opcode == HEAD:
        head(first + 8, frame_address, part, parts, scratch)
    else:
        for index in range(frame.rows * part // parts, frame.rows * (part + 1) // parts):
            row = frame.workspace + index * frame.row_bytes
            for instruction in range(first, last, INSTRUCTION_BYTES):
                opcode, fields = longs(instruction)[0], instruction + 8
                if opcode == QUANTISE:
                    quantise(read_quantise(fields), row, frame.weights, frame.paired, scratch)
                elif opcode == NORMALISE:
                    normalise(read_normalise(fields), row, frame.weights)
                elif opcode == ELEMENTWISE:
                    elementwise(read_elementwise(fields), row)
                elif opcode == SHUFFLE:
                    shuffle(read_shuffle(fields), row, frame.weights)
                elif opcode == LOOKUP:
                    op = read_lookup(fields)
                    lookup(op, row, frame.tables, longs(frame.positions if op.by_position else frame.tokens)[index])
                else:
                    choose(read_choose(fields), frame, index)


@inlined
def _replay(frame_address: int, mailboxes: int) -> None:
    frame = read_frame(frame_address)
    first, end = frame.instructions, frame.instructions + frame.instruction_count * INSTRUCTION_BYTES
    while first < end:
        opcode, last, parts = longs(first)[0], first + INSTRUCTION_BYTES, frame.threads
        if opcode < LINEAR:
            while last < end and longs(last)[0] < LINEAR:
                last += INSTRUCTION_BYTES
            if frame.rows < SHARED_ROWS:
                parts = 1
        elif opcode == LINEAR:
            op = read_linear(first + 8)
            if op.panels * PANEL * op.depth * (frame.rows // 4 + 1) < SHARED_PRODUCT:
                parts = 1
        for part in range(1, parts):
            mailbox = longs(mailboxes + part * MAILBOX_BYTES)
            mailbox[FRAME], mailbox[FIRST], mailbox[LAST] = frame_address, first, last
            _set_state(mailbox, OFFERED)
        for part in range(parts):
            mailbox = longs(mailboxes + part * MAILBOX_BYTES)
            if part == 0 or (_state(mailbox) == OFFERED and _claim(mailbox, IDLE)):
                _execute(frame_address, first, last, part, parts)
        for part in range(1, parts):
            while _state(longs(mailboxes + part * MAILBOX_BYTES)) != IDLE:
                pass
        first = last


@inlined
def _assist(mailboxes: int, part: int) -> int:
    """Returns whether work was still coming."""
    mailbox, done, waited = longs(mailboxes + part * MAILBOX_BYTES), 0, 0
    while done < SHIFT and waited < PATIENCE:
        waited += 1
        if _state(mailbox) == OFFERED and _claim(mailbox, TAKEN):
            _execute(mailbox[FRAME], mailbox[FIRST], mailbox[LAST], part, read_frame(mailbox[FRAME]).threads)
            _set_state(mailbox, IDLE)
            done, waited = done + 1, 0
    return done == SHIFT


def enter(task: int, first: int, second: int) -> int:
    """The one function that Python calls, so that the kernels are compiled and cached once."""
    if task == REPLAY:
        _replay(first, second)
    elif task == ASSIST:
        return _assist(first, second)
    else:
        return grow(first)
    return 0
