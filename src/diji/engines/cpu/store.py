"""Recordings on disk, so that a later run starts without PyTorch.

A file is a header (the three parts' sizes, a checksum of them all, the model's fingerprint), the plan as JSON,
the weights, and then the tables, which are mapped, so that only the rows in use take memory.
"""

import struct
import zlib
from collections.abc import Iterable
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import numpy as np

from diji.engines.cpu.kernels.instructions import padded
from diji.engines.cpu.kernels.target import PAIRING_PAYS, TARGET
from diji.engines.cpu.memory import ALIGNMENT, SLACK, allocate
from diji.engines.cpu.program import Plan, Recording
from diji.storage import cache_folder, digest, source_digest, write_cached

HEADER = struct.Struct("<4Q32s")
READ_BYTES = 1 << 18


class Store:
    """One file for each model and instruction set. A model that has changed replaces its old file."""

    def __init__(self, location: Path, fingerprint: str) -> None:
        self.path = cache_folder("packed") / digest(str(location.resolve()), TARGET.name, PAIRING_PAYS)
        self.fingerprint = digest(fingerprint, source_digest("engines", "search")).encode().ljust(32)

    def read(self) -> Recording | None:
        """None if there is no file, or it is stale or damaged."""
        try:
            with self.path.open("rb") as file:
                plan_size, weights_size, tables_size, checksum, fingerprint = HEADER.unpack(file.read(HEADER.size))
                start = HEADER.size + plan_size + weights_size
                if fingerprint != self.fingerprint or start + tables_size + SLACK != file.seek(0, 2):
                    return None
                file.seek(HEADER.size)
                plan, weights = file.read(plan_size), allocate(weights_size)
                file.readinto(weights.data)
                found = _checksum(chain([plan, weights.data], iter(partial(file.read, READ_BYTES), b"")))
                tables = np.memmap(file, np.uint8, "r", start, tables_size + SLACK)[:tables_size]
        except OSError, struct.error:
            return None
        return Recording(Plan.model_validate_json(plan), weights, tables) if found == checksum else None

    def write(self, recording: Recording) -> bool:
        plan, weights, tables = recording.plan.model_dump_json().encode(), recording.weights.data, recording.tables.data
        plan = plan.ljust(padded(len(plan) + len(weights), ALIGNMENT) - len(weights))
        parts: list[bytes | memoryview] = [plan, weights, tables, bytes(SLACK)]
        header = HEADER.pack(len(plan), len(weights), len(tables), _checksum(parts), self.fingerprint)
        return write_cached(self.path, [header, *parts])


def _checksum(parts: Iterable[bytes | memoryview]) -> int:
    return reduce(lambda so_far, part: zlib.crc32(part, so_far), parts, 0)
