"""PyTorch's functions and operations, as they treat a tensor on a GPU."""

import threading
from functools import partial

import torch
from torch import Tensor
from torch.cuda._sanitizer import zip_arguments
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from simulation.memory import Block, block_of, extent, on_device, spoil
from simulation.streams import HOST, FaultError, current

aten = torch.ops.aten
GPU = torch.device("cuda", 0)
PROPERTIES = {
    Tensor.device.__get__: lambda there: GPU if there else torch.device("cpu"),
    Tensor.is_cuda.__get__: lambda there: there,
    Tensor.is_cpu.__get__: lambda there: not there,
}
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
UNSET = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Call(threading.local):
    """The function that an operation is part of."""

    given_device = False
    wants_device = None


_call = _Call()


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += _tensors(*(value.values() if isinstance(value, dict) else value))
    return found


class Functions(TorchFunctionMode):
    """Takes the device out of each call, and leaves word of it for the operations."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, there = dict(kwargs or {}), any(map(on_device, _tensors(args, kwargs)))
        if function in PROPERTIES:
            return PROPERTIES[function](there) if args[0].is_cpu else function(*args)
        if function in (Tensor.numpy, Tensor.__array__) and there:
            raise FaultError("a tensor on the device is read as an array")
        if function is Tensor.tolist and there:
            current().synchronize()
        if function in (Tensor.numpy, Tensor.__array__, Tensor.tolist) and (block := block_of(args[0])):
            block.touch(HOST, *extent(args[0]), writes=False)
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return _moved(args[0], *(args[1:] if function is Tensor.to else [function.__name__]), **kwargs)
        if function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device") or (
            _device.CURRENT_DEVICE if function in _device._device_constructors() else None
        )
        if device is None or torch.device(device).type == "meta":
            return _called(there, None, function, *args, **kwargs)
        if function in (torch.tensor, torch.as_tensor, torch.asarray):
            return _moved(function(*args, **kwargs | {"device": "cpu"}), device)
        return _called(there, torch.device(device).type == "cuda", function, *args, **kwargs | {"device": "cpu"})


def _moved(tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
    wanted = on_device(next(iter(_tensors(args)), tensor)) if _tensors(args) or not device else device.type == "cuda"
    copy, device = copy or wanted != on_device(tensor), "cpu" if wanted else device
    return _called(False, wanted, tensor.to, device, dtype, non_blocking, copy)


def _called(given_device, wants_device, function, /, *args, **kwargs):
    before = _call.given_device, _call.wants_device
    _call.given_device, _call.wants_device = given_device, wants_device
    try:
        return function(*args, **kwargs)
    finally:
        _call.given_device, _call.wants_device = before


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return _queued(operation, args, kwargs or {})


def _queued(operation, args, kwargs):
    if operation.is_view or torch.Tag.inplace_view in operation.tags:
        return operation(*args, **kwargs)
    if operation is aten._pack_padded_sequence.default:  # its lengths are on the host, and so are its batch sizes
        rows, sizes = operation(*args)
        Block(rows.untyped_storage(), on_device(args[0]))
        return rows, sizes
    given, stream = _tensors(args, kwargs), current()
    written = _written(operation, args, kwargs)
    there = any(map(on_device, given)) if given else _call.given_device
    ends_there = on_device(written[0]) if written else there if _call.wants_device is None else _call.wants_device
    if not (there or ends_there):
        return operation(*args, **kwargs)
    waits = _waits(operation, args, kwargs, given, ends_there)
    if stream.graph and (waits or not ends_there):
        raise FaultError(f"{operation} involves the host, during a capture")
    try:
        result = (_captured if stream.graph else _run)(operation, args, kwargs)
    except RuntimeError as error:
        raise torch.OutOfMemoryError(str(error)) if "allocate" in str(error) else error from None
    known = {tensor.untyped_storage() for tensor in given}
    new = [tensor for tensor in _tensors(result) if tensor.untyped_storage() not in known]
    for tensor in new:
        if not block_of(tensor):
            Block(tensor.untyped_storage(), ends_there)
    if not stream.graph:
        _touch(new, writes=True)
    else:
        for tensor in new:
            stream.graph.own(tensor.detach())
        stream.graph.record(partial(_replayed, operation), args, kwargs, new)
    if waits:
        stream.synchronize()
    return result


def _written(operation, args, kwargs):
    pairs = zip_arguments(operation._schema, args, kwargs) if operation._schema.is_mutable else ()
    return _tensors([value for one, value in pairs if one.alias_info and one.alias_info.is_write])


def _waits(operation, args, kwargs, given, ends_there):
    """Whether the host waits for the stream. Only copies, indexes and single numbers may come from the host."""
    kind, on_host = operation.overloadpacket, [tensor for tensor in given if not on_device(tensor)]
    if kind in COPIES:
        return bool(on_host or not ends_there) and not (kwargs.get("non_blocking") or args[2:] == (True,))
    if kind in INDEXING and on_device(args[0]):
        if kind is not aten.index and args[2].dim() and not on_device(args[2]):
            raise FaultError(f"{operation} is given values on the host")
        return bool(on_host) or any(index.dtype == torch.bool for index in _tensors(args[1]))
    takes_only_a_shape = kind.__name__.endswith("_like") or kind.__name__.startswith("new_")
    if not takes_only_a_shape and (any(tensor.dim() for tensor in on_host) or not ends_there):
        raise FaultError(f"{operation} is given tensors on both devices")
    return not WAITING.isdisjoint(operation.tags)


def _run(operation, args, kwargs):
    current().queue()
    _touch(_tensors(args, kwargs), writes=False)
    _touch(_written(operation, args, kwargs), writes=True)
    if operation is aten.addmm.dtype_out:  # which the CPU lacks
        return aten.addmm.out(args[0], args[1].to(args[3]), args[2].to(args[3]), **kwargs)
    result = operation(*args, **kwargs)
    return spoil(result) if operation.overloadpacket in UNSET else result


def _captured(operation, args, kwargs):
    if written := _written(operation, args, kwargs):
        return written[0]
    args, kwargs = tree_map_only(Tensor, lambda one: _unset(one, "meta"), (args, kwargs))
    shapes = operation(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    return tree_map_only(Tensor, lambda one: spoil(_unset(one, "cpu")), shapes)


def _replayed(operation, args, kwargs, homes):
    for home, value in zip(homes, _tensors(_run(operation, args, kwargs)), strict=False):
        home.copy_(value)
    _touch(homes, writes=True)


def _unset(like, device):
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _touch(tensors, writes):
    for tensor in tensors:
        if block := block_of(tensor):
            block.touch(current(), *extent(tensor), writes)
