"""Whether Triton's kernels can run here."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

from diji.engines.base import UnsupportedError


def check_support(device: str) -> None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        raise UnsupportedError("the kernels need an NVIDIA GPU with bfloat16, from Ampere on")
    if not importlib.util.find_spec("triton"):
        raise UnsupportedError("Triton is not installed")
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):  # where Triton looks
        raise UnsupportedError("Triton needs a C compiler, and there is none")
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        raise UnsupportedError("Triton needs Python's headers, which are in a package such as python3-dev")
