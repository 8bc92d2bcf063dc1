"""Measures every figure in docs/benchmarks.md, on Linux. Run it on an idle machine: `make benchmark DATA=folder`."""

import argparse
import itertools
import multiprocessing
import os
import random
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import sacrebleu
import sides
from sides import Process, command, run_ctranslate2, run_diji

from diji.storage import cache_folder
from diji.text.lines import read_lines

T5, FLAN, BART = "google-t5/t5-small", "google/flan-t5-base", "facebook/bart-large-cnn"
CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
"""The sides take turns on thirds of the input, so that a slow minute on the machine hits both."""


class Data:
    """newstest2014 is the test set. Settings are chosen on NTREX's sentences, or on its other documents."""

    def __init__(self, folder, share):
        self.file, self.share = folder / "wmt/newstest2014.en", share
        self.sources, self.references = (self.part(read_lines(self.file.with_suffix(end))) for end in (".en", ".de"))
        self.validation = list(read_lines(folder / "ntrex/newstest2019.en"))
        lines = zip(read_lines(folder / "ntrex/DOCUMENT_IDS.tsv"), self.validation, strict=True)
        documents = (" ".join(line for _, line in group) for _, group in itertools.groupby(lines, lambda pair: pair[0]))
        self.articles = [document for document in documents if 1500 < len(document) < 4000]

    def part(self, lines):
        lines = list(lines)
        return lines[: max(ROUNDS, round(len(lines) * self.share))]


def report(name, result):
    print(f"| {name} | {result} |", flush=True)


def race(name, model, texts, tuning, beam, batches, singly=False, instruction_set="native"):
    folder = cache_folder("benchmark") / model.replace("/", "--")
    with Process() as converter:
        converter(sides.convert, model, folder)
    with Process(instruction_set) as ours, Process(instruction_set) as theirs:

        def peer_seconds(setting):
            theirs(run_ctranslate2, model, [tuning[0][:200]], beam, **setting)
            return theirs(run_ctranslate2, model, tuning, beam, singly, **setting)[2]

        threads = [(1, 1), (1, CORES)] if singly else [(CORES, 1), (1, CORES)]
        usual = batches[len(batches) // 2]
        best = min(({"folder": folder, "inter": a, "intra": b, "batch": usual} for a, b in threads), key=peer_seconds)
        if len(batches) > 1:
            best = min((best | {"batch": batch} for batch in batches), key=peer_seconds)
        theirs(run_ctranslate2, model, tuning[:1], beam, **best)
        ours(run_diji, model, tuning[:1], beam)
        runs = {"diji": [], "peer": []}
        for index in range(ROUNDS):
            part = texts[len(texts) * index // ROUNDS : len(texts) * (index + 1) // ROUNDS]
            runs["diji"].append(ours(run_diji, model, part, beam, singly))
            runs["peer"].append(theirs(run_ctranslate2, model, part, beam, singly, **best))
    (tokens, seconds), (peer_tokens, peer_time) = ([sum(run[i] for run in runs[side]) for i in (1, 2)] for side in runs)
    setting = f"inter_threads={best['inter']}, intra_threads={best['intra']}, batch {best['batch']}"
    rates = f"{tokens / seconds:,.0f} against {peer_tokens / peer_time:,.0f} tokens/s"
    report(name, f"**{peer_time / seconds:.2f}×**: {rates} ({setting}); lengths {tokens / peer_tokens - 1:+.1%}")


def speed(data):
    tuning = data.validation
    race("t5-small, beam 4", T5, data.sources, tuning[:256], 4, [8, 16, 32, 64])
    race("t5-small, greedy", T5, data.sources, tuning[:512], 1, [16, 32, 64, 128])
    race("t5-small, one sentence a call, beam 4", T5, data.sources[::15], tuning[:20], 4, [1], singly=True)


def avx2(data):
    if sides.can_run("avx2"):
        race("t5-small, beam 4, AVX2", T5, data.sources, data.validation[:192], 4, [8, 16, 32], instruction_set="avx2")


def models(data):
    race("flan-t5-base, beam 4", FLAN, data.sources[::15], data.validation[:48], 4, [4, 8, 16])
    race("bart-large-cnn, summaries", BART, data.part(data.articles[:24]), data.articles[-8:], 4, [2, 4])
    report("flan-t5-base, mean KL", f"{divergences(FLAN, data.sources[::15], data.references[::15])['native']:.5f}")
    with Process() as process:
        articles = data.part(data.articles[:12])
        summaries = process(run_diji, BART, articles, 4)[0]
    report("bart-large-cnn, mean KL", f"{divergences(BART, articles, summaries, step=1)['native']:.5f}")


def divergences(model, sources, targets, instruction_sets=("native",), step=16):
    pairs = sorted(zip(sources, targets, strict=True), key=lambda pair: len(pair[1]))
    totals, count = dict.fromkeys(instruction_sets, 0.0), 0
    with ExitStack() as stack:
        folder, exact = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Process())
        engines = {name: stack.enter_context(Process(name)) for name in instruction_sets}
        for start in range(0, len(pairs), step):
            batch = (model, *zip(*pairs[start : start + step], strict=True))
            exact(sides.log_probabilities, *batch, "float32", folder / "exact")
            running = [
                run.submit(sides.log_probabilities, *batch, "int8", folder / name) for name, run in engines.items()
            ]
            for name, result in zip(engines, running, strict=True):
                result.result()
                total, tokens = exact(sides.divergence, folder / "exact", folder / name)
                totals[name] += total
            count += tokens
    return {name: total / count for name, total in totals.items()}


def quality(data):
    def bleu(instruction_set, precision):
        with Process(instruction_set) as process:
            texts, tokens, seconds = process(run_diji, T5, data.sources, 4, precision=precision)
        return f"BLEU {sacrebleu.corpus_bleu(texts, [data.references]).score:.2f}, {tokens / seconds:,.0f} tokens/s"

    report("t5-small, float32", bleu("native", "float32"))
    names = list(filter(sides.can_run, sides.INSTRUCTION_SETS))
    for name, divergence in divergences(T5, data.sources, data.references, names).items():
        report(f"t5-small, int8, {name}", f"mean KL {divergence:.5f}, {bleu(name, 'int8')}")


def parity(data):
    for model, texts in {T5: data.sources[::15], FLAN: data.sources[::150], BART: data.articles[:2]}.items():
        with Process() as process:
            same = []
            for beam in (1, 4):
                ours = process(run_diji, model, texts, beam, precision="float32")[0]
                theirs = process(sides.run_transformers, model, texts, beam)
                same.append(sum(a == b for a, b in zip(ours, theirs, strict=True)))
            error = process(sides.logit_error, model, texts[:20], ours[:20])
        report(
            f"{model} against transformers",
            f"logits {error:.1e}; same text {same[0]} greedy, {same[1]} beam, of {len(texts)}",
        )


def invariance(data):
    texts, outputs = data.sources[::15], []
    with Process() as process:
        for threads, batch in itertools.product((1, CORES), (1, 7, 64)):
            shuffled = random.Random(batch + threads).sample(texts, len(texts))
            translations = process(run_diji, T5, shuffled, 4, threads=threads, rows=4 * batch)[0]
            outputs.append(dict(zip(shuffled, translations, strict=True)))
    same = sum(len({output[text] for output in outputs}) == 1 for text in texts)
    report("identical under every batch size, order and thread count", f"{same} of {len(texts)} lines")


def footprint(data):
    translate = ("-m", "diji", "translate", T5, "--from", "en", "--to", "de")
    with tempfile.TemporaryDirectory() as folder:
        compile_only = "from diji.engines.cpu.compiler import entry_point; entry_point()"
        report("compiling the kernels", f"{command('-c', compile_only, DIJI_CACHE=f'{folder}/kernels only')[0]:.1f} s")
        runs = [command(*translate, "It rained.", DIJI_CACHE=folder) for _ in range(6)]
        report("one sentence, first run", "{:.1f} s, {:.0f} MB".format(*runs[0]))
        report("one sentence, caches warm", f"{statistics.median(seconds for seconds, _ in runs[1:]):.2f} s")
        whole = command(*translate, "-i", data.file, "-o", f"{folder}/out.de", DIJI_CACHE=folder)
        report("all of newstest2014, default settings", "{:.1f} s, {:.0f} MB".format(*whole))


def contention(data):
    jobs = {"a file": (data.sources[::10], 4, False), "one sentence a call": (data.sources[::40], 4, True)}
    with Process() as process:
        for threads in (1, None):
            process(run_diji, T5, data.sources[:1], 4, threads=threads)
        for name, job in jobs.items():
            alone = process(run_diji, T5, *job, threads=1)[2]
            busy = multiprocessing.Process(target=sides.keep_one_core_busy, daemon=True)
            busy.start()
            shared = process(run_diji, T5, *job, threads=None)[2]
            busy.terminate()
            report(f"one core busy, {name}", f"{alone / shared:.2f}× one thread on an idle machine")


SUITES = {suite.__name__: suite for suite in (speed, avx2, models, footprint, contention, invariance, quality, parity)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds wmt/ and ntrex/: see docs/benchmarks.md")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--share", type=float, default=1.0, help="of the test set, for a quick look")
    options = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    for chosen in options.only:
        SUITES[chosen](Data(options.data, options.share))
