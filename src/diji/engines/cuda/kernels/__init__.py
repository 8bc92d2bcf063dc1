"""Triton kernels. They compute in float32, and read and write whatever type their tensors have.

A pointer that is None leaves its part of a kernel out. Row counts are not specialised on, so no length recompiles.
"""

import os
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# Otherwise Triton 3.9 warns at each start, and later ones no longer fuse a product with a sum.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")

# Triton evaluates a kernel's annotations, and allows only its own types there.
Pointer: TypeAlias = tl.tensor  # noqa: UP040
Number: TypeAlias = tl.tensor  # noqa: UP040
Tile: TypeAlias = tl.tensor  # noqa: UP040


def overlapping(tensor: Tensor) -> dict[str, bool]:
    """Options with which, from Hopper on, a kernel starts while the one before it ends. It must `wait_for_inputs`."""
    overlaps = torch.cuda.get_device_capability(tensor.device) >= (9, 0)
    return {"OVERLAPS": True, "launch_pdl": True} if overlaps else {"OVERLAPS": False}


@triton.jit
def program_place(INNER: tl.constexpr) -> Tile:
    """In a flat grid, since a second axis ends at 65,535. Programs that run together then share their rows."""
    return tl.program_id(0) // INNER, tl.program_id(0) % INNER


@triton.jit
def wait_for_inputs(OVERLAPS: tl.constexpr) -> None:
    """Until then a kernel may read only weights, and write nothing. The next kernel may start from then on."""
    if OVERLAPS:
        gdc_wait()
        gdc_launch_dependents()
