"""Runs the kernels' tests again with Numba targeting each instruction set that this processor has."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

AVX2 = "+avx,+avx2,+fma"
# The processor's name and features for Numba, then an instruction that the product must use and a text it must not.
TARGETS = {
    "avx512-vnni": ("cascadelake", f"{AVX2},+avx512f,+avx512bw,+avx512vnni", "vpdpbusd", "vpmaddubsw"),
    "avx-vnni": ("haswell", f"{AVX2},+avxvnni", "vpdpbusd", "zmm"),
    "avx2": ("haswell", AVX2, "vpmaddubsw", "vpdpbusd"),
    "portable": ("generic", "", "mul", "ymm"),
}
SCRIPT = """
import sys, pytest
from diji.engines.cpu.kernels.target import TARGET
name, used, unused, *tests = sys.argv[1:]
assert TARGET.name == name, TARGET.name
failed = pytest.main(["-q", "-x", "-p", "no:cacheprovider", "-k", "not eager", *tests])
from diji.engines.cpu.compiler import entry_point
[assembly] = entry_point().inspect_asm().values()
assert used in assembly and unused not in assembly
sys.exit(failed)
"""


@pytest.mark.parametrize("name", TARGETS)
def test_instruction_set(name):
    processor, features, used, unused = TARGETS[name]
    if not all(get_host_cpu_features().get(feature[1:]) for feature in features.split(",") if feature):
        pytest.skip(f"this processor lacks {name}")
    tests = [str(Path(__file__).with_name(file)) for file in ("test_kernels.py", "test_engines.py")]
    if name == "avx2":  # the training kernels depend only on the vectors' width
        tests.append(str(Path(__file__).with_name("test_gradients.py")))
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    environment.pop("PYTEST_XDIST_WORKER", None)  # it is a run of its own
    command = [sys.executable, "-c", SCRIPT, name, used, unused, *tests]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
