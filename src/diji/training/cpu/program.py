"""A training step as a list of products and instructions, and the places in memory that they use."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from diji.engines.base import UnsupportedError
from diji.engines.cpu.kernels.instructions import NONE, padded
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.memory import ALIGNMENT
from diji.training.cpu.kernels.instructions import Elementwise


@dataclass(eq=False)
class Buffer:
    """Part of a lane's workspace: a row for each token of `side`, or else a fixed number of `rows`."""

    side: int
    width: int
    narrow: bool
    rows: int | None = None

    @property
    def stride(self) -> int:
        return self.width * (2 if self.narrow else 4)


@dataclass(frozen=True)
class Columns:
    buffer: Buffer
    start: int
    width: int

    @classmethod
    def new(cls, side: int, width: int, narrow: bool, rows: int | None = None) -> Columns:
        return cls(Buffer(side, width, narrow, rows), 0, width)

    def part(self, start: int, width: int) -> Columns:
        return replace(self, start=self.start + start, width=width)

    @property
    def whole(self) -> bool:
        return self.width == self.buffer.width


@dataclass(frozen=True)
class Constant:
    """Weights or a table, which all lanes share. With `gradient`, each lane's own gradient of it."""

    tensor: Tensor
    stride: int = 0
    gradient: bool = False


Operand = Columns | Constant


class Product(NamedTuple):
    """target = left × right, with either transposed."""

    target: Columns
    left: Columns
    right: Columns | Tensor
    transpose_left: bool = False
    transpose_right: bool = False


@dataclass
class Program:
    steps: list[Any] = field(default_factory=list)
    operands: list[Operand] = field(default_factory=list)
    """What the instructions' operand numbers stand for."""
    _used: list[list[Buffer]] = field(default_factory=list)

    def multiply(self, product: Product) -> None:
        self.steps.append(product)
        self._used.append([part.buffer for part in product if isinstance(part, Columns)])

    def emit(self, kind: Any, *fields: Any) -> None:
        """Fields may be operands, lists of them, which get consecutive numbers, or None."""
        first = len(self.operands)
        self.steps.append(kind(*map(self._numbered, fields)))
        columns = [operand for operand in self.operands[first:] if isinstance(operand, Columns)]
        if odd := [operand.width for operand in columns if operand.width % LANES]:
            raise UnsupportedError(f"a width of {odd[0]}, which is no multiple of {LANES}")
        self._used.append([operand.buffer for operand in columns])

    def _numbered(self, value: Any) -> Any:
        if not isinstance(value, Columns | Constant | list):
            return NONE if value is None else value
        first = len(self.operands)
        self.operands += value if isinstance(value, list) else [value]
        return first

    def places(self, rows: int) -> tuple[dict[Buffer, int], int]:
        """Each buffer's offset in a workspace for up to `rows` tokens a side, and the workspace's size.

        A buffer takes the place of the last one of its shape that fell out of use, which is likely still in a cache.
        """
        last_use = {buffer: index for index, used in enumerate(self._used) for buffer in used}
        free: dict[tuple[int, bool, int | None], list[int]] = defaultdict(list)
        offsets: dict[Buffer, int] = {}
        size = 0

        def release(buffers: list[Buffer], index: int) -> None:
            for buffer in dict.fromkeys(buffers):
                if last_use.get(buffer) == index and buffer in offsets:
                    free[buffer.width, buffer.narrow, buffer.rows].append(offsets[buffer])
                    del last_use[buffer]

        for index, (step, used) in enumerate(zip(self.steps, self._used, strict=True)):
            if isinstance(step, Elementwise) and used[0].width == step.width:  # it can work in place
                release(used[1:], index)
            for buffer in used:
                if buffer in offsets:
                    continue
                if spare := free[buffer.width, buffer.narrow, buffer.rows]:
                    offsets[buffer] = spare.pop()
                else:
                    offsets[buffer] = size
                    size += padded((buffer.rows or rows) * buffer.stride, ALIGNMENT)
            release(used, index)
        return offsets, size
