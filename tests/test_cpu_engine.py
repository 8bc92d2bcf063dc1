"""The CPU engine's guards, its fallback and its caches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny_model

import diji
from diji.checkpoints.checkpoint import Checkpoint
from diji.engines import choose
from diji.engines.cpu.engine import CpuEngine
from diji.engines.cpu.recorder import record
from diji.engines.cpu.store import Store
from diji.search.decoder import Step
from diji.search.settings import Request, make_settings


@pytest.fixture(scope="module")
def engine():
    return CpuEngine(record(tiny_model("modern", max_length=20)), 2)


@pytest.mark.parametrize(
    ("source", "target"),
    [([700], [1]), ([1], [611]), ([-1], [1]), ([1], [1 << 40]), ([], [1]), ([1] * 21, [1]), ([1], [1] * 21)],
)
def test_bad_sequences_are_refused(engine, source, target):
    with pytest.raises(diji.DijiError):
        engine.score([source], [target])


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_surprises_are_the_logits_cross_entropy(name):
    engine, sequences = CpuEngine(record(tiny_model(name, source_vocab_size=None)), 2), [[5, 9, 600], [7]]
    logits = np.concatenate(engine.score(*((None, sequences) if name == "llama" else (sequences, None))))
    labels = np.array([0, 610, logits[2].argmax(), 512])
    expected = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(labels), reduction="none")
    np.testing.assert_allclose(engine.surprises(sequences, labels), expected, atol=1e-4)
    for bad in (labels[:3], labels + 1, labels - 1):
        with pytest.raises(ValueError, match="one label"):
            engine.surprises(sequences, bad)


def test_decoding_stops_at_the_last_position(engine):
    decoder, step = engine.decoder(1, 1), Step(np.array([0]), np.array([[5]]), np.array([1]), 1)
    decoder.admit([0], [[699]], [[5] * 19])
    decoder.step(step)
    with pytest.raises(diji.DijiError, match="21 tokens"):
        decoder.step(step)


wild = st.one_of(st.integers(-1, 3), st.integers(0, 2), st.integers(-(2**62), 2**62))


@given(st.lists(st.lists(wild, min_size=12, max_size=12), min_size=3, max_size=12))
def test_no_index_reaches_a_kernel_unchecked(engine, calls):
    decoder = engine.decoder(3, 2)
    decoder.admit([0, 2], [[5, 6], [7]], [[], [8]])
    for slot, live, best, *rest in calls:
        tokens, parents, named = np.array([rest[:2]]), np.array([rest[2:4]]), np.array(rest[4:8]).reshape(1, 2, 2)
        valid = slot in (0, 2) and live in (1, 2) and all(0 <= token < 611 for token in rest[:live])
        step = Step(np.array([slot]), tokens, np.array([live]), best % 700 + 1, named)
        if valid:
            assert np.isfinite(decoder.step(step).rest).all()
            decoder.keep(step.slots, parents)
        else:
            with pytest.raises((ValueError, IndexError)):
                decoder.step(step)


@pytest.mark.parametrize("operation", [torch.nn.Softplus(), torch.nn.Softmax(-1)])
def test_an_operation_without_a_kernel_runs_on_pytorch_and_says_so(operation, tmp_path, caplog):
    model = tiny_model("gpt")
    model.decoder.blocks[1].feed_forward.activation = operation
    source = choose.Source(lambda _: model, tmp_path, "", lambda: Request([], [5], make_settings(), 3))
    assert choose.open_engine(source, "auto", "auto", 1).precision == "float32"
    assert type(operation).__name__.lower() in caplog.text


def test_auto_leaves_int8_for_a_model_that_it_would_harm(folders, tmp_path, caplog):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True)
    tensors = safetensors.torch.load_file(folders("t5") / "model.safetensors")
    touchy = {key: value * (300 if key.endswith((".q.weight", ".o.weight")) else 1) for key, value in tensors.items()}
    safetensors.torch.save_file(touchy, tmp_path / "model.safetensors")
    assert diji.load(tmp_path).precision == "float32" and "strayed from float32" in caplog.text
    assert diji.load(tmp_path, precision="int8").precision == "int8"


def translation(folder):
    return diji.load(folder).translate("It rained.", "en", "de")


def test_changed_weights_are_packed_again(folders, tmp_path):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True)
    before, file = translation(tmp_path), tmp_path / "model.safetensors"
    times, tensors = file.stat(), safetensors.torch.load_file(folders("t5") / "model.safetensors")
    safetensors.torch.save_file(tensors | {"shared.weight": -tensors["shared.weight"]}, file, {"format": "pt"})
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert translation(tmp_path) != before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:9000] + bytes(4000) + data[13000:],
        lambda data: data[:-2000] + b"\xff" * 4 + data[-1996:],  # in the embedding table
    ],
)
def test_a_damaged_packed_file_is_made_again(damage, folders):
    expected, store = translation(folders("t5")), Store(folders("t5"), Checkpoint(folders("t5")).fingerprint())
    damaged = damage(store.path.read_bytes())
    store.path.unlink()
    store.path.write_bytes(damaged)
    assert store.read() is None
    assert translation(folders("t5")) == expected and store.read() is not None


def test_a_cache_that_cannot_be_written_costs_only_time(folders, tmp_path, monkeypatch):
    expected = translation(folders("t5"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("DIJI_CACHE", str(tmp_path / "file"))
    assert translation(folders("t5")) == expected


def test_compiling_is_announced_then_cached_and_survives_damage(tmp_path):
    def notices():
        script = "import logging; logging.basicConfig(level=20); import diji.engines.cpu.compiler as c\n"
        script += "print(len(c.entry_point().stats.cache_hits))"
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
        )
        return "compiling" in result.stderr, int(result.stdout)

    environment = os.environ | {"DIJI_CACHE": str(tmp_path)}
    assert [notices(), notices()] == [(True, 0), (False, 1)]
    [compiled] = Path(tmp_path).rglob("*.nbc")
    code = compiled.read_bytes()
    compiled.write_bytes(code[:50_000] + bytes(10_000) + code[60_000:])  # it still unpickles
    assert notices() == (True, 0)
