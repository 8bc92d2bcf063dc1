"""The CUDA engine and trainer run on the GPU where there is one, and else on a simulated one."""

import pytest
import torch

pytest.importorskip("triton")

REAL = torch.cuda.is_available()
on_gpu = pytest.mark.usefixtures("gpu")
needs_real_gpu = pytest.mark.skipif(not REAL, reason="it would take too long on a simulated GPU")
DTYPES = [torch.float32, torch.bfloat16]


def lightened(shape):
    """The interpreter takes milliseconds for each of a kernel's programs, so it gets few layers, heads and tokens."""
    if REAL:
        return {}
    layers = {name: 1 for name in ("encoder_layers", "decoder_layers") if shape.get(name, 1)}
    return layers | ({"heads": 2, "kv_heads": 1} if "kv_heads" in shape else {"heads": 1, "decoder_heads": None})
