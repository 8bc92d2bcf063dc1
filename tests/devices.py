"""The CUDA engine and trainer run on the GPU where there is one, and else in Triton's interpreter, in float32."""

import pytest
import torch

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no CUDA device")
DTYPES = [torch.float32, pytest.param(torch.bfloat16, marks=needs_gpu)]
