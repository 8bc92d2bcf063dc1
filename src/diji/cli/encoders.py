"""The commands for encoders."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import diji
from diji.cli import options
from diji.cli.inputs import check_different, check_one_input, lines_of, unless_dash

app = Typer()


@app.command(epilog="Example: diji embed sentence-transformers/all-MiniLM-L6-v2 -i texts.txt -o vectors.npy")
def embed(
    model: options.Model,
    output_file: Annotated[
        Path, Option("--output", "-o", help="A NumPy file, with a row for each line.", show_default=False)
    ],
    input_file: options.Input = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Turn each line into a vector."""
    import numpy as np

    from diji.cli.report import with_progress
    from diji.storage import replacing_output

    check_different(input_file := unless_dash(input_file), output_file)
    batches, total = lines_of(None, input_file, encoding)
    with replacing_output(output_file) as draft, draft.open("wb") as file:
        loaded = diji.load(model, device=device, precision=precision, threads=threads)
        np.save(file, loaded.embed(with_progress(chain.from_iterable(batches), total, "Embedding")))


@app.command(epilog='Example: diji classify distilbert/distilbert-base-uncased-finetuned-sst-2-english "A fine film."')
def classify(
    model: options.Model,
    text: options.Text = None,
    input_file: options.Input = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Give each line's likeliest label and its probability; with --json, every label's."""
    from diji.cli.report import as_json_line

    check_one_input(text, input_file)
    batches, _ = lines_of(text, unless_dash(input_file), encoding)
    loaded = diji.load(model, device=device, precision=precision, threads=threads)
    done = 0
    for batch in batches:
        for result in loaded.classifications(batch, first=done + 1):
            done += 1
            likeliest = f"{result.label}\t{result.probabilities[result.label]:.4f}"
            print(as_json_line(asdict(result)) if as_json else likeliest, flush=not input_file)


@app.command(epilog='Example: diji fill google-bert/bert-base-uncased "Paris is the [MASK] of France."')
def fill(
    model: options.Model,
    text: Annotated[str, Argument(help="With [MASK] or <mask> where a token is missing.", show_default=False)],
    count: Annotated[int, Option(help="Candidates for each mask.")] = 5,
    as_json: options.Json = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Give the likeliest tokens for each mask, with their probabilities."""
    from diji.cli.report import as_json_line

    masks = diji.load(model, device=device, precision=precision, threads=threads).fill(text, count)
    if as_json:
        shown = "\n".join(as_json_line({"candidates": list(map(asdict, candidates))}) for candidates in masks)
    else:
        shown = "\n\n".join("\n".join(f"{one.text}\t{one.probability:.4f}" for one in mask) for mask in masks)
    print(shown, flush=True)
