"""The commands that look inside a model."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import diji
from diji.cli import options

log = logging.getLogger(__name__)
app = Typer()


@app.command(epilog="Example: diji explain base --batch 2 --length 10 --set heads=16")
def explain(
    model: Annotated[str, Argument(help="A preset, a name on the Hugging Face hub, or a folder.", show_default=False)],
    batch: Annotated[int, Option(help="Sequences in the batch.")] = 2,
    length: Annotated[int, Option(help="Tokens in each source and each target.")] = 10,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the model, one each time.")
    ] = None,
) -> None:
    """Print a forward pass step by step, with shapes, parameters, FLOPs and memory. It needs no weights."""
    from diji.training.settings import parse_assignments

    print(diji.explain(model, batch, length, parse_assignments(assignments or ())), flush=True)


@app.command(epilog='Example: diji inspect google-t5/t5-small "It rained." --from en --to de -o page.html')
def inspect(
    model: options.Model,
    text: Annotated[str, Argument(help="What the model reads.", show_default=False)],
    output_file: Annotated[Path, Option("--output", "-o", help="The HTML page.", show_default=False)],
    source: options.Source = None,
    target: options.Target = None,
    prefix: options.Prefix = None,
    beam: options.Beam = None,
    length_penalty: options.LengthPenalty = None,
    max_new_tokens: options.MaxNewTokens = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "float32",
) -> None:
    """Write a page that shows a model at work: attention, positions, activations, next tokens and the beam."""
    from diji.storage import replacing_output

    search = {"beam": beam, "length_penalty": length_penalty, "max_new_tokens": max_new_tokens}
    with replacing_output(output_file) as draft:
        loaded = diji.load(model, device=device, precision=precision, threads=threads)
        draft.write_text(diji.inspect(loaded, text, source, target, prefix=prefix, **search).html(), encoding="utf-8")
    log.info("wrote %s: open it in a browser", output_file)
