"""Picks the engine for a device and a precision."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from diji.engines.base import Engine, UnsupportedError
from diji.errors import DijiError
from diji.search.settings import Request

if TYPE_CHECKING:
    from diji.engines.cpu.program import Recording
    from diji.models.build import Network
    from diji.models.transformer import Transformer

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "int8", "bfloat16", "float32")
LIMITS = {(True, True): (0.02, 0.0015), (False, True): (0.008, 0.0), (True, False): (0.0007, 0.0002)}
"""By whether a model has an encoder and a decoder: how far int8 may stray from float32 on the trial before `auto`
leaves it, and the same for leaving paired products, which have a bit less, for plain ones."""
MAX_THREADS = 1024
PACKED_ALONE = 150_000_000
"""Weights below which one thread packs. On a busy machine several would spend far longer waiting for each other."""


@dataclass(frozen=True)
class Source:
    """What an engine may need of a checkpoint."""

    load_module: Callable[[str], Network]
    location: Path | None
    """None keeps the packed weights out of the cache."""
    fingerprint: str
    trial: Callable[[], Request]
    """A short, typical, greedy request, on which int8 is compared with float32. Its limit may be 0."""
    load_lazily: Callable[[], Network] | None = None
    """A float32 module that reads each weight when it is used, for a trial that takes one pass."""
    recordable: bool = True
    """False for the Transformer's ancestors, which have no int8 kernels."""
    name: str = "the model"


def open_engine(source: Source, device: str, precision: str, threads: int | None) -> Engine:
    if precision not in PRECISIONS:
        raise DijiError(f"unknown precision {precision!r}: choose from {', '.join(PRECISIONS)}")
    check_threads(threads)
    device = "cpu" if device == "auto" else device
    if precision == "int8" and device != "cpu":
        raise DijiError(f"int8 runs on the CPU only: choose another precision for {device}")
    if precision == "int8" and not source.recordable:
        raise DijiError("int8 is for Transformers: choose auto, bfloat16 or float32 for this model")
    if device == "cpu" and precision in ("auto", "int8") and source.recordable:
        try:
            return _int8_engine(source, threads, checked=precision == "auto")
        except UnsupportedError as error:
            log.warning("int8 does not suit this model (%s), so it runs on PyTorch in float32", error)
    if device.startswith("cuda") and precision == "bfloat16" and source.recordable:
        try:
            return _cuda_engine(source, device)
        except UnsupportedError as error:
            log.warning("the GPU engine cannot run this model (%s), so it runs on plain PyTorch", error)
    return _eager_engine(source, device, "bfloat16" if precision == "bfloat16" else "float32", threads)


def check_threads(threads: int | None) -> None:
    if threads is not None and not 0 < threads <= MAX_THREADS:
        raise DijiError(f"threads={threads} is impossible: give a number from 1 to {MAX_THREADS}")


def _int8_engine(source: Source, threads: int | None, checked: bool) -> Engine:
    from diji.engines.cpu.engine import CpuEngine
    from diji.engines.cpu.store import Store

    if source.location is None:
        recording = _record(source)
    elif stored := (store := Store(source.location, source.fingerprint)).read():
        recording = stored
    else:
        log.info("packing the weights of %s as int8, once", source.name)
        if store.write(recording := _record(source)):
            del recording  # the copy in the cache has its tables mapped, and two of a large model would not fit
            recording = store.read() or _record(source)
    if checked and not _within(recording, paired=False):
        raise UnsupportedError(f"on a trial, it strayed from float32 by {recording.plan.divergence or np.nan:.4f}")
    return CpuEngine(recording, threads or cores())


def _record(source: Source) -> Recording:
    """Pack the model in the fastest form that passes the trial."""
    from diji.engines.devices import cpu_threads
    from diji.engines.trial import Trial
    from diji.models.build import count_weights

    module = source.load_lazily() if source.load_lazily else source.load_module("float32")
    config = module.config
    with cpu_threads(1) if count_weights(config) < PACKED_ALONE else nullcontext():
        trial = Trial(cast("Transformer", module), source.trial())
        del module
        recording = trial.packed(paired=LIMITS[bool(config.encoder_layers), bool(config.decoder_layers)][1] > 0)
        if recording.plan.paired and not _within(recording, paired=True):
            del recording
            return trial.packed(paired=False)
    return recording


def _within(recording: Recording, paired: bool) -> bool:
    plan = recording.plan
    return plan.divergence is not None and plan.divergence <= LIMITS[bool(plan.encoder), bool(plan.decoder)][paired]


def _cuda_engine(source: Source, device: str) -> Engine:
    from diji.engines.cuda.support import check_support

    check_device(device)
    check_support(device)
    from diji.engines.cuda.engine import CudaEngine

    with _fitting(device):
        return CudaEngine(cast("Transformer", source.load_module("bfloat16").to(device)))


def _eager_engine(source: Source, device: str, dtype: str, threads: int | None) -> Engine:
    from diji.engines.eager import EagerEngine

    check_device(device)
    with _fitting(device):
        return EagerEngine(source.load_module(dtype).to(device), threads)


def _fitting(device: str) -> AbstractContextManager[None]:
    from diji.engines.devices import fitting

    return fitting(f"the model does not fit in the free memory of {device}: free some, or use another --device")


def check_device(device: str) -> None:
    import torch

    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:80]
        raise DijiError(f"PyTorch cannot use the device {device!r} ({cause}): use cpu") from None


def cores() -> int:
    import joblib  # which, unlike `os`, respects a container's quota

    return int(joblib.cpu_count(only_physical_cores=True))
