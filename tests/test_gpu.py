"""Whole jobs on a GPU. A simulated one gets fewer and smaller ones."""

import json
import subprocess
import sys

import pytest
import torch
import toy
from devices import REAL, needs_real_gpu, on_gpu
from hub import DIRECTIONS
from tiny import relative_error

import diji
from diji.engines.cuda import support
from diji.training import trainer
from diji.training.cuda.backward import Lesson

pytestmark = on_gpu
GPU = {"device": "cuda", "precision": "bfloat16"}
EXACT = {"device": "cpu", "precision": "float32"}
LEARNS = toy.TINY | {"learning_rate": 0.02}
PAIRS = toy.pairs(40, seed=2)


def assert_translates(model):
    outputs = model.translate([source for source, _ in PAIRS])
    assert sum(output.text == target for output, (_, target) in zip(outputs, PAIRS, strict=True)) >= 36


def losses_of(folder):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record["loss"] for record in records if "loss" in record]


@pytest.fixture
def briefly(corpus, tmp_path):
    """Takes a few steps with no dropout, so that every device should give the same losses."""
    valid = toy.write(tmp_path, "valid", [("the", "der")])

    def train(name, **options):
        settings = {} if "preset" in options else toy.TINY | {"heads": 1}
        settings |= {"d_model": 32, "batch_tokens": 100, "validations": 1, "dropout": 0}
        diji.train(corpus[0], tmp_path / name, valid=valid, steps=4, settings=settings, **options)
        return tmp_path / name

    return train


@needs_real_gpu
def test_a_translator_trains_and_runs_there_with_its_safeguards(corpus, tmp_path, caplog):
    diji.train(corpus[0], tmp_path / "run", valid=corpus[1], steps=400, settings=LEARNS, **GPU)
    model = diji.load(tmp_path / "run", **GPU)
    assert type(model.engine).__name__ == "CudaEngine" and "PyTorch" not in caplog.text
    assert_translates(model)
    assert_translates(diji.load(tmp_path / "run", **EXACT))
    texts = [PAIRS[0][0], "the big dog sees a {name}.", "the old <b>king</b> finds a fish."]
    outputs = model.translate(texts, glossary={"fish": "Lachs"}, n_best=2)
    assert "{name}" in outputs[1].text and "<b>" in outputs[2].text and "Lachs" in outputs[2].text
    command = [sys.executable, "-m", "diji", "translate", tmp_path / "run", PAIRS[1][0]]
    command += ["--device", "cuda", "--precision", "bfloat16"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == model.translate(PAIRS[1][0]).text + "\n"
    command[3:4], command[8:] = ["inspect"], ["-o", tmp_path / "page.html"]
    subprocess.run(command, check=True)


def test_a_run_that_is_stopped_goes_on_with_smaller_parts_when_memory_is_short(briefly, monkeypatch, caplog):
    step, learn = trainer.Trainer.step, Lesson.learn

    def short(self, *weights):
        surprise = learn(self, *weights)
        if len(self.inputs["labels"]) > 64 and torch.cuda.is_current_stream_capturing():
            torch.empty(1 << 50, device="cuda")
        return surprise

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("diji.training.loop.CHECKPOINT_SECONDS", 0)
        patch.setattr(trainer.Trainer, "step", lambda self, order: 1 / (order.number - 3) and step(self, order))
        briefly("ours", **GPU)
    monkeypatch.setattr(Lesson, "learn", short)
    assert losses_of(briefly("ours", **GPU)) == pytest.approx(losses_of(briefly("theirs", **EXACT)), abs=0.02)
    assert "memory ran out" in caplog.text and "PyTorch" not in caplog.text


@pytest.mark.parametrize("case", ["ffn", "lstm", "bahdanau", "gnmt", "convs2s", "float32", "no compiler"])
def test_the_rest_trains_and_runs_there_on_plain_pytorch(briefly, monkeypatch, capsys, case):
    preset, precision = {"float32": ({}, "float32"), "no compiler": ({}, "bfloat16")}.get(
        case, ({"preset": case}, None)
    )
    if case == "no compiler":
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setattr(support.shutil, "which", lambda *_: None)
    folder = briefly("ours", device="cuda", precision=precision, **preset)
    assert ("cuda:0, bfloat16" in capsys.readouterr().err) == (case in ("ffn", "convs2s", "no compiler"))
    assert losses_of(folder) == pytest.approx(losses_of(briefly("theirs", **preset, **EXACT)), abs=0.05)
    ours, theirs = diji.load(folder, device="cuda"), diji.load(folder, **EXACT)
    scores = [model.translate(PAIRS[0][0], max_new_tokens=4, plain=True).score for model in (ours, theirs)]
    assert ours.engine.device.type == "cuda" and scores[0] == pytest.approx(scores[1], abs=0.02)


@pytest.mark.parametrize("name", [*DIRECTIONS, "gpt2", "mistral", "qwen3", "glm4"] if REAL else ["marian"])
def test_each_family_writes_what_float32_finds_as_likely(folders, name):
    fast, exact = diji.load(folders(name), **GPU), diji.load(folders(name), **EXACT)
    source = [[5, 6, 7, 8]] if name in DIRECTIONS else None
    assert relative_error(*(model.engine.score(source, [[9, 10, 11]]) for model in (fast, exact))) < 0.05
    if name in DIRECTIONS:
        ours, theirs = (
            one.translate("A dog.", *DIRECTIONS[name][0], max_new_tokens=5, plain=True) for one in (fast, exact)
        )
    else:
        ours, theirs = (model.generate("A dog", max_new_tokens=2, beam=8) for model in (fast, exact))
    assert fast.precision == "bfloat16" and ours.score == pytest.approx(theirs.score, abs=0.3)


def test_it_streams_samples_and_chats(folders):
    model, long, short = diji.load(folders("llama3"), **GPU), 150 if REAL else 2, 8 if REAL else 1
    for search in ({}, {"temperature": 1.5, "seed": 3}, {"beam": 3}):
        whole = model.generate("A dog", max_new_tokens=long, **search).text
        assert "".join(model.stream("A dog", max_new_tokens=long, **search)) == whole
    chat = model.chat(max_new_tokens=short, min_new_tokens=short)
    assert [len(chat.reply(text).tokens) for text in ("A dog.", "Where?", "OK")] == [short] * 3


def test_it_embeds_classifies_and_fills(folders):
    texts = [source for source, _ in toy.pairs(600 if REAL else 2)]
    for name, work in {
        "bert-embed": lambda model: model.embed(texts),
        "distilbert-classify": lambda model: [one.probabilities["good"] for one in model.classify(texts)],
        "roberta-fill": lambda model: [one.probability for one in model.fill("A [MASK] runs.")[0]],
    }.items():
        exact = diji.load(folders(name), **EXACT)
        assert relative_error(work(diji.load(folders(name), **GPU)), work(exact)) < 0.1
