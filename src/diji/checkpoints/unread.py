"""Weights that stay in their file, so that packing a large model never holds more than one of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

_TAKE_ROWS = (torch.ops.aten.slice.Tensor, torch.ops.aten.embedding.default)


class Unread(Tensor):
    """Acts as a float32 tensor. Each operation on it reads it, and gives an ordinary tensor."""

    read: Callable[[], Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, shape: Any, read: Callable[[], Tensor]) -> Unread:
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=torch.device("cpu"))
        tensor.read = read
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in _TAKE_ROWS:  # widen only those
            return function(arguments[0].read(), *arguments[1:], **keywords or {}).float()
        return function(
            *(one.read().float() if isinstance(one, Unread) else one for one in arguments), **keywords or {}
        )


def unread_tensors(path: Path) -> dict[str, Tensor]:
    """A safetensors file's matrices as `Unread`, and its other tensors as they are."""
    with safetensors.safe_open(path, "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    return {
        name: Unread(shape, partial(_read, path, name))
        if len(shape) == 2 and min(shape) > 1
        else _read(path, name).clone()
        for name, shape in shapes.items()
    }


def viewed(tensor: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """`view(tensor)`, which stays unread if the tensor is."""
    if isinstance(tensor, Unread):
        return Unread(view(torch.empty(tensor.shape, device="meta")).shape, lambda: view(tensor.read()))
    return view(tensor)


def _read(path: Path, name: str) -> Tensor:
    """Mapped afresh, so that its pages leave the process's memory when the tensor is dropped."""
    with safetensors.safe_open(path, "pt") as file:
        return file.get_tensor(name)
