"""The records that Python writes and kernels read. Every field takes eight bytes.

A program works on rows, one for each token. All of a token's activations lie in its row of the workspace,
so an operand is a byte offset into the row. Operands are padded to a multiple of `BLOCK` values.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from diji.engines.cpu.kernels.target import LANES, TARGET
from diji.engines.cpu.kernels.vectors import I64, Builder, Value, primitive, read_at
from diji.search.settings import MAX_BEAM

NONE = -1
BLOCK = 64
PANEL = TARGET.tile_vectors * LANES
"""Weights are stored in panels of this many output columns."""
PANEL_HEADER = 3 * 4 * PANEL
"""Each column's starting sum, scale and bias."""
BLOCK_HEADER = 4 * PANEL if TARGET.narrow_sums else 0
"""The two 16-bit sums with which each column starts a block."""
PANEL_BLOCK = BLOCK_HEADER + BLOCK * PANEL
NARROW_LENGTH = 178
"""With narrow sums, the 32 activations or weights that meet in one sum are scaled to at most this Euclidean length.
Rounding adds less than 3, so by the Cauchy-Schwarz inequality the sum stays within 181² < 2¹⁵."""
PAIRED_ACTIVATIONS, PAIRED_WEIGHTS = 64, 63
"""The largest magnitudes in a paired product, whose sum must fit in a byte."""
CHUNK = 512
"""The vocabulary is scored this many tokens at a time."""
PAGE = 16
"""Tokens in a page of the key/value cache."""
PAGE_HEADER = MAX_BEAM * PAGE * 4
"""For each beam, the position of each of the page's entries, or UNSEEN if that is not its ancestor."""
UNSEEN = 1 << 30
INSTRUCTION_BYTES = 128


class Lookup(NamedTuple):
    """A table's row for the token or the position, written `repeats` times side by side."""

    target: int
    table: int
    width: int
    repeats: int
    by_position: int


class Elementwise(NamedTuple):
    target: int
    source: int
    other: int
    width: int
    function: int
    factor: float


class Shuffle(NamedTuple):
    target: int
    source: int
    width: int
    order: int


class Normalise(NamedTuple):
    """LayerNorm if `centre`, else RMSNorm, on each of `repeats` runs of `width` values."""

    target: int
    source: int
    width: int
    repeats: int
    weight: int
    bias: int
    centre: int
    eps: float


class Quantise(NamedTuple):
    """Multiply by `balance`, rotate each block, and round to int8. The row's scale follows its bytes."""

    target: int
    source: int
    width: int
    balance: int


class Choose(NamedTuple):
    """Gather what the threads found in `Head`."""

    chunks: int


class Linear(NamedTuple):
    target: int
    source: int
    residual: int
    depth: int
    panels: int
    weights: int


class Attend(NamedTuple):
    """Add `keys` and `values` to the cache, then let `queries` look at it. Either half may be NONE."""

    target: int
    queries: int
    keys: int
    values: int
    heads: int
    kv_heads: int
    d_k: int
    in_memory: int  # the source's cache, not the sequence's own
    layer: int
    offset: int  # of this layer in a page
    ahead: int  # a query sees keys fewer than this many positions after it
    behind: int
    bias: int
    reach: int
    scale: float


class Head(NamedTuple):
    """The vocabulary product, fused with the softmax's sum and the search for the best tokens."""

    source: int
    depth: int
    vocabulary: int
    weights: int


# The opcode is the place in this list. Those before Linear take each row alone, so a run of them is one pass.
INSTRUCTIONS = (Lookup, Elementwise, Shuffle, Normalise, Quantise, Choose, Linear, Attend, Head)
LOOKUP, ELEMENTWISE, SHUFFLE, NORMALISE, QUANTISE, CHOOSE, LINEAR, ATTEND, HEAD = range(len(INSTRUCTIONS))


class Run(NamedTuple):
    """The rows of one sequence: consecutive tokens or, if `branched`, the newest token of each beam."""

    first_row: int
    rows: int
    branched: int
    pages: int
    entries: int
    memory_pages: int
    memory_entries: int


class Selection(NamedTuple):
    """What Head and Choose should find, and where it goes. All but `best` and the counts are addresses, or 0."""

    places: int = 0  # each row's index in the arrays below
    best: int = 0
    tokens: int = 0
    logits: int = 0
    rest: int = 0
    named: int = 0
    named_count: int = 0
    named_logits: int = 0
    all_logits: int = 0


class Frame(NamedTuple):
    """One replay of a program."""

    instructions: int
    instruction_count: int
    weights: int
    tables: int
    workspace: int
    row_bytes: int
    rows: int
    tokens: int
    positions: int
    entries: int  # each row's place in its own cache
    runs: int
    run_count: int
    threads: int
    paired: int  # the weights are packed for paired products
    scratch: int
    scratch_bytes: int  # for each thread
    findings: int  # what Head leaves for Choose
    selection: int
    attention: int  # a table of where each beam's cross-attention weights go, or 0
    attention_width: int


def pack(record: tuple[Any, ...]) -> bytes:
    codes = ("d" if kind is float else "q" for kind in type(record).__annotations__.values())
    return struct.pack("".join(codes), *record)


def encode(instruction: tuple[Any, ...], kinds: tuple[type, ...] = INSTRUCTIONS) -> bytes:
    opcode = kinds.index(type(instruction))
    return (struct.pack("q", opcode) + pack(instruction)).ljust(INSTRUCTION_BYTES, b"\0")


def reader(record: type) -> Callable[[int], Any]:
    """A primitive that loads such a record from an address."""
    is_float = [kind is float for kind in record.__annotations__.values()]
    kind = types.BaseTuple.from_types([types.float64 if real else types.int64 for real in is_float], record)
    fields = [ir.DoubleType() if real else I64 for real in is_float]
    layout = ir.LiteralStructType(fields) if any(is_float) else ir.ArrayType(I64, len(fields))

    def emit(b: Builder, address: Value) -> Value:
        value = layout(ir.Undefined)
        for index, field in enumerate(fields):
            value = b.insert_value(value, read_at(b, address, 8 * index, field), index)
        return value

    return primitive(kind, types.int64)(emit)


def padded(count: int, multiple: int = BLOCK) -> int:
    return -(-count // multiple) * multiple


def head_bytes(d_k: int) -> int:
    """One head in a page: its keys, their scales, its values and theirs."""
    return 2 * PAGE * (padded(d_k, 2 * LANES) + 4)


RUN_BYTES = 8 * len(Run._fields)
read_frame, read_run, read_selection = reader(Frame), reader(Run), reader(Selection)
