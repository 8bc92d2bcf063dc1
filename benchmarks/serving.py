"""Measures the figures in docs/serving.md. Run it on an idle machine: `make serving-benchmark DATA=folder`."""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import diji
from diji.text.lines import read_lines

MODEL = "google-t5/t5-small"
FILES = {"test": "wmt/newstest2014.en", "tuning": "ntrex/newstest2019.en"}
ROUNDS = 3
"""The sides take turns on thirds of the input, so that a slow minute on the machine hits both."""


@contextmanager
def server(model=MODEL, *options):
    line = [sys.executable, "-m", "diji", "serve", model, "--port", "0", *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"serving on .*:(\d+)", said) for said in process.stderr)
            yield int(next(filter(None, found))[1])
        finally:
            process.terminate()


async def client(port, numbered, replies):
    """Sends each text after the reply to the last. It writes HTTP itself, because it shares the server's cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number, text in numbered:
        body, start = json.dumps({"q": text, "source": "en", "target": "de"}).encode(), time.perf_counter()
        headers = b"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: %d" % len(body)
        writer.write(b"POST /translate HTTP/1.1\r\n%s\r\n\r\n%s" % (headers, body))
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        replies[number] = (
            json.loads(await reader.readexactly(int(length)))["translatedText"],
            time.perf_counter() - start,
        )
    writer.close()


async def clients(port, texts, count):
    """The translations, and the seconds that each took."""
    numbered, replies = enumerate(texts), [None] * len(texts)
    await asyncio.gather(*(client(port, numbered, replies) for _ in range(count)))
    return zip(*replies, strict=True)


def waits(seconds):
    return f"median {statistics.median(seconds) * 1000:,.0f} ms, slowest {max(seconds) * 1000:,.0f} ms"


def throughput(port, texts, count):
    model, bulk, served, same, seconds = diji.load(MODEL), 0.0, 0.0, 0, []
    model.translate(texts[-64:], "en", "de")
    for index in range(ROUNDS):
        part = texts[len(texts) * index // ROUNDS : len(texts) * (index + 1) // ROUNDS]
        start = time.perf_counter()
        outputs = model.translate(part, "en", "de")
        middle = time.perf_counter()
        translations, taken = asyncio.run(clients(port, part, count))
        bulk, served = bulk + middle - start, served + time.perf_counter() - middle
        same += sum(output.text == text for output, text in zip(outputs, translations, strict=True))
        seconds += taken
    rates = f"{len(texts) / served:.0f} against {len(texts) / bulk:.0f} lines/s"
    print(f"| {count} clients, against bulk | **{bulk / served:.0%}**: {rates}; {waits(seconds)} |")
    print(f"| the same text as in bulk | {same:,} of {len(texts):,} |")


async def latency(port, texts):
    sample = texts[:: len(texts) // 10][:10]
    print(f"| one client alone | {waits(list(await clients(port, sample, 1))[1])} |")
    large = asyncio.ensure_future(clients(port, ["\n".join(texts)], 1))
    await asyncio.sleep(0.1)
    _, seconds = await clients(port, sample, 1)
    caveat = "; the large one ended first" * large.done()
    print(f"| one client, beside one request of {len(texts):,} lines | {waits(seconds)}{caveat} |")
    large.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds wmt/ and ntrex/: see docs/benchmarks.md")
    parser.add_argument("--set", choices=FILES, default="test")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--share", type=float, default=1.0, help="of the set, for a quick look")
    options = parser.parse_args()
    lines = list(read_lines(options.data / FILES[options.set]))
    lines = lines[: max(64, round(len(lines) * options.share))]
    print("| Measure | Result |\n|---|---|")
    with server() as listening:
        asyncio.run(clients(listening, lines[-64:], options.clients))
        throughput(listening, lines, options.clients)
        asyncio.run(latency(listening, lines))
