"""Whole runs of `diji train`, with nothing compiled beforehand, and what they learn."""

import os
import subprocess
import sys
import time

from workloads import lines, tiny

import diji

PARTS = ("train", "valid", "test2016")
NANOGPT = ["tokenizer=character", "decoder_layers=6", "heads=6", "d_model=384", "dropout=0.2"]
NANOGPT += ["max_tokens=256", f"batch_tokens={64 * 256}"]


def train(options, name, arguments, settings):
    """The run's folder, and the command's seconds."""
    folder, started = options.work / name, time.monotonic()
    command = [sys.executable, "-m", "diji", "train", *arguments, "--out", folder, "--device", options.device]
    command += ["--precision", "bfloat16"]
    command += ["--minutes", str(options.minutes), *(word for setting in settings for word in ("--set", setting))]
    caches = {cache: f"{folder}-{cache}" for cache in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "DIJI_CACHE")}
    subprocess.run(command, check=True, env=os.environ | caches)
    return folder, time.monotonic() - started


def multi30k(options):
    yield
    english, german = ([options.data / f"multi30k/{part}.{end}" for part in PARTS] for end in ("en", "de"))
    arguments = [english[0], german[0], "--valid", english[1], "--valid", german[1]]
    folder, seconds = train(options, "multi30k", arguments, options.multi30k_set)
    for precision in ("bfloat16", "float32"):
        model = diji.load(folder, device=options.device, precision=precision)
        scores = model.evaluate(*(lines(side[2])[: 20 if tiny(options) else None] for side in (english, german)))
        engine = f"{type(model.engine).__name__}, {model.precision}"
        yield {"setting": engine, "bleu": scores.bleu, "chrf": scores.chrf, "seconds": seconds}


def shakespeare(options):
    """nanoGPT's split and GPU size. With one validation, at the end, the last tenth chooses nothing."""
    yield
    text = (options.data / "shakespeare/input.txt").read_text()
    first, last, cut = options.work / "train.txt", options.work / "test.txt", len(text) * 9 // 10
    first.write_text(text[:cut])
    last.write_text(text[cut:])
    arguments = [first, "--task", "generate", "--valid", last]
    folder, seconds = train(options, "shakespeare", arguments, [*NANOGPT, "validations=1", *options.set])
    model = diji.load(folder, device=options.device, precision="float32")
    yield {"loss": model.likelihood(text[cut:]).loss, "seconds": seconds}
