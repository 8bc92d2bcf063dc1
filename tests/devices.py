"""The CUDA engine and trainer run on the GPU where there is one, and else in Triton's interpreter, in float32."""

import pytest
import torch

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no CUDA device")
DTYPES = [torch.float32, pytest.param(torch.bfloat16, marks=needs_gpu)]


def lightened(shape):
    """The interpreter takes milliseconds for each of a kernel's programs, so it gets few layers, heads and tokens."""
    if DEVICE == "cuda":
        return {}
    layers = {name: 1 for name in ("encoder_layers", "decoder_layers") if shape.get(name, 1)}
    return layers | ({"heads": 2, "kv_heads": 1} if "kv_heads" in shape else {"heads": 1, "decoder_heads": None})
