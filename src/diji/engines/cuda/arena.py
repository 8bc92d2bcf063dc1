"""Room on the device for keys and values, handed out as runs of rows."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from diji.engines.cuda.graphs import bucket

FIRST_ROWS = 2048


class Arena:
    """Row 0 belongs to nobody: padding writes there. Rows are never left unset, since a tile reads past its span."""

    def __init__(self, empty: Tensor, moved: Callable[[], None]) -> None:
        """`empty` has the shape of the rows. `moved` is called when they get a new address."""
        self.rows, self._moved = empty.new_zeros(1, *empty.shape[1:]), moved
        self._sizes: dict[int, int] = {}
        self._free: dict[int, list[int]] = defaultdict(list)
        self._top = 1

    def take(self, count: int) -> int:
        """The first row of a run. It exists after `grow`."""
        size = bucket(max(count, 16))
        if self._free[size]:
            start = self._free[size].pop()
        else:
            start, self._top = self._top, self._top + size
        self._sizes[start] = size
        return start

    def size(self, start: int) -> int:
        return self._sizes[start]

    def give(self, start: int) -> None:
        self._free[self._sizes.pop(start)].append(start)
        if not self._sizes:
            self._top = 1
            self._free.clear()

    def grow(self) -> None:
        if self._top > len(self.rows):
            self._moved()
            self.rows = lengthened(self.rows, 0, max(FIRST_ROWS, self._top * 3 // 2))


def lengthened(tensor: Tensor, dim: int, length: int) -> Tensor:
    shape = list(tensor.shape)
    shape[dim] = length
    longer = torch.zeros(shape, dtype=tensor.dtype, device=tensor.device)
    longer.narrow(dim, 0, tensor.shape[dim]).copy_(tensor)
    return longer
