"""`diji train` as a process: killed, interrupted, started twice, and under torchrun."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import toy
from safetensors.numpy import load_file

SETTINGS = toy.TINY | {"dropout": 0.1, "subword_dropout": 0.1, "validations": 3, "positions": "sinusoidal"}


@pytest.fixture(scope="module")
def start(corpus, trained):
    """After `trained`, the kernels are compiled."""
    (source, target), (valid_source, valid_target) = corpus

    def started(out, *launcher, threads=2, **environment):
        arguments = [source, target, "--valid", valid_source, "--valid", valid_target, "--out", out, "--steps", 300]
        command = [
            sys.executable,
            *launcher,
            "-m",
            "diji",
            "train",
            *arguments,
            *toy.as_options(SETTINGS),
            "--threads",
            threads,
        ]
        return subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True, env=os.environ | environment
        )

    return started


def finish(process, status=0):
    _, said = process.communicate(timeout=200)
    assert process.returncode == status, said
    return said


def wait_for_step(process, folder, step):
    while f'"step": {step},' not in (
        (folder / "metrics.jsonl").read_text() if (folder / "metrics.jsonl").exists() else ""
    ):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def history(folder):
    """All that a run computed, less how long it took."""
    records = [*map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())]
    records.append(json.loads((folder / "summary.json").read_text()))
    untimed = [{key: value for key, value in record.items() if "second" not in key} for record in records]
    return untimed, (folder / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    said = finish(start(folder))
    for shown in ("pairs from en to de", "source ", "weights: 1+1 layers", "300 steps, 256 tokens", "BLEU", "output "):
        assert shown in said
    return folder


def test_kills_and_interrupts_leave_the_result_bit_identical(start, unbroken, tmp_path):
    for step, kill, status in [(36, signal.SIGINT, 130), (111, signal.SIGKILL, -9), (150, signal.SIGTERM, -15)]:
        wait_for_step(process := start(tmp_path), tmp_path, step)
        process.send_signal(kill)
        said = finish(process, status)
        assert ("the same command goes on" in said) == (kill != signal.SIGKILL)
        assert "Traceback" not in said
    assert "Resuming" in finish(start(tmp_path))
    assert history(tmp_path) == history(unbroken)


def test_a_second_trainer_is_refused(start, tmp_path):
    wait_for_step(first := start(tmp_path), tmp_path, 3)
    first.send_signal(signal.SIGSTOP)
    try:
        said = finish(start(tmp_path), status=2)
    finally:
        first.kill()
        first.communicate()
    assert said == f"diji: another trainer is working on {tmp_path}: wait for it, or choose another --out\n"


def test_two_processes_under_torchrun_match_one_and_resume(start, unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    wait_for_step(process := start(tmp_path, *torchrun, threads=1, GLOO_SOCKET_IFNAME="lo"), tmp_path, 120)
    process.terminate()
    assert "Stopped" in process.communicate(timeout=100)[1]
    said = finish(start(tmp_path, *torchrun, threads=1, GLOO_SOCKET_IFNAME="lo"))
    assert "2 processes" in said and "Resuming" in said
    # Each process takes the parts that one lane did, and a sum of two has one order.
    actual, expected = (load_file(folder / "model.safetensors") for folder in (tmp_path, unbroken))
    assert all((actual[name] == expected[name]).all() for name in expected)
