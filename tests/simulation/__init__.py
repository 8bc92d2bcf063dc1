"""A stand-in for a CUDA device, so that a CPU can run the code for one, and refuse what a GPU would get wrong.

Its tensors are the CPU's, marked; Triton's interpreter runs its kernels. It says nothing of speed or of compiled code.
"""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
import triton

from simulation import graphs, kernels, memory, streams
from simulation.tensors import Functions, Operations


@contextmanager
def simulated_gpu(capability=(9, 0)):
    run, generator, autocast = threading.Thread.run, torch.Generator, torch.autocast

    def run_there(thread):
        with Functions(), Operations():
            run(thread)

    cuda = {
        "CUDAGraph": graphs.Graph,
        "Stream": streams.Stream,
        "stream": streams.using,
        "current_stream": streams.current,
        "is_current_stream_capturing": lambda: streams.current().graph is not None,
        "device": lambda _: nullcontext(),
        "set_device": lambda _: None,
        "empty_cache": lambda: None,
        "is_bf16_supported": lambda **_: True,
        "get_device_capability": lambda _: capability,
        "get_device_properties": lambda _: SimpleNamespace(
            multi_processor_count=1 if triton.knobs.runtime.interpret else 132
        ),
        "mem_get_info": lambda _=None: (memory.CAPACITY - memory.usage.taken, memory.CAPACITY),
        "memory_allocated": lambda _=None: memory.usage.taken,
        "memory_reserved": lambda _=None: memory.usage.taken,
        "set_per_process_memory_fraction": lambda share: setattr(memory.usage, "most", share * memory.CAPACITY),
    }
    with pytest.MonkeyPatch.context() as patch, Functions(), Operations():
        for name, value in cuda.items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
        patch.setattr(torch, "Generator", type("Generator", (generator,), {"__new__": lambda *_: generator()}))
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        patch.setattr(torch, "autocast", lambda _, *more, **named: autocast("cpu", *more, **named))
        patch.setattr(threading.Thread, "run", run_there)
        if triton.knobs.runtime.interpret:
            kernels.install(patch)
        memory.freed.clear()
        memory.usage.allocations_left = -1
        yield
