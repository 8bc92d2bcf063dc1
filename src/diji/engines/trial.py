"""Packs a model as int8, and measures how far that strays from float32 on one short input."""

import numpy as np

from diji.engines.base import Engine
from diji.engines.cpu.engine import CpuEngine
from diji.engines.cpu.program import Recording
from diji.engines.cpu.recorder import record, watching_inputs
from diji.engines.eager import EagerEngine
from diji.models.transformer import Transformer
from diji.search.batch import Batch
from diji.search.decoder import Floats, log_softmax
from diji.search.settings import Request


class Trial:
    """A model that writes is judged by its logits on what it writes itself, and an encoder by its mean vector."""

    def __init__(self, module: Transformer, request: Request) -> None:
        self.module, reference = module, EagerEngine(module)
        self._source, self._target = request.source, [*request.prompt, *_written(reference, request)]
        with watching_inputs(module) as self._usual_inputs:
            self._exact = self._result(reference)

    def packed(self, paired: bool) -> Recording:
        recording = record(self.module, paired, self._usual_inputs)
        measure = mean_divergence if self._target else cosine_distance
        divergence = measure(self._exact, self._result(CpuEngine(recording)))
        recording.plan.divergence = divergence if np.isfinite(divergence) else None
        return recording

    def _result(self, engine: Engine) -> Floats:
        if not self._target:
            return engine.encode([self._source])[0].mean(axis=0)
        return engine.score([self._source] if self._source else None, [self._target])[0]


def _written(engine: Engine, request: Request) -> list[int]:
    if not request.limit:
        return []
    batch = Batch(engine.decoder(1, 1), 1, 1)
    [slot] = batch.join([request])
    while not (done := batch.step()):
        pass
    return done[slot][0].tokens[:-1] if done[slot] else []


def mean_divergence(exact: Floats, approximate: Floats) -> float:
    """The mean over rows of logits of KL(exact ‖ approximate), in nats."""
    p, q = (log_softmax(logits.astype(float)) for logits in (exact, approximate))
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def cosine_distance(exact: Floats, approximate: Floats) -> float:
    return float(1 - exact @ approximate / (np.linalg.norm(exact) * np.linalg.norm(approximate)))
