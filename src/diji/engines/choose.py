"""Picks the engine for a device and a precision."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from diji.engines.base import Engine, UnsupportedError
from diji.errors import DijiError
from diji.search.batch import Batch
from diji.search.decoder import Floats
from diji.search.settings import Request

if TYPE_CHECKING:
    from diji.engines.cpu.program import Recording
    from diji.models.transformer import Transformer

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "int8", "bfloat16", "float32")
MAX_DIVERGENCE = 0.02
"""`auto` leaves int8 if it strays further than this from float32 on the trial. Real models stay well inside."""
MAX_PAIRED_DIVERGENCE = 0.0015
"""The same, for leaving paired products, which have a bit less, for plain ones."""
MAX_THREADS = 1024


@dataclass(frozen=True)
class Source:
    """What an engine may need of a checkpoint."""

    load_module: Callable[[str], "Transformer"]
    location: Path | None
    """None keeps the packed weights out of the cache."""
    fingerprint: str
    trial: Callable[[], Request]
    """A short, typical, greedy request, on which int8 is compared with float32."""


def open_engine(source: Source, device: str, precision: str, threads: int | None) -> Engine:
    if precision not in PRECISIONS:
        raise DijiError(f"unknown precision {precision!r}: choose from {', '.join(PRECISIONS)}")
    check_threads(threads)
    device = "cpu" if device == "auto" else device
    if precision == "int8" and device != "cpu":
        raise DijiError(f"int8 runs on the CPU only: choose another precision for {device}")
    if device == "cpu" and precision in ("auto", "int8"):
        try:
            return _int8_engine(source, threads, checked=precision == "auto")
        except UnsupportedError as error:
            log.warning("int8 does not suit this model (%s), so it runs on PyTorch in float32", error)
    return _eager_engine(source, device, "bfloat16" if precision == "bfloat16" else "float32", threads)


def check_threads(threads: int | None) -> None:
    if threads is not None and not 0 < threads <= MAX_THREADS:
        raise DijiError(f"threads={threads} is impossible: give a number from 1 to {MAX_THREADS}")


def mean_divergence(exact: Floats, approximate: Floats) -> float:
    """The mean over rows of logits of KL(exact ‖ approximate), in nats."""
    p, q = (logits - logits.max(axis=-1, keepdims=True) for logits in (exact, approximate))
    p, q = (shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64)) for shifted in (p, q))
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def _int8_engine(source: Source, threads: int | None, checked: bool) -> Engine:
    from diji.engines.cpu.engine import CpuEngine
    from diji.engines.cpu.store import Store

    if source.location is None:
        recording = _record(source)
    elif stored := (store := Store(source.location, source.fingerprint)).read():
        recording = stored
    else:
        log.info("packing the weights as int8, once")
        if store.write(recording := _record(source)):
            recording = store.read() or recording  # with its tables mapped, and not all in memory
    if checked and not _within(recording, MAX_DIVERGENCE):
        raise UnsupportedError(
            f"on a trial, its KL divergence from float32 was {recording.plan.divergence or np.nan:.3f}"
        )
    return CpuEngine(recording, threads or cores())


def _record(source: Source) -> "Recording":
    """Pack the model in the fastest form that passes the trial."""
    recording = _tried(source, paired=True)
    if recording.plan.paired and not _within(recording, MAX_PAIRED_DIVERGENCE):
        del recording
        return _tried(source, paired=False)
    return recording


def _tried(source: Source, paired: bool) -> "Recording":
    """A recording that says how far it strays from float32 on the model's own output."""
    from diji.engines.cpu.engine import CpuEngine
    from diji.engines.cpu.recorder import record, watching_inputs
    from diji.engines.eager import EagerEngine

    reference, trial = EagerEngine(source.load_module("float32")), source.trial()
    batch = Batch(reference.decoder(1, 1), 1, 1)
    [slot] = batch.join([trial])
    while not (done := batch.step()):
        pass
    written = done[slot][0].tokens[:-1] if done[slot] else []
    sequences = [trial.source] if trial.source else None, [[*trial.prompt, *written]]
    with watching_inputs(reference.module) as usual_inputs:
        [exact] = reference.score(*sequences)
    recording = record(reference.module, paired, usual_inputs)
    del reference, batch, usual_inputs  # the float weights go before the compiler needs memory
    divergence = mean_divergence(exact, CpuEngine(recording).score(*sequences)[0])
    recording.plan.divergence = divergence if np.isfinite(divergence) else None
    return recording


def _within(recording: "Recording", limit: float) -> bool:
    return recording.plan.divergence is not None and recording.plan.divergence <= limit


def _eager_engine(source: Source, device: str, dtype: str, threads: int | None) -> Engine:
    from diji.engines.eager import EagerEngine

    check_device(device)
    return EagerEngine(source.load_module(dtype).to(device), threads)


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
