"""Triton's interpreter, with bfloat16, and with every address checked against the kernel's tensors."""

from functools import partial

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

from simulation.graphs import unsimulated
from simulation.memory import block_of, extent, on_device
from simulation.streams import FaultError, current

_call, _dot, _patch_language = GridExecutor.__call__, InterpreterBuilder.create_dot, interpreter._patch_lang
_patched = set()
_reaches = {}
"""For each tensor of the running kernel, by its extent: the addresses that it has read, and those written."""


def install(patch):
    patch.setattr(GridExecutor, "__call__", _launch)
    patch.setattr(interpreter, "_patch_lang", _patched_once)
    patch.setattr(interpreter, "_convert_float", _converted)
    patch.setattr(InterpreterBuilder, "create_dot", lambda self, a, b, *more: _dot(self, _wide(a), _wide(b), *more))
    for name in ("gdc_wait", "gdc_launch_dependents"):  # launches never overlap here
        patch.setattr(f"diji.engines.cuda.kernels.{name}", lambda: None)
    for name, pointers, mask in (("masked_load", 0, 1), ("masked_store", 0, 2), ("atomic_rmw", 1, 3)):
        access = getattr(InterpreterBuilder, f"create_{name}")
        patch.setattr(InterpreterBuilder, f"create_{name}", _checked(access, pointers, mask, name != "masked_load"))


def _launch(executor, *args, **kwargs):
    with unsimulated():
        if not all(on_device(one) for one in (*args, *kwargs.values()) if isinstance(one, torch.Tensor)):
            raise FaultError(f"{executor.fn.__name__} is given a tensor on the host")
        if any(count > most for count, most in zip(executor.grid, (1 << 31, 65535, 65535), strict=False)):
            raise FaultError(f"{executor.fn.__name__} has too large a grid")
        if graph := current().graph:
            graph.record(partial(_run, executor), args, kwargs)
        else:
            _run(executor, args, kwargs)


def _run(executor, args, kwargs):
    blocks = {extent(one): block_of(one) for one in (*args, *kwargs.values()) if isinstance(one, torch.Tensor)}
    _patched.clear()
    _reaches.clear()
    _reaches.update({bounds: {} for bounds in blocks})
    current().queue()
    _call(executor, *args, **kwargs)
    for bounds, block in blocks.items():
        for writes, (first, end) in _reaches[bounds].items():
            block.touch(current(), first, end, writes)


def _patched_once(function):
    """The interpreter would spend most of its time doing this again at each call within a kernel."""
    if function.__module__ not in _patched:
        _patched.add(function.__module__)
        return _patch_language(function)
    return None


def _checked(access, pointers, mask, writes):
    def checked(builder, *args):
        addresses = args[pointers].data[np.broadcast_to(args[mask].data, args[pointers].data.shape).astype(bool)]
        if addresses.size:
            _reach(int(addresses.min()), int(addresses.max()) + 1, writes)
        return access(builder, *args)

    return checked


def _reach(first, end, writes):
    for (start, stop), reached in _reaches.items():
        if start <= first and end <= stop:
            low, high = reached.get(writes, (first, end))
            reached[writes] = min(low, first), max(high, end)
            return
    raise FaultError("a kernel reaches outside its tensors")


def _converted(values, source, _target, _rounding):
    """The interpreter holds bfloat16 as integers, and its own conversion does not round to the nearest."""
    if source == tl.bfloat16:
        return values.view(np.uint16).astype(np.uint32) << 16
    return torch.tensor(values).bfloat16().view(torch.uint16).numpy()


def _wide(tile):
    narrow = tile.data.dtype == np.uint16
    return TensorHandle(_converted(tile.data, tl.bfloat16, None, None).view(np.float32), tl.float32) if narrow else tile
