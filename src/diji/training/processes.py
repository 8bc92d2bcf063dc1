"""The processes that torchrun starts, or one alone.

The first leads: only it reads the data, keeps the time and writes the run folder. It sends the others each step's
order, so they need no files and cannot disagree about when to stop.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from diji.errors import DijiError

PATIENCE = timedelta(days=1)
"""The others wait while the leader prepares a large corpus. A process that dies is noticed at once."""


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1
    """On this machine."""

    def shared(self, message: Any = None) -> Any:
        """The leader's message."""
        box = [message]
        if self.count > 1:
            with _contact():
                distributed.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        return box[0]

    def copy_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            with _contact():
                distributed.broadcast(tensor, src=0)

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            with _contact():
                distributed.all_reduce(tensor)


@contextmanager
def joined(device: str) -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.startswith("cuda") else "gloo", timeout=PATIENCE)
    try:
        local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        yield Processes(distributed.get_rank(), distributed.get_world_size(), *local)
    finally:
        if ours:
            distributed.destroy_process_group()


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DijiError("another training process has gone: run the same command again to go on") from error
