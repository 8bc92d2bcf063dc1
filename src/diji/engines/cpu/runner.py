"""Runs a recording's programs. Every index is checked here, because the kernels check none."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from diji.engines.base import Sequences
from diji.engines.cpu.compiler import entry_point
from diji.engines.cpu.kernels import attention, head
from diji.engines.cpu.kernels.instructions import INSTRUCTION_BYTES, Frame, Selection, padded
from diji.engines.cpu.kernels.interpreter import REPLAY
from diji.engines.cpu.memory import Workspaces, address
from diji.engines.cpu.pages import PageList, PagePool
from diji.engines.cpu.program import Program, Recording
from diji.engines.cpu.team import Team
from diji.errors import DijiError
from diji.search.decoder import Floats, Ints


@dataclass
class Rows:
    """The addresses of what a replay reads, in arrays that `owner` keeps alive."""

    count: int
    tokens: int
    positions: int
    entries: int
    runs: int
    run_count: int
    longest: int
    """No run's cache or memory has more entries."""
    owner: Any = None


class Stage:
    """A program that is ready to run."""

    def __init__(self, program: Program) -> None:
        self.program, self.pages = program, PagePool(program.cache)
        self._code = np.frombuffer(program.instructions, np.int64).copy()
        self.code, self.length = address(self._code), len(program.instructions) // INSTRUCTION_BYTES

    def check(self, tokens: Ints) -> None:
        if tokens.view(np.uint64).max(initial=0) >= self.program.vocabulary:
            raise DijiError(f"a token id lies outside the model's vocabulary of {self.program.vocabulary}")


class Runner:
    def __init__(self, recording: Recording, threads: int) -> None:
        self.recording, self.plan = recording, recording.plan
        self.enter = entry_point()
        self.team, self.workspaces = Team(self.enter, threads), Workspaces()
        self.batches: weakref.WeakSet[object] = weakref.WeakSet()
        """The pools that hold requests. The team helps only while there is no more than one."""
        self.crowds: list[None] = []
        """An item for each caller that keeps all lanes busy by itself. The team leaves those alone, too."""
        self._weights, self._tables = address(recording.weights), address(recording.tables)

    def check_length(self, length: int) -> None:
        if not 0 < length <= self.plan.max_length:
            raise DijiError(f"a sequence of {length} tokens: the model takes from 1 to {self.plan.max_length}")

    def sequences(
        self,
        stage: Stage,
        sequences: Sequences,
        own: list[PageList],
        memory: list[tuple[int, int]],
        starts: Sequence[int] = (),
    ) -> Rows:
        """From the positions `starts`, or else from 0. `memory` has each one's source pages, and their entries."""
        runs, first, spans = [], 0, list[range]()
        for sequence, pages, source, start in zip(sequences, own, memory, starts or [0] * len(own), strict=True):
            self.check_length(len(sequence))
            self.check_length(end := start + len(sequence))
            pages.reserve(end)
            runs.append((first, len(sequence), False, pages.address, end, *source))
            spans.append(range(start, end))
            first += len(sequence)
        tokens, positions = (np.fromiter(chain.from_iterable(parts), np.int64, first) for parts in (sequences, spans))
        stage.check(tokens)
        table = np.array(runs, np.int64)
        longest = max(max(run[4], run[6]) for run in runs)
        places = (address(tokens), address(positions), address(positions), address(table))
        return Rows(first, *places, len(runs), longest, owner=(tokens, positions, table, own))

    def replay(
        self,
        stage: Stage,
        rows: Rows,
        tail: bool = True,
        selection: Selection | None = None,
        attention_places: Ints | None = None,
        attention_width: int = 0,
        hidden: Floats | None = None,
    ) -> None:
        """Without `tail`, stop after the stack, and copy its output to `hidden` if that is given.

        `attention_places` has an address for each beam's `(layers, heads, attention_width)` weights, or 0.
        """
        program, threads = stage.program, self.team.size
        scratch = max(4 * program.widest, attention.scratch_bytes(program.widest, rows.longest))
        findings = 0
        if selection is not None:
            scratch = max(scratch, (rows.count + 1) * head.CHUNK_STRIDE)
            findings = head.findings_bytes(rows.count, threads, self.plan.vocabulary, selection.best)
        scratch, activations = padded(scratch, 4096), padded(rows.count * program.row_bytes + 256, 4096)
        with self.workspaces.borrow(activations + threads * scratch + findings) as (block, start):
            record = np.empty(len(Frame._fields) + len(Selection._fields), np.int64)
            frame_address = address(record)
            helped = len(self.batches) <= 1 and not self.crowds and self.team.join()
            record[:] = Frame(
                instructions=stage.code,
                instruction_count=stage.length if tail else program.stack_length,
                weights=self._weights,
                tables=self._tables,
                workspace=start,
                row_bytes=program.row_bytes,
                rows=rows.count,
                tokens=rows.tokens,
                positions=rows.positions,
                entries=rows.entries,
                runs=rows.runs,
                run_count=rows.run_count,
                threads=threads if helped else 1,
                paired=self.plan.paired,
                scratch=start + activations,
                scratch_bytes=scratch,
                findings=start + activations + threads * scratch,
                selection=frame_address + 8 * len(Frame._fields),
                attention=address(attention_places),
                attention_width=attention_width,
            ) + (selection or Selection())
            if helped:
                self.team.replay(frame_address)
            else:
                self.enter(REPLAY, frame_address, 0)
            if hidden is not None:
                hidden[:] = np.ndarray(hidden.shape, np.float32, block, program.output, (program.row_bytes, 4))
