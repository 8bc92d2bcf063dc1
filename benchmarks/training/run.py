"""Measures every figure in docs/training-benchmarks.md, on Linux. Run it on an idle machine."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rival

import diji
from diji.tasks.evaluate import score
from diji.text.columns import Wanted
from diji.training.data.survey import survey

HERE = Path(__file__).parent
MINUTES, KILLS, ROUNDS = 5, 20, 3


def report(name, result):
    print(f"| {name} | {result} |", flush=True)


def last_json(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


class Job:
    """A direction, with a pair of files each for training, validation and the test."""

    def __init__(self, name, train, valid, test, pieces):
        self.name, self.train, self.valid, self.test, self.pieces = name, train, valid, test, pieces
        self.source, self.target = name.split("-")

    def scores(self, translations):
        return score(translations, rival.read_lines(self.test[1]), self.target)

    def scores_of(self, model):
        outputs = diji.load(model).translate(rival.read_lines(self.test[0]), self.source, self.target, split=False)
        return self.scores([output.text for output in outputs])


class Benchmark:
    def __init__(self, data, work, eole_python):
        self.data, self.work = data, work
        self.rivals = {"plain": (sys.executable, HERE / "plain.py"), "Eole": (eole_python, HERE / "eole_peer.py")}
        sets = ([data / f"multi30k/{name}.{end}" for end in ("en", "de")] for name in ("train", "valid", "test2016"))
        self.multi30k = Job("en-de", *sets, pieces=4000)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.work))

    def rival_command(self, name, job, minutes):
        files = ["--train", *job.train, "--valid", *job.valid, "--work", self.folder()]
        return [*self.rivals[name], *files, "--pieces", job.pieces, "--minutes", minutes]

    def run_rival(self, name, job):
        output = self.folder() / "output"
        facts = last_json(*self.rival_command(name, job, MINUTES), "--test", job.test[0], "--output", output)
        scores = job.scores(rival.read_lines(output))
        report(f"{job.name}, {name}", f"BLEU {scores.bleu:.1f}, chrF {scores.chrf:.1f}; {facts}")
        return scores.bleu

    def diji_command(self, job, out, *options):
        valid = [word for file in job.valid for word in ("--valid", file)]
        return list(map(str, [sys.executable, "-m", "diji", "train", *job.train, *valid, "--out", out, *options]))

    def run_diji(self, job, *options, first_run=False):
        out, started = self.folder(), time.monotonic()
        environment = os.environ | ({"DIJI_CACHE": str(self.folder())} if first_run else {})
        subprocess.run(self.diji_command(job, out, *options), check=True, env=environment)
        seconds, scores = time.monotonic() - started, job.scores_of(out)
        summary = json.loads((out / "summary.json").read_text())
        facts = f"{seconds:.1f} s, {summary['step']:,} steps, {summary['tokens_seen']:,} tokens, {summary['best']}"
        name = f"{job.name}, diji {' '.join(map(str, options))}{', kernels not yet compiled' * first_run}"
        report(name, f"BLEU {scores.bleu:.1f}, chrF {scores.chrf:.1f}; {facts}")
        return scores.bleu, seconds

    def quality(self):
        best = max(self.run_rival(name, self.multi30k) for name in self.rivals)
        bleu, _ = self.run_diji(self.multi30k, "--minutes", MINUTES, first_run=True)
        report("ahead of the best rival", f"{bleu - best:+.1f} BLEU")
        for share in (0.1, 0.15, 0.25, 0.5):
            bleu, seconds = self.run_diji(self.multi30k, "--minutes", round(share * MINUTES, 2))
            if bleu >= best:
                report("time to the best rival's BLEU", f"{seconds / 60 / MINUTES:.2f} of its")
                break

    def speed(self):
        """The sides take turns, so that a slow minute on the machine hits all."""
        ours = [sys.executable, HERE / "same_model.py", *self.multi30k.train, self.folder()]
        commands = {name: self.rival_command(name, self.multi30k, 0.4) for name in self.rivals}
        commands |= {f"diji, {optimizer}": [*ours, optimizer] for optimizer in ("adamw", "muon")}
        rounds = [
            {name: last_json(*command)["tokens_per_second"] for name, command in commands.items()}
            for _ in range(ROUNDS)
        ]
        rates = {name: sum(rates[name] for rates in rounds) / ROUNDS for name in commands}
        for name, rate in rates.items():
            report(f"tokens/s, {name}", f"{rate:,.0f}: {rate / max(map(rates.get, self.rivals)):.2f}×")

    def tatoeba(self):
        for job in tatoeba_jobs(self.data / "tatoeba/cmn.txt", self.folder()):
            self.run_rival("plain", job)
            self.run_diji(job, "--minutes", MINUTES)

    def tuning(self):
        scores = self.multi30k.scores_of(model := "google-t5/t5-small")
        report(f"en-de, {model}", f"BLEU {scores.bleu:.1f}, chrF {scores.chrf:.1f}")
        self.run_diji(self.multi30k, "--init", model, "--minutes", MINUTES)

    def kills(self):
        """Each run is killed at a random moment of what an unbroken one takes, again and again until it ends."""
        options, chance = ("--steps", 1500), random.Random(0)
        started = time.monotonic()
        subprocess.run(self.diji_command(self.multi30k, whole := self.folder(), *options), check=True)
        seconds, kills, runs = time.monotonic() - started, 0, []
        while kills < KILLS:
            runs.append(out := self.folder())
            while True:
                process = subprocess.Popen(self.diji_command(self.multi30k, out, *options), stderr=subprocess.PIPE)
                try:
                    _, said = process.communicate(timeout=chance.uniform(0, seconds / 2) if kills < KILLS else None)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.communicate()
                    kills += 1
                else:
                    assert process.returncode == 0, said
                    break
        same = sum(
            (out / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes() for out in runs
        )
        report("kills", f"{kills} clean resumes in {len(runs)} runs, {same} of them bit-identical to an unbroken one")


def tatoeba_jobs(table, folder):
    """diji's own hold-out, taken twice, gives a test set and a validation set that share no sentence with the rest."""

    def written(name, pairs):
        files = [folder / f"{name}.{end}" for end in ("en", "zh")]
        for file, side in zip(files, list(zip(*pairs, strict=True))[1:], strict=True):
            rival.write_lines(file, side)
        return files

    first = survey([table], [], Wanted("en", "zh"), "utf-8")
    second = survey(written("rest", first.kept()), [], Wanted("en", "zh"), "utf-8")
    sets = [written("train", second.kept()), written("valid", second.valid), written("test", first.valid)]
    return [Job("zh-en", *(files[::-1] for files in sets), pieces=8000), Job("en-zh", *sets, pieces=8000)]


def main():
    parts = ["speed", "quality", "tatoeba", "tuning", "kills"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds multi30k/ and tatoeba/")
    parser.add_argument("--eole-python", type=Path, required=True, help="of an environment from eole-requirements.txt")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(options.data, Path(work), options.eole_python)
        for part in options.only:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
