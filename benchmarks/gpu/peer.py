"""What transformers' jobs have in common."""

import torch
import torch.fx.experimental._config
from torch._dynamo.utils import counters


def configure(shapes_vary):
    """cuDNN's attention plans anew for each shape, and the other settings each prevent recompilation."""
    torch.backends.cuda.enable_cudnn_sdp(not shapes_vary)
    torch.fx.experimental._config.use_duck_shape = False
    torch._dynamo.config.specialize_float = True
    torch._dynamo.config.recompile_limit = 32


def compiled_graphs():
    return counters["stats"]["unique_graphs"]


def with_faults(result, graphs_before):
    """Either of these means that the result is less than the peer's best."""
    faults = {
        "compiled_while_timed": compiled_graphs() - graphs_before,
        "cuda_graphs_skipped": counters["inductor"]["cudagraph_skips"],
    }
    return result | {name: number for name, number in faults.items() if number}
