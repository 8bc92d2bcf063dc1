"""Compiles, and does not run, each kernel that a model trains and searches with. It needs no GPU.

    python tests/compile_kernels.py 90 t5 d_model=512 heads=8    # a compute capability, a preset and its settings

Prints a line of JSON for each kernel.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from simulation import simulated_gpu
from triton.backends.compiler import GPUTarget

from diji.engines.cuda.engine import CudaEngine
from diji.engines.cuda.resident import ResidentBatch
from diji.models.config import preset
from diji.models.transformer import Transformer
from diji.search.settings import Request, make_settings
from diji.training.batches import Batch, Packed, Part
from diji.training.cuda.learner import CudaLearner
from diji.training.cuda.optimizer import CudaOptimizer
from diji.training.settings import make_recipe, parse_assignments
from diji.training.weights import Weights


def compile_instead(capability):
    run, seen = triton.JITFunction.run, set()

    def compile_only(function, *args, warmup, **kwargs):
        started = time.perf_counter()
        kernel = run(function, *args, warmup=True, **kwargs)
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            facts = {"name": kernel.name, "seconds": round(time.perf_counter() - started, 1)}
            print(json.dumps(facts | {"shared": kernel.metadata.shared} | resources(kernel)), flush=True)

    triton.JITFunction.run = compile_only
    target = GPUTarget("cuda", capability, 32)
    driver = {"get_current_device": lambda: 0, "get_current_stream": lambda _: 0, "get_current_target": lambda: target}
    triton.runtime.driver.set_active(SimpleNamespace(**driver))


def resources(kernel):
    """A thread's stack holds what did not fit in its registers."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
        words = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True).split()
    used = dict(word.partition(":")[::2] for word in words)
    return {"registers": int(used["REG"]), "spilled": int(used["STACK"])}


def work(config):
    module, side = Transformer(config).to("cuda"), Packed(np.arange(70), np.array([30, 40]))
    weights, batch = Weights(module, narrow=True), Batch((side,) * (1 + bool(config.encoder_layers)), side.tokens)
    loss = CudaLearner(module, weights, 0.1, 40).backward([Part(batch, 1)], 1.0)
    CudaOptimizer(weights, make_recipe()).update(1, 0.1, loss)
    engine = CudaEngine(Transformer(config).to("cuda", torch.bfloat16))
    for count, beam in [(1, 1), (200, 4)]:
        running = ResidentBatch(engine, count, beam)
        running.join([Request([3] * bool(config.encoder_layers), [1, 2], make_settings(beam=beam), 9)] * count)
        running.step()


if __name__ == "__main__":
    capability, name, *assignments = sys.argv[1:]
    compile_instead(int(capability))
    layers = {"decoder_layers": 1, "encoder_layers": min(1, preset(name, 1).encoder_layers)}
    with simulated_gpu(divmod(int(capability), 10)):
        work(preset(name, 4000, **layers | {"max_length": 512} | parse_assignments(assignments)))
