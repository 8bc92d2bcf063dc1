"""What this process trains on."""

import time
from dataclasses import dataclass, replace

import torch

from diji.engines.choose import check_device, check_threads, cores
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.training.processes import Processes
from diji.training.workers import working

PRECISIONS = ("auto", "bfloat16", "float32")


@dataclass(frozen=True)
class Hardware:
    device: str
    threads: int
    product_type: torch.dtype
    """Of the matrix products. Weights, their gradients and the optimiser's state are float32."""
    processes: Processes
    uses_triton: bool = False

    def for_model(self, config: ModelConfig) -> Hardware:
        """Under any autocast, cuDNN runs recurrent cells in float16, in which small gradients would vanish."""
        if self.device.startswith("cuda") and config.is_recurrent:
            return replace(self, product_type=torch.float32, uses_triton=False)
        return self

    def describe(self) -> str:
        each = f"{self.threads} CPU thread{'s' * (self.threads > 1)}" if self.device == "cpu" else self.device
        several = f"{self.processes.count} processes, each on " * (self.processes.count > 1)
        return f"{several}{each}, {str(self.product_type).removeprefix('torch.')}"

    def product_rate(self) -> float:
        """Floating-point operations a second over all processes, from the fastest of a few trials."""
        on_cpu = self.device == "cpu"
        size, times = 512 if on_cpu else 4096, []
        matrix = torch.ones(size, size, dtype=self.product_type, device=self.device)
        with working(1, threads=1):
            for _ in range(20):
                started = time.perf_counter()
                (matrix @ matrix)[0, 0].item()
                times.append(time.perf_counter() - started)
        return 2 * size**3 / min(times) * (self.threads if on_cpu else 1) * self.processes.count


def find_hardware(device: str, precision: str, threads: int | None, processes: Processes) -> Hardware:
    if precision not in PRECISIONS:
        raise DijiError(f"diji cannot train in the precision {precision!r}: choose from {', '.join(PRECISIONS)}")
    check_threads(threads)
    device = {"auto": "cpu", "cuda": f"cuda:{processes.local_rank}"}.get(device, device)
    check_device(device)
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    narrow = precision == "bfloat16" or (precision == "auto" and _has_bfloat16(device))
    threads = threads or max(1, cores() // processes.local_count)
    uses_triton = device.startswith("cuda") and precision == "bfloat16"
    return Hardware(device, threads, torch.bfloat16 if narrow else torch.float32, processes, uses_triton)


def _has_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
