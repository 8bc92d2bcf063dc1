"""The instruction set that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can narrow."""

from dataclasses import dataclass

from numba.core.registry import cpu_target


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str]
    lanes: int
    """32-bit values in a vector."""
    tile_rows: int
    tile_vectors: int
    """A product keeps `tile_rows * tile_vectors` vectors of sums in registers."""
    activation_offset: int
    """Added to each int8 activation, for instructions that multiply unsigned bytes by signed ones."""
    narrow_sums: bool = False
    """A block's products are added up in 16 bits, which takes half the instructions. See `NARROW_LENGTH`."""


TARGETS = (
    Target("avx512-vnni", frozenset({"+avx512vnni", "+avx512bw"}), 16, 6, 4, 128),
    Target("avx-vnni", frozenset({"+avxvnni"}), 8, 6, 2, 128),
    Target("avx2", frozenset({"+avx2"}), 8, 6, 2, 128, narrow_sums=True),
    Target("portable", frozenset(), 8, 4, 1, 0),
)

PROCESSOR: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()  # triple, name, features
TARGET = next(target for target in TARGETS if target.features <= set(PROCESSOR[2].split(",")))
LANES = TARGET.lanes
PAIRING_PAYS = TARGET.name == "avx512-vnni" and PROCESSOR[1] == "znver5"
"""Whether the processor has adders to spare beside its multipliers: see `paired` in product.py."""
