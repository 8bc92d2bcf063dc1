"""Times each feature through each interface, for the last table of docs/benchmarks.md. Run it on an idle Linux."""

import argparse
import json
import statistics
import tempfile
import time
import urllib.request
from functools import partial
from pathlib import Path

import wide_jobs as jobs
import wide_sides as on
from run import ROUNDS, T5
from serving import server
from sides import Process, command

HEAD = """| Work | One item, ms: Python, HTTP, command (peer) | All, s: Python, HTTP, command | Peer or ceiling, s \
| Ratio | Time against a tenth | MB: a tenth, all |\n|---|---|---|---|---|---|---|"""


def by_command(job, items):
    """Seconds and megabytes."""
    if (arguments := job.command(items)) is None:
        return None, None
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"input.{job.suffix}")).write_text(job.write(items))
        return command("-m", "diji", *(str(word).replace(jobs.INPUT, str(file)) for word in arguments))


def by_http(job, port, items):
    (route, body), start = job.request(items), time.perf_counter()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{route}", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        reply.read()
    return time.perf_counter() - start


def warm(run, items):
    return statistics.median([run(items) for _ in range(6)][1:])


def shown(values, factor=1):
    """Two or three digits of each."""
    scaled = (value and value * factor for value in values)
    return ", ".join("-" if value is None else f"{value:,.{(value < 10) + (value < 1)}f}" for value in scaled)


def measure(job):
    one, large, tenth = job.items[: job.fewest], job.items[1:] and job.items, job.items[: len(job.items) // 10]
    small, whole, cells = [None] * 3, [None] * 3, [""] * 5
    with Process() as ours, Process() as theirs:
        python, peer_one = partial(ours, on.timed, job.python, job.model), ""
        small[0] = warm(python, one)
        if job.peer:
            peer = partial(theirs, on.timed, job.peer.side, job.peer.model or job.model)
            tried = [partial(peer, **setting) for setting in job.peer.settings]
            peer_one = f" ({shown([min(warm(run, one) for run in tried)], 1000)})"
        if large:
            sample = job.items[: len(job.items) // 3]
            best = min(tried, key=lambda run: [run(one), run(sample)][1]) if tried[1:] else tried[0]
            best(one)
            turns = [(python(tenth), python(large), best(large)) for _ in range(ROUNDS)]
            part, whole[0], peer_whole = map(statistics.median, zip(*turns, strict=True))
            cells[1:4] = (
                f"{job.peer.name}, {shown([peer_whole])}",
                f"{peer_whole / whole[0]:.2f}×",
                f"{whole[0] / part:.1f}×",
            )
    if job.request:
        with server(job.model, *job.serving) as port:
            small[1] = warm(partial(by_http, job, port), one)
            whole[1] = by_http(job, port, large) if large else None
    small[2] = by_command(job, one)[0]
    if large:
        (_, less), (whole[2], more) = by_command(job, tenth), by_command(job, large)
        cells[0], cells[4] = shown(whole), shown([less, more])
    print("|", " | ".join([job.name, shown(small, 1000) + peer_one, *cells]), "|", flush=True)


def training(data):
    """Trains the models that other parts use."""
    seconds = {}
    for name in ("t5", *jobs.ANCESTORS):
        records = Path(jobs.trained(data, name, afresh=True), "metrics.jsonl").read_text().splitlines()
        steps = [record for record in map(json.loads, records) if "loss" in record]
        seconds[name] = steps[-1]["seconds"] - steps[0]["seconds"], steps[-1]["tokens"] - steps[0]["tokens"]
        rates = {key: tokens / taken for key, (taken, tokens) in seconds.items()}
        print(f"| training {name} | {rates[name]:,.0f} tokens/s | {rates[name] / rates['t5']:.2f}× |", flush=True)


def start_up(_):
    """A new process that translates one sentence."""
    peer = jobs.ctranslate2(on.ctranslate2_translates, T5, (1,))
    settings = f"folder={str(peer.side.keywords['folder'])!r}, inter=1, intra=1, batch=1, prefix=sides.PREFIX"
    programs = {
        "diji": f"import diji; diji.load({T5!r}).translate('It rained.', 'en', 'de')",
        # Its package imports PyTorch and transformers for its converters if they are installed, so they are hidden.
        peer.name: "import sys; sys.modules.update(torch=None, transformers=None); import sides, wide_sides; "
        f"wide_sides.ctranslate2_translates({T5!r}, ['It rained.'], {settings})",
    }
    for name, program in programs.items():
        program = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); {program}"
        runs = [command("-c", program, HF_HUB_OFFLINE="1") for _ in range(5)]
        print("| start-up, {} | {:.2f} s, {:.0f} MB |".format(name, *map(statistics.median, zip(*runs, strict=True))))


if __name__ == "__main__":
    others = {"training": training, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds ntrex/, multi30k/ and tatoeba/")
    parser.add_argument("--only", nargs="+", choices=[*others, *jobs.PARTS], default=[*others, *jobs.PARTS])
    options = parser.parse_args()
    jobs.FOLDER.mkdir(parents=True, exist_ok=True)
    for chosen in options.only:
        if chosen in others:
            others[chosen](options.data)
            continue
        print(HEAD)
        for one_job in jobs.PARTS[chosen](options.data):
            measure(one_job)
