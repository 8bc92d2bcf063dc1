"""Running on the device without waiting for it: transfers, and functions that are captured once and replayed."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diji.engines.devices import memory_errors

Arrays = Mapping[str, NDArray[Any]]
Inputs = dict[str, Tensor]

_lock = threading.RLock()


@contextmanager
def working(device: torch.device) -> Iterator[None]:
    """One thread at a time queues work, since graphs share their memory. Raises MemoryError if the device is full."""
    with _lock, memory_errors(), torch.no_grad(), torch.cuda.device(device):
        yield


def bucket(count: int) -> int:
    """The next of a few sizes, which lie closer together where padding costs more."""
    step = 1 << max(0, (count - 1).bit_length() - (0 if count <= 64 else 2 if count <= 512 else 3))
    return -(-count // step) * step


class Upload:
    """Named arrays in one buffer on the device, so that one transfer brings them all."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self._starts = np.cumsum([0, *(-(-array.nbytes // 16) * 16 for array in arrays.values())]).tolist()
        self._buffer = torch.empty(self._starts[-1], dtype=torch.uint8, device=device)
        self._sent: Arrays | None = None
        self.inputs = {
            name: self._buffer[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
            for (name, array), start in zip(arrays.items(), self._starts, strict=False)
        }
        self.send(arrays)

    def send(self, arrays: Arrays) -> None:
        """They have the first ones' shapes. PyTorch does not hand out pinned memory again before its copy is done."""
        if arrays is not self._sent:
            staging = torch.empty(len(self._buffer), dtype=torch.uint8, pin_memory=True)
            flat, self._sent = staging.numpy(), arrays
            for array, start in zip(arrays.values(), self._starts, strict=False):
                flat[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
            self._buffer.copy_(staging, non_blocking=True)


class Download:
    """Tensors as they are after the work queued so far. Reading them waits for that work, and for no later work."""

    def __init__(self, *tensors: Tensor) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
        self._arrived = torch.cuda.current_stream().record_event()

    def read(self) -> list[NDArray[Any]]:
        self._arrived.synchronize()
        return [copy.numpy() for copy in self._copies]


@dataclass
class _Captured:
    upload: Upload
    graph: torch.cuda.CUDAGraph
    result: Any


class Graphs:
    """They share one pool of memory, so a result is valid until the next run."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._captured: dict[Hashable, _Captured] = {}

    def clear(self) -> None:
        """For when a tensor that they use has moved."""
        self._captured.clear()

    def run[Result](self, key: Hashable, function: Callable[[Inputs], Result], arrays: Arrays) -> Result:
        """With one key and the same shapes, `function` must always queue the same work."""
        key = key, *(array.shape for array in arrays.values())
        if captured := self._captured.get(key):
            captured.upload.send(arrays)
            captured.graph.replay()
            return captured.result
        upload = Upload(arrays, self.device)
        with _aside(self.device):
            result = function(upload.inputs)  # compiles the kernels, and does this call's work: a capture runs nothing
            self._captured[key] = self._capture(function, upload)
        return result

    def _capture(self, function: Callable[[Inputs], Any], upload: Upload) -> _Captured:
        graph, pool = torch.cuda.CUDAGraph(), next((one.graph.pool() for one in self._captured.values()), None)
        # As torch.compile does: cuBLAS's workspace must lie in the graph's own memory, where nothing else can free it.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()  # the allocator cannot give memory back during a capture
        graph.capture_begin(pool, capture_error_mode="relaxed")
        try:
            result = function(upload.inputs)
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        finally:
            torch._C._cuda_clearCublasWorkspaces()
        graph.capture_end()
        return _Captured(upload, graph, result)


class Branch:
    """Work that runs beside the main line, one piece at a time, to use the processors that small kernels leave idle."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _stream(device, "branch")
        self._work: Callable[[], object] | None = None

    def start[Result](self, work: Callable[[], Result]) -> Result:
        """The result is for after `join`. Until then `work` is kept, so that nothing overwrites the tensors in it."""
        self.join()
        self._stream.wait_stream(torch.cuda.current_stream())
        self._work = work
        with torch.cuda.stream(self._stream):
            return work()

    def join(self) -> None:
        if self._work:
            torch.cuda.current_stream().wait_stream(self._stream)
        self._work = None

    close = join


@cache
def _stream(device: torch.device, _purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured."""
    usual, side = torch.cuda.current_stream(device), _stream(device, "capture")
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)
