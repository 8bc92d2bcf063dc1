import gzip
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from importlib import metadata
from subprocess import PIPE

import numpy as np
import pytest
import typer
from hub import ENGLISH

import diji
from diji.cli import app
from diji.tasks.documents import translate_document
from diji.tasks.requests import FLAGS

LINES = [ENGLISH[0], "", "   ", "-", "a lone\rreturn", ENGLISH[1]]


@pytest.fixture(scope="module")
def model(folders):
    return diji.load(folders("marian"))


@pytest.fixture
def start(model, tmp_path):
    """Starts `diji` with MODEL standing for the folder, and with no network."""

    def started(*arguments, **pipes):
        arguments = [str(model.checkpoint.files.folder) if word == "MODEL" else word for word in arguments]
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | pipes
        environment = os.environ | {"HF_HUB_OFFLINE": "1"}
        return subprocess.Popen([sys.executable, "-m", "diji", *arguments], cwd=tmp_path, env=environment, **pipes)

    return started


@pytest.fixture
def run(start):
    def finished(*arguments, given=b""):
        process = start(*arguments)
        out, err = process.communicate(given, timeout=120)
        return process.returncode, out.decode(), err.decode()

    return finished


def test_text_file_and_standard_input_give_the_same_lines(run, model, tmp_path):
    expected = "".join(output.text + "\n" for output in model.translate(LINES))
    (tmp_path / "in").write_bytes("\r\n".join(LINES).encode("utf-16"))
    assert run("translate", "MODEL", "-i", "in", "-o", "out")[:2] == (0, "")
    assert (tmp_path / "out").read_bytes().decode() == expected
    assert run("translate", "MODEL", given="\n".join(LINES).encode())[1] == expected
    assert run("translate", "MODEL", "\n".join(LINES))[1] == expected
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "out"]


def test_json_and_notices(run, model):
    _, out, err = run("translate", "MODEL", "--json", "--n-best", "2", given="A 猫\n".encode())
    found, expected = json.loads(out), model.translate("A 猫", n_best=2)
    assert (found["text"], found["score"], found["flags"]) == (expected.text, expected.score, list(expected.flags))
    assert found["alternatives"][0]["text"] == expected.alternatives[0].text
    assert f"line 1: {FLAGS[expected.flags[0]]}" in err


def test_a_document_keeps_its_format_and_is_reported_by_line(run, model, tmp_path):
    page = f"\ufeff<pre>kept</pre>\r\n<p>{ENGLISH[0]}</p>\r\n\r\n<p>{ENGLISH[1]} <code>a</code></p>"
    expected = translate_document(model.translator(max_new_tokens=2), page, "html")
    assert expected.text.startswith("\ufeff<pre>kept</pre>\r\n<p>") and "<code>a</code>" in expected.text
    (tmp_path / "in.HTML.gz").write_bytes(gzip.compress(page.encode()))
    _, out, err = run("translate", "MODEL", "-i", "in.HTML.gz", "-o", "out.html", "--json", "--max-new-tokens", "2")
    assert (tmp_path / "out.html").read_bytes().decode() == expected.text
    found = [(one["line"], one["text"], tuple(one["flags"])) for one in map(json.loads, out.splitlines())]
    assert found == [(segment.line, output.text, output.flags) for segment, output in expected.segments]
    assert "lines 2, 4: " in err
    piped = run("translate", "MODEL", "--format", "html", "--max-new-tokens", "2", given=page.encode())
    assert piped[1] == expected.text


def test_generate_takes_a_file_whole(run, model):
    out = run("generate", "MODEL", "--max-new-tokens", "9", "--json", given=b"It rained.\nWe stayed.\n")[1]
    assert json.loads(out)["score"] == model.generate("It rained.\nWe stayed.", max_new_tokens=9).score


def test_evaluate_equals_the_sacrebleu_command(run, tmp_path):
    (tmp_path / "in").write_text("\n".join(ENGLISH) + "\n")
    run("translate", "MODEL", "-i", "in", "-o", "out", "--no-split")
    run("translate", "MODEL", "-i", "in", "-o", "reference", "--beam", "2")
    scores = json.loads(run("evaluate", "MODEL", "in", "reference", "--json")[1])
    command = [sys.executable, "-m", "sacrebleu", "reference", "-i", "out", "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert [scores["bleu"], scores["chrf"]] == pytest.approx([bleu["score"], chrf["score"]], abs=1e-5)
    assert scores["signature"] == bleu["signature"]
    rows = zip((tmp_path / "reference").read_text().splitlines(), ENGLISH, strict=True)
    (tmp_path / "pairs.tsv").write_text("".join(f"{de}\t{en}\n" for de, en in [("reference", "source"), *rows]))
    assert json.loads(run("evaluate", "MODEL", "pairs.tsv", "--json")[1]) == scores


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("translate MODEL -i missing", "cannot read missing"),
        ("translate MODEL -i two -o two", "would replace the input"),
        ("translate MODEL hello --glossary two -o two", "would replace the glossary"),
        ("translate MODEL -i two --format srt -o three", "two, line 1: expected a cue"),
        ("evaluate nobody/nothing two missing", "cannot read missing"),
        ("translate MODEL -i two -o no/folder", "cannot write"),
        ("translate MODEL hello -i two", "two inputs"),
        ("translate MODEL hello --to fr -o two", "writes only de"),
        ("translate MODEL hello --beam 0 -o out.gz", "beam=0"),
        ("translate MODEL hello --beam wide", "--beam"),
        ("translate MODEL hello --baem 2", "`diji translate --help`, and put --"),
        ("transalte MODEL hello", "'translate'? See `diji --help`\n"),
        ("embed nobody/nothing -i two -o no/folder", "no folder no"),
        ("inspect nobody/nothing hello -o .", "no ordinary file"),
        ("translate ./no/such/folder hello", "no folder"),
        ("translate nobody/nothing hello", "cannot download"),
        ("translate . hello", "has no config.json"),
        ("evaluate MODEL two three", "two has 2 lines but three has 3"),
        ("evaluate MODEL two", "two aligned text files"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_and_harms_no_file(run, arguments, cause, tmp_path):
    (tmp_path / "two").write_text("a\nb\n")
    (tmp_path / "three").write_text("a\nb\nc\n")
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert (tmp_path / "two").read_text() == "a\nb\n" and len(list(tmp_path.iterdir())) == 2


def test_help_and_the_version(run):
    assert "translate" in run()[1] and "Example" in run("serve", "-h")[1]
    assert run("--version") == (0, f"diji {metadata.version('diji')}\n", "")


def test_help_imports_nothing_heavy():
    script = "import sys, diji.cli; print(*{'numpy', 'pydantic', 'huggingface_hub', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []


@pytest.mark.parametrize(("name", "command"), typer.main.get_command(app).commands.items())
def test_each_command_has_an_example_that_it_accepts(name, command):
    label, program, named, *arguments = shlex.split(command.epilog)
    assert (label, program, named) == ("Example:", "diji", name) and command.make_context(name, arguments).params


def test_a_program_can_converse_over_pipes(start, model):
    process = start("translate", "MODEL", bufsize=0)
    for text in ENGLISH[:2]:
        process.stdin.write(text.encode() + b"\n")
        assert process.stdout.readline().decode() == model.translate(text).text + "\n"
    process.communicate(timeout=60)
    assert process.returncode == 0


@pytest.mark.parametrize("stop", ["interrupt", "closed pipe"])
def test_a_long_job_stops_quietly(start, stop, tmp_path):
    (tmp_path / "in").write_text("A dog runs on the beach.\n" * 2_000_000)
    with start("translate", "MODEL", "-i", "in") as process:
        process.stdout.readline()
        if stop == "interrupt":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        else:
            process.stdout.close()
        assert process.wait(60) == (130 if stop == "interrupt" else 1)
        assert b"Traceback" not in process.stderr.read()


def test_a_terminal_gets_a_progress_bar(start, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "in").write_text("OK\nOK\nOK\n")
    screen, terminal = pty.openpty()
    out, _ = start("translate", "MODEL", "-i", "in", stderr=terminal).communicate(timeout=60)
    assert out.count(b"\n") == 3 and b"3/3" in os.read(screen, 1 << 16)


def test_generate_and_chat_stream_what_python_gives(run, folders):
    folder, search = str(folders("qwen2")), {"max_new_tokens": 9, "temperature": 0.7, "seed": 4, "min_p": 0.01}
    options = [word for key, value in search.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    model = diji.load(folder)
    assert run("generate", folder, "A dog", *options)[:2] == (0, model.generate("A dog", **search).text + "\n")
    chat = model.chat("Be brief.", **search)
    expected = "".join(chat.reply(text).text + "\n" for text in ("Hi", "Why?"))
    assert run("chat", folder, "--system", "Be brief.", *options, given=b"Hi\n\nWhy?\n")[:2] == (0, expected)


def test_the_commands_for_encoders(run, folders, tmp_path):
    (tmp_path / "texts").write_text("A dog.\n\nOK\n")
    (tmp_path / "test.tsv").write_text("text\tlabel\nA dog.\tbad\nA dog.\tfair\nA dog.\tgood\n")
    model = diji.load(classifier := str(folders("bert-classify")))
    assert run("embed", classifier, "-i", "texts", "-o", "vectors.npy")[0] == 0
    assert (np.load(tmp_path / "vectors.npy") == model.embed(["A dog.", "", "OK"])).all()
    results = map(json.loads, run("classify", classifier, "-i", "texts", "--json")[1].splitlines())
    assert [one["probabilities"] for one in results] == [
        one.probabilities for one in model.classify(["A dog.", "", "OK"])
    ]
    assert json.loads(run("evaluate", classifier, "test.tsv", "--json")[1]) == {"accuracy": 1 / 3, "texts": 3}
    [candidates] = diji.load(folders("bert-fill")).fill("A [MASK].", 2)
    assert run("fill", str(folders("bert-fill")), "A [MASK].", "--count", "2")[1].split()[::2] == [
        one.text for one in candidates
    ]
