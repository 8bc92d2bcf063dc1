"""The records that Python writes and the training kernels read.

Operands are numbers in the frame's table of matrices. A matrix of activations has a row for each token of its
`side`, the source or the target, with the sentences end to end. An operand that may be missing is then NONE.
"""

from typing import NamedTuple

from diji.engines.cpu.kernels.instructions import reader
from diji.engines.cpu.kernels.vectors import (
    Vector,
    as_floats,
    as_ints,
    floats,
    kernel,
    load,
    load_shorts,
    store,
    store_low_shorts,
)


class Matrix(NamedTuple):
    address: int
    stride: int  # bytes from row to row; 0 gives every row the same values
    narrow: int  # bfloat16, not float32


class Side(NamedTuple):
    rows: int
    """Those after the last sentence only round the products' sizes up. Their gradient is zero."""
    tokens: int
    positions: int
    starts: int  # each sentence's first row, and then the last one's end


class Frame(NamedTuple):
    """One pass over a batch."""

    matrices: int
    sides: int
    sentences: int
    labels: int  # for each row of the last side; negative where there is nothing to learn
    seed: int
    scratch: int
    losses: int  # the sum of the labels' negative log-probabilities is added here
    loss_scale: float
    smoothing: float


class Lookup(NamedTuple):
    """Copy the table's row for each token or position, as often as it fits; `backward` adds to the table."""

    side: int
    values: int
    table: int
    width: int
    table_width: int
    by_position: int
    backward: int


class Elementwise(NamedTuple):
    """For an activation function, `other` turns it into: other * the function's slope at source."""

    side: int
    target: int
    source: int
    other: int
    width: int
    function: int
    factor: float


class Dropout(NamedTuple):
    """The mask follows from the frame's seed and `key`, so the backward pass draws it again."""

    side: int
    target: int
    source: int
    width: int
    key: int
    probability: float


class Shuffle(NamedTuple):
    side: int
    target: int
    source: int
    width: int
    order: int


class Accumulate(NamedTuple):
    """target += source, over `rows` rows or, if that is NONE, over the side's."""

    side: int
    target: int
    source: int
    width: int
    rows: int


class Normalise(NamedTuple):
    """Each of `repeats` runs of `width` values. Given the output's `gradient`, the target is the source's."""

    side: int
    target: int
    source: int
    width: int
    repeats: int
    weight: int
    bias: int
    centre: int
    eps: float
    gradient: int
    weight_gradient: int


class Attend(NamedTuple):
    """Attention within each sentence. With `gradients`, the target holds the output's gradient, and is read."""

    side: int
    key_side: int
    target: int
    inputs: int  # the first of three operands in a row: queries, keys, values
    heads: int
    kv_heads: int
    d_k: int
    ahead: int  # a query sees keys fewer than this many positions after it
    behind: int
    bias: int
    reach: int
    scale: float
    gradients: int  # the first of three likewise
    bias_gradient: int


class Loss(NamedTuple):
    """Cross-entropy with label smoothing. It replaces the logits by their gradient."""

    side: int
    logits: int
    vocabulary: int
    width: int


INSTRUCTIONS = (Lookup, Elementwise, Dropout, Shuffle, Accumulate, Normalise, Attend, Loss)
LOOKUP, ELEMENTWISE, DROPOUT, SHUFFLE, ACCUMULATE, NORMALISE, ATTEND, LOSS = range(len(INSTRUCTIONS))
MATRIX_BYTES, SIDE_BYTES = 8 * len(Matrix._fields), 8 * len(Side._fields)
read_frame, _read_matrix, _read_side = reader(Frame), reader(Matrix), reader(Side)


@kernel
def matrix(frame: Frame, operand: int) -> Matrix:
    return _read_matrix(frame.matrices + max(operand, 0) * MATRIX_BYTES)


@kernel
def side_of(frame: Frame, side: int) -> Side:
    return _read_side(frame.sides + side * SIDE_BYTES)


@kernel
def get(source: Matrix, row: int, column: int) -> Vector:
    start = source.address + row * source.stride
    return as_floats(load_shorts(start + 2 * column) << 16) if source.narrow else load(floats(start), column)


@kernel
def put(target: Matrix, row: int, column: int, values: Vector) -> None:
    start = target.address + row * target.stride
    if target.narrow:
        store_low_shorts(start + 2 * column, (as_ints(values) + 0x8000) >> 16)
    else:
        store(floats(start), column, values)
