"""Measures diji on one 80 GB GPU, on Linux, against transformers and, if it is installed, CTranslate2.

Rates are target tokens a second, without padding.
"""

import argparse
import json
import math
import os
import signal
import sys
import tempfile
import time
from contextlib import closing
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from turns import Job, Turns

TRAINING_GIBIBYTES = {"train-25k": (10, 24, 13), "train-4k": (4, 6, 4), "train-128": (2, 3, 2)}
"""For diji, the eager peer and a compiled one."""
SPEED_ROWS, QUALITY_ROWS = ["bulk", "single", *TRAINING_GIBIBYTES, "llama"], ["multi30k", "shakespeare"]


def speed_jobs():
    compiled, bulk = {"compiled": True}, "peer_decoding.bulk"
    yield Job("bulk", "diji", "default", "diji_side.bulk", 14)
    yield Job("bulk", "peer", "eager", bulk, 18, {"budgets": (32768, 16384, 65536)})
    yield Job("bulk", "peer", "compiled", bulk, 10, compiled | {"budgets": (16384, 32768)})
    yield Job("bulk", "peer", "compiled static", bulk, 7, compiled | {"budgets": (16384,), "static": True})
    if find_spec("ctranslate2"):
        yield Job("bulk", "peer", "ctranslate2", "ctranslate2_side.bulk", 8, slow=True)
        yield Job("single", "peer", "ctranslate2", "ctranslate2_side.single", 2, slow=True)
    for row, gibibytes in (("single", 2), ("llama", 6)):
        yield Job(row, "diji", "default", f"diji_side.{row}", 1.5 * gibibytes)
        yield Job(row, "peer", "eager", f"peer_decoding.{row}", gibibytes)
        yield Job(row, "peer", "compiled static", f"peer_decoding.{row}", gibibytes, compiled)
    for row, (own, eager, lean) in TRAINING_GIBIBYTES.items():
        for optimizer in ("adamw", "muon"):
            yield Job(row, "diji", optimizer, "diji_side.train", own, {"row": row, "optimizer": optimizer})
        for variant, gibibytes in (("eager", eager), ("compiled", lean), ("reduce-overhead", lean)):
            keywords = {"row": row, "variant": variant}
            yield Job(row, "peer", variant, "peer_training.train", gibibytes, keywords, variant == "reduce-overhead")


def describe(result):
    names = " ".join(result[key] for key in ("row", "side", "variant", "setting") if key in result)
    hidden = {"row", "side", "variant", "setting", "traceback"}
    figures = (
        f"{key} {value:{',.0f' if value >= 1000 else '.4g'}}" if isinstance(value, float) else f"{key} {value}"
        for key, value in result.items()
        if key not in hidden
    )
    return f"{names}: {', '.join(figures)}"


def summarise(results):
    """Each of diji's rates against the peer's best."""
    rated = [result for result in results if "rate" in result]
    for row in SPEED_ROWS:
        own, peers = ([one for one in rated if (one["row"], one["side"]) == (row, side)] for side in ("diji", "peer"))
        best = max(peers, key=lambda result: result["rate"], default=None)
        for result in own:
            line = f"{row}, {result['variant']}: {result['rate']:,.0f}"
            if best:
                name = ", ".join(best[key] for key in ("variant", "setting") if key in best)
                line += f", {result['rate'] / best['rate']:.2f}× the peer's {best['rate']:,.0f} ({name})"
            print(line)


def measure(options):
    started = time.monotonic()
    versions = {name: version(name) for name in ("torch", "transformers")}
    report = {"versions": versions, "results": []}

    def record(results):
        for job, result in results:
            result = {"row": job.row, "side": job.side, "variant": job.variant} | result
            report["results"].append(result)
            options.json.write_text(json.dumps(report, indent=1))
            print(f"{time.monotonic() - started:4.0f} s  {describe(result)}", flush=True)

    jobs = [job for job in speed_jobs() if job.row in options.only and job.side in options.sides]
    with closing(Turns([job for job in jobs if job.variant not in options.skip], options)) as turns:
        import torch
        import workloads

        report["device"] = "cpu" if workloads.tiny(options) else torch.cuda.get_device_name()
        if jobs:
            workloads.write_t5(options)
        record(turns.results(started + options.deadline))
    for row in QUALITY_ROWS:
        if row in options.only and "diji" in options.sides:
            job = Job(row, "diji", "default", f"quality.{row}", math.inf, turn_seconds=60 * options.minutes + 120)
            with closing(Turns([job], options)) as turns:
                record(turns.results(time.monotonic() + 60))
    print(f"\nOn {report['device']}:")
    summarise(report["results"])


def parse_options():
    parser, rows = argparse.ArgumentParser(description=__doc__), SPEED_ROWS + QUALITY_ROWS
    listed, settings = (
        {"type": lambda text: text.split(",")},
        {"action": "append", "default": [], "metavar": "KEY=VALUE"},
    )
    parser.add_argument("--data", type=Path, required=True, help="holds wmt/, ntrex/, multi30k/ and shakespeare/")
    parser.add_argument("--t5", default="google-t5/t5-small", help="a name or folder, for its config and tokenizer")
    parser.add_argument("--json", type=Path, required=True, help="for the results; the jobs' output goes to a .log")
    parser.add_argument("--only", **listed, default=rows, help=f"some of {','.join(rows)}")
    parser.add_argument("--sides", **listed, default=["diji", "peer"])
    parser.add_argument("--skip", **listed, default=[], help="variants to leave out, such as eager,reduce-overhead")
    parser.add_argument("--deadline", type=float, default=240, help="seconds after which no speed job is waited for")
    parser.add_argument("--memory", type=float, default=74, help="the GPU's GiB that the jobs may share")
    parser.add_argument("--minutes", type=float, default=1, help="for each run of diji train")
    parser.add_argument("--set", **settings, help="for the Shakespeare run")
    parser.add_argument("--multi30k-set", **settings)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the code at tiny sizes")
    options = parser.parse_args()
    if unknown := {*options.only} - {*rows} | {*options.sides} - {"diji", "peer"}:
        parser.error(f"there is no row or side {min(unknown)!r}")
    options.log = options.json.with_suffix(".log")
    return options


if __name__ == "__main__":
    chosen = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the jobs are ended too
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as folder:
        chosen.work = Path(folder)
        measure(chosen)
