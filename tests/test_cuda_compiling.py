"""Triton's interpreter takes code that its compiler refuses, so the kernels are also compiled, which needs no GPU."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import diji

pytest.importorskip("triton")

HOPPER, AMPERE = ["90", "t5", "d_model=64", "heads=2"], ["86", "llama", "d_model=128", "heads=1", "attention_bias=true"]
LEAST_SHARED_BYTES = 99 << 10
"""What a program may have at compute capability 8.6."""


def compiled(arguments):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TRITON_INTERPRET": "0"})
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def test_every_kernel_compiles_and_fits():
    with ThreadPoolExecutor() as pool:
        kernels = [kernel for found in pool.map(compiled, [HOPPER, AMPERE]) for kernel in found]
    source = "".join(path.read_text() for path in Path(diji.__file__).parent.glob("*/cuda/**/*.py"))
    launched = set(re.findall(r"(\w+)\[[^\n=]*?\]\(", source)) & set(re.findall(r"@triton.jit.*\ndef (\w+)", source))
    assert {kernel["name"] for kernel in kernels} == launched
    assert max(kernel["shared"] for kernel in kernels) <= LEAST_SHARED_BYTES
