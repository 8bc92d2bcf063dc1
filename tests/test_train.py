"""Whole runs from Python: what they learn, what they write, and what they refuse."""

import errno
import json
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import toy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import diji
from diji import DijiError
from diji.training import folder as run_folder
from diji.training import loop
from diji.training.tasks.translation import Translation
from diji.training.trainer import Trainer

SHORT = {"steps": 40, "settings": toy.TINY, "threads": 1}


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_learns_to_translate_and_runs_on_the_fast_engine(trained):
    model = diji.load(trained)
    sources, references = zip(*toy.pairs(20, seed=5), strict=True)
    assert model.precision == "int8"
    assert model.evaluate(sources, references).bleu > 90
    assert model.translate("the red dog sees a king.", "English", "de").text == "der Hund rot sieht ein König."
    with pytest.raises(DijiError, match="trained on en to de"):
        model.translate("der Hund", "de", "en")


def test_a_finished_folder_holds_only_plain_data(trained):
    names = {"config.json", "model.safetensors", "tokenizer.model", "summary.json"}
    assert {path.name for path in trained.iterdir()} == names | {"metrics.jsonl", "findings.jsonl", "curves.png"}
    assert (trained / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (trained / "model.safetensors").stat().st_mode == (trained / "config.json").stat().st_mode
    losses = [record["loss"] for record in metrics(trained) if "loss" in record]
    assert losses[-1] < losses[0] / 5
    assert json.loads((trained / "config.json").read_text())["training"]["recipe"]["steps"] == 300


def test_validation_bleu_is_that_of_evaluate_and_of_the_sacrebleu_command(corpus, trained, tmp_path):
    long_pairs = [tuple(" ".join(side) for side in zip(*toy.pairs(6, seed), strict=True)) for seed in range(8)]
    valid = toy.write(tmp_path, "long", [*long_pairs, *toy.pairs(10, seed=9)])
    model = diji.train(corpus[0], tmp_path / "run", valid=valid, init=trained, steps=4, threads=1)
    reported = json.loads((tmp_path / "run" / "summary.json").read_text())["best"]["scores"]["bleu"]
    sources, references = (path.read_text().splitlines() for path in valid)
    assert max(map(len, model.tokenizer.encode(references))) >= 60
    assert 0 < reported == model.evaluate(sources, references).bleu
    outputs = "".join(f"{output.text}\n" for output in model.translate(sources, split=False))
    command = [sys.executable, "-m", "sacrebleu", valid[1], "-b", "-w", "6"]
    assert float(subprocess.check_output(command, input=outputs, text=True)) == pytest.approx(reported, abs=1e-5)


def test_chinese_is_recognised_and_scored_by_character(tmp_path, capsys):
    words = dict(zip([*toy.NOUNS, *toy.ADJECTIVES, *toy.VERBS, "and"], "狗人鸟鱼王厨大小老红累看找跟迎和", strict=True))
    rows = [
        (source, "".join(words.get(word, "") for word in source[:-1].split()) + "。") for source, _ in toy.pairs(900)
    ]
    (tmp_path / "pairs.txt").write_bytes("".join(f"{zh}\t{en}\r\n" for en, zh in rows).encode("gbk"))
    options = {"steps": 200, "settings": toy.TINY | {"learning_rate": 0.02}, "threads": 1, "encoding": "gbk"}
    model = diji.train(tmp_path / "pairs.txt", tmp_path / "run", source="en", target="zh", **options)
    assert "held out for validation" in capsys.readouterr().err
    assert model.translate("the red dog sees a king.").text == "红狗看王。"
    assert "tok:zh" in model.evaluate(*zip(*rows[:5], strict=True)).signature


def test_a_time_budget_ends_the_run_and_tensorboard_gets_the_curves(corpus, tmp_path):
    diji.train(corpus[0], tmp_path, valid=corpus[1], minutes=0.001, settings=toy.TINY, threads=1, tensorboard=True)
    assert json.loads((tmp_path / "summary.json").read_text())["ended_by"] == "budget"
    [event] = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert event.value == pytest.approx(metrics(tmp_path)[0]["loss"])


def test_odd_widths_train_on_autograd_and_say_so(corpus, tmp_path, caplog):
    settings = toy.TINY | {
        "d_model": 36,
        "heads": 3,
        "schedule": "inverse_sqrt",
        "subword_dropout": 0.1,
        "dropout": 0.1,
    }
    diji.train(corpus[0], tmp_path, valid=corpus[1], **SHORT | {"settings": settings})
    assert "trains on PyTorch's autograd" in caplog.text
    losses = [record["loss"] for record in metrics(tmp_path) if "loss" in record]
    assert losses[-1] < losses[0] / 2


def test_consistency_changes_a_run_only_where_dropout_makes_the_twins_differ(corpus, tmp_path):
    valid = toy.write(tmp_path, "valid", [("the", "der")])

    def losses(dropout, consistency):
        settings = toy.TINY | {"dropout": dropout, "consistency": consistency, "part_tokens": 200, "validations": 1}
        folder = tmp_path / f"{dropout}-{consistency}"
        diji.train(corpus[0], folder, valid=valid, steps=4, settings=settings, precision="float32")
        return [record["loss"] for record in metrics(folder) if "loss" in record]

    assert losses(0, 30) == pytest.approx(losses(0, 0), abs=2e-3)
    weak, strong = losses(0.3, 0.01), losses(0.3, 30)
    assert weak[0] == pytest.approx(strong[0]) and weak[-1] < strong[-1] - 0.02


def test_early_stopping_keeps_the_best_model(corpus, trained, tmp_path):
    ruinous = {"learning_rate": 0.5, "warmup_steps": 2000, "patience": 2, "validations": 100, "batch_tokens": 64}
    swapped = toy.write(tmp_path, "other", [(source, target[::-1]) for source, target in toy.pairs(200, seed=3)])
    model = diji.train(
        swapped, tmp_path / "run", valid=corpus[1], init=trained, steps=1000, settings=ruinous, threads=1
    )
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["ended_by"], summary["step"]) == ("patience", summary["best"]["step"] + 20)
    assert (
        model.evaluate(*(path.read_text().splitlines() for path in corpus[1])).bleu == summary["best"]["scores"]["bleu"]
    )


def test_a_loss_that_is_not_finite_leaves_the_checkpoint_alone(corpus, tmp_path, monkeypatch):
    step, before = Trainer.step, {}

    def poisoned(self, order):
        if order.number == 25:
            before.update(contents(tmp_path))
            self.weights.values[::1000] = math.nan
            self.weights.changed()
        return step(self, order)

    monkeypatch.setattr(Trainer, "step", poisoned)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", math.inf)
    with pytest.raises(DijiError, match=r"not finite at step 29.*keeps its last good model"):
        diji.train(corpus[0], tmp_path, valid=corpus[1], **SHORT)
    for name in ("model.safetensors", "resume/state.safetensors"):
        assert (tmp_path / name).read_bytes() == before[Path(name)]


def test_a_full_disk_at_any_write_loses_nothing(corpus, tmp_path, monkeypatch):
    options = SHORT | {"valid": corpus[1], "steps": 12, "quiet": True}
    writing, room = run_folder.RunFolder.writing, 100

    def filling(self, name):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return writing(self, name)

    monkeypatch.setattr(run_folder.RunFolder, "writing", filling)
    diji.train(corpus[0], tmp_path / "whole", **options)
    assert room <= 90
    for allowed in range(100 - room):
        room = allowed
        with pytest.raises(DijiError, match=r"No space left on device.*the same command goes on"):
            diji.train(corpus[0], tmp_path / str(allowed), **options)
        room = math.inf
        diji.train(corpus[0], tmp_path / str(allowed), **options)
        assert (tmp_path / f"{allowed}/model.safetensors").read_bytes() == (
            tmp_path / "whole/model.safetensors"
        ).read_bytes()


def test_other_data_or_settings_are_refused_and_nothing_changes(corpus, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    same = {
        "data": corpus[0],
        "out": folder,
        "valid": corpus[1],
        "steps": 300,
        "settings": toy.TINY | {"learning_rate": 0.02},
    }
    for change, message in [
        ({"steps": 301}, "steps=300, and this command has steps=301"),
        ({"seed": 2}, "seed=1, and this command has seed=2"),
        ({"settings": toy.TINY}, "has no learning_rate"),
        ({"preset": "marian"}, "no preset"),
        ({"data": toy.write(tmp_path, "train", toy.pairs(1499))}, "other training or validation data"),
        ({"valid": ()}, "other training or validation data"),
        ({"target": "fr"}, "from en to de"),
    ]:
        with pytest.raises(DijiError, match=message):
            diji.train(**same | change)
    diji.train(**same | {"seed": 1})
    assert contents(folder) == contents(trained)
    assert not (folder / "resume").exists()


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "tokenizer.model", "resume/cv.pdf"])
def test_a_folder_with_other_files_is_refused(corpus, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(DijiError, match="holds other files"):
        diji.train(corpus[0], tmp_path, **SHORT)
    assert contents(tmp_path) == {Path(name): b"{}"}


@pytest.mark.parametrize(("change", "message"), [({"format_version": 2}, "upgrade diji"), ({"model": {}}, "damaged")])
def test_a_newer_or_damaged_config_is_named(trained, tmp_path, change, message):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / "config.json").write_text(json.dumps(json.loads((trained / "config.json").read_text()) | change))
    with pytest.raises(DijiError, match=message):
        diji.load(folder)


def test_a_mistake_before_the_first_checkpoint_leaves_the_folder_free(corpus, trained, tmp_path):
    mismatched = shutil.copytree(trained, tmp_path / "mismatched")
    stored = json.loads((trained / "config.json").read_text())
    (mismatched / "config.json").write_text(json.dumps(stored | {"framing": stored["framing"] | {"forced": [9999]}}))
    with pytest.raises(DijiError, match="token 9999"):
        diji.train(corpus[0], tmp_path / "run", init=mismatched, steps=4)
    with pytest.raises(DijiError, match="reach of 8"):
        diji.train(corpus[0], tmp_path / "run", settings={"relative_reach": 8})
    with torch.no_grad():
        assert diji.train(corpus[0], tmp_path / "run", valid=corpus[1], **SHORT | {"steps": 4}).config.d_model == 32


def test_a_validation_that_uses_up_the_time_is_the_last(corpus, tmp_path, monkeypatch):
    clock, validate = time.monotonic, Translation.validate
    delays = []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(delays))
    monkeypatch.setattr(Translation, "validate", lambda *given: (delays.append(600), validate(*given))[1])
    diji.train(corpus[0], tmp_path, valid=corpus[1], minutes=10, settings=toy.TINY | {"validations": 100_000})
    assert delays == [600]


@pytest.mark.parametrize("options", [{"minute": 1}, {"threads": "many"}, {"valid": [("a", "b")]}, {"task": "sing"}])
def test_mistaken_options_are_refused(corpus, tmp_path, options):
    with pytest.raises(DijiError, match=next(iter(options))):
        diji.train(corpus[0], tmp_path, **options)
