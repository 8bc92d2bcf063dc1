"""What the engines and the trainer share about PyTorch's devices."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from diji.errors import DijiError


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """For PyTorch's operations."""
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@contextmanager
def memory_errors() -> Iterator[None]:
    """Gives a full device as Python's own MemoryError, which the search can catch without knowing PyTorch."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise MemoryError("the GPU is out of memory") from None


@contextmanager
def fitting(message: str) -> Iterator[None]:
    """Tells the user of a lack of memory. The message may have a place for the `{cause}`."""
    try:
        with memory_errors():
            yield
    except MemoryError as error:
        raise DijiError(message.format(cause=str(error) or "memory ran out")) from None
