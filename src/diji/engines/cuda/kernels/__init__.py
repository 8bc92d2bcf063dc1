"""Triton kernels. They compute in float32, and read and write whatever type their tensors have.

A pointer that is None leaves its part of a kernel out. Row counts are not specialised on, so no length recompiles.
"""

from typing import TypeAlias

import triton.language as tl

# Triton evaluates a kernel's annotations, and allows only its own types there.
Pointer: TypeAlias = tl.tensor
Number: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor
