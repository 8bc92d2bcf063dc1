"""A capture runs nothing. A replay runs the same operations, on the same addresses, with the same numbers."""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from simulation.memory import block_of, on_device, spoil
from simulation.streams import DEFAULT, FaultError, current


@contextmanager
def unsimulated():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


class _Address:
    """As a graph holds a tensor: it keeps none alive but its own."""

    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.place = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self.storage()) is None:
            raise FaultError("a graph uses memory that has been freed")
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.place)


class Graph:
    def capture_begin(self, pool=None, capture_error_mode="global"):
        if current() is DEFAULT:
            raise FaultError("the default stream cannot be captured")
        self._pool, self._streams, self._steps, self._own = weakref.WeakSet() if pool is None else pool, [], [], []
        self._pool.add(self)
        self.include(current())

    def include(self, stream):
        stream.graph = self
        self._streams.append(stream)

    def own(self, tensor):
        self._own.append(tensor)

    def record(self, step, *arguments):
        current().queue()
        held = tree_map_only(torch.Tensor, lambda one: _Address(one) if on_device(one) else one.clone(), arguments)
        self._steps.append((step, held))

    def capture_end(self):
        for stream in self._streams:
            stream.graph = None
        if not all(current().is_after(stream, stream.follows[stream]) for stream in self._streams):
            raise FaultError("a capture ends before a stream has joined it again")
        for tensor in self._own:
            block_of(tensor).owner = DEFAULT

    def pool(self):
        return self._pool

    def replay(self):
        with unsimulated():
            for tensor in (tensor for graph in self._pool for tensor in graph._own):
                spoil(tensor)  # any of a pool's graphs may use any of its memory
            for step, held in self._steps:
                step(*tree_map_only(_Address, _Address.tensor, held))
