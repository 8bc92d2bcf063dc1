"""The int8 CPU engine."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from diji.engines.base import Sequences, by_sequence, present
from diji.engines.cpu.decoder import CpuDecoder
from diji.engines.cpu.kernels.instructions import Selection
from diji.engines.cpu.memory import address
from diji.engines.cpu.pages import PageList, PagePool
from diji.engines.cpu.program import Recording
from diji.engines.cpu.runner import Rows, Runner, Stage
from diji.search.batch import batches_of
from diji.search.decoder import Floats, Ints
from diji.search.scheduler import Room, Scheduler

ROWS = 144
SMALL_BYTES = 8 << 20
"""With fewer weights, a step's Python counts beside its kernels, so a batch has twice the rows."""


class CpuEngine:
    precision = "int8"
    pass_tokens = 375  # whose activations stay in a core's cache

    def __init__(self, recording: Recording, threads: int = 1) -> None:
        self.runner, self.lanes, self.plan = Runner(recording, threads), threads, recording.plan
        self.rows = ROWS if recording.weights.nbytes > SMALL_BYTES else 2 * ROWS
        self._encoder = Stage(self.plan.encoder) if self.plan.encoder else None
        self._decoder = Stage(self.plan.decoder) if self.plan.decoder else None
        self._memory = PagePool(self.plan.encoder.memory) if self.plan.encoder and self.plan.decoder else None

    def scheduler(self) -> Scheduler:
        return Scheduler(batches_of(self.decoder), self.lanes, Room(self.rows))

    def decoder(self, slots: int, width: int) -> CpuDecoder:
        return CpuDecoder(self, present(self._decoder), slots, width)

    @contextmanager
    def crowded(self) -> Iterator[None]:
        self.runner.crowds.append(None)
        try:
            yield
        finally:
            self.runner.crowds.pop()

    def encode(self, sources: Sequences) -> list[Floats]:
        rows = self._rows(stage := present(self._encoder), sources, [])
        hidden = np.empty((rows.count, self.plan.d_model), np.float32)
        self.runner.replay(stage, rows, tail=False, hidden=hidden)
        return by_sequence(hidden, sources)

    def score(self, sources: Sequences | None, targets: Sequences | None) -> list[Floats]:
        sequences = (targets if self._decoder else sources) or []
        logits = np.empty((sum(map(len, sequences)), self.plan.vocabulary), np.float32)
        self._select(sources or [], sequences, Selection(all_logits=address(logits)))
        return by_sequence(logits, sequences)

    def surprises(self, sequences: Sequences, labels: Ints) -> Floats:
        """For a model of one stack, each token's label's negative log-probability, with no logits kept."""
        if labels.shape != (sum(map(len, sequences)),) or labels.view(np.uint64).max() >= self.plan.vocabulary:
            raise ValueError("each token needs one label, from the vocabulary")
        labels, tokens = np.ascontiguousarray(labels), np.empty_like(labels)
        best, rest, own = np.empty((3, len(labels)), np.float32)
        wanted = Selection(0, 1, address(tokens), address(best), address(rest), address(labels), 1, address(own))
        self._select(sequences, sequences, wanted)
        return np.logaddexp(rest - own, 0)

    def _select(self, sources: Sequences, sequences: Sequences, wanted: Selection) -> None:
        """Run the last stack on `sequences`, and find what is wanted for each of their tokens."""
        if not self.plan.vocabulary:
            raise TypeError("the model has no final layer, and so no logits")
        stage, memory = self._decoder or present(self._encoder), self.remember(sources)
        rows = self._rows(stage, sequences, self.places(memory, sources))
        places = np.arange(rows.count)
        self.runner.replay(stage, rows, selection=wanted._replace(places=address(places)))

    def remember(self, sources: Sequences) -> list[PageList]:
        """Encode each source into the pages that cross-attention reads. A model without that gives none."""
        if self._memory is None:
            return []
        memory, stage = [PageList(self._memory, len(source)) for source in sources], present(self._encoder)
        self.runner.replay(stage, self._rows(stage, sources, self.places(memory, sources)))
        return memory

    @staticmethod
    def places(memory: list[PageList], sources: Sequences) -> list[tuple[int, int]]:
        return [(pages.address, len(source)) for pages, source in zip(memory, sources, strict=False)]

    def _rows(self, stage: Stage, sequences: Sequences, memory: list[tuple[int, int]]) -> Rows:
        own = [PageList(stage.pages, 0) for _ in sequences]
        return self.runner.sequences(stage, sequences, own, memory or [(0, 0)] * len(sequences))
