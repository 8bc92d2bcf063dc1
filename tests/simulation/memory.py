"""The device's memory: how much is taken, and which streams have touched each block."""

import operator
import weakref
from collections import defaultdict
from types import SimpleNamespace

import torch

from simulation.streams import FaultError, current

CAPACITY = 1 << 30
usage = SimpleNamespace(taken=0, most=CAPACITY, allocations_left=-1)
"""The allocation after the last that is left fails, and no later one."""
freed = defaultdict(list)
"""PyTorch hands a freed block to the stream that first asked for it, at once, whoever else may still be using it."""


class Block:
    """What is known of a storage on the device, or of one on the host that the device writes to."""

    def __init__(self, storage, on_device=True):
        self.on_device, self.owner, self.graph = on_device, current(), current().graph
        self.touches = defaultdict(dict)
        storage.block = self
        if on_device:
            usage.allocations_left -= 1
            if usage.taken + storage.nbytes() > usage.most or usage.allocations_left == -1:
                raise torch.OutOfMemoryError("the simulated GPU is full")
            usage.taken += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
            while freed[self.owner]:
                if not self.owner.is_after(*freed[self.owner].pop()):
                    raise FaultError("a block is handed out again while another stream may be using it")

    def touch(self, stream, first, end, writes):
        for other, touches in self.touches.items():
            for (start, stop, wrote), count in () if other is stream else touches.items():
                if (writes or wrote) and first < stop and start < end and not stream.is_after(other, count):
                    raise FaultError("two streams race for a tensor")
        self.touches[stream][first, end, writes] = stream.follows[stream]

    def _free(self, size):
        usage.taken -= size
        freed[self.owner] += [(stream, max(touches.values())) for stream, touches in self.touches.items()]


def block_of(tensor):
    return getattr(tensor.untyped_storage(), "block", None)


def on_device(tensor):
    block = block_of(tensor)
    return block is not None and block.on_device


def extent(tensor):
    """Its first address, and the one after its last."""
    last = sum(map(operator.mul, tensor.shape, tensor.stride(), strict=True)) - sum(tensor.stride())
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize * bool(tensor.numel())


def spoil(tensor):
    """New memory holds whatever was there before."""
    return tensor.fill_(torch.nan if tensor.is_floating_point() else 1 if tensor.dtype == torch.bool else 127)
