"""The commands for models that write freely."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated

from typer import Option, Typer

import diji
from diji.cli import options
from diji.cli.inputs import check_one_input, unless_dash

app = Typer()


@app.command(epilog='Example: diji generate openai-community/gpt2 "Once upon a time" --temperature 0.8')
def generate(
    model: options.Model,
    prompt: options.Text = None,
    input_file: options.Input = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    beam: options.Beam = None,
    n_best: options.NBest = None,
    length_penalty: options.LengthPenalty = None,
    min_new_tokens: options.MinNewTokens = None,
    max_new_tokens: options.MaxNewTokens = None,
    no_repeat_ngram_size: options.NoRepeat = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repetition_penalty: options.RepetitionPenalty = None,
    stop: options.Stop = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Continue a prompt or, with a model such as Flan-T5 or BART, answer or summarise it."""
    from diji.cli.report import check_n_best, formatted, with_notices
    from diji.text.lines import read_text

    check_one_input(prompt, input_file)
    check_n_best(n_best, as_json)
    prompt = read_text(unless_dash(input_file), encoding) if prompt is None else prompt
    generation = diji.load(model, device=device, precision=precision, threads=threads).stream(
        prompt,
        beam=beam,
        n_best=n_best,
        length_penalty=length_penalty,
        min_new_tokens=min_new_tokens,
        max_new_tokens=max_new_tokens,
        no_repeat_ngram_size=no_repeat_ngram_size,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        stop=stop,
        seed=seed,
    )
    _write([formatted(generation.output, as_json)] if as_json else generation)
    list(with_notices([generation.output]))


@app.command(epilog="Example: diji chat HuggingFaceTB/SmolLM2-135M-Instruct")
def chat(
    model: options.Model,
    system: Annotated[str | None, Option(help="Instructions that start the conversation.")] = None,
    max_new_tokens: options.MaxNewTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repetition_penalty: options.RepetitionPenalty = None,
    stop: options.Stop = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Talk to a model: each line is a message. On a terminal, Ctrl-C drops a reply, and Ctrl-D ends the chat."""
    from diji.cli.report import with_notices

    conversation = diji.load(model, device=device, precision=precision, threads=threads).chat(
        system,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        stop=stop,
        seed=seed,
    )
    for message in filter(str.strip, _messages()):
        try:
            _write(conversation.stream(message))
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print(flush=True)
        else:
            list(with_notices(filter(None, [conversation.last])))


def _messages() -> Iterator[str]:
    from diji.text.lines import read_lines

    if not sys.stdin.isatty():
        yield from read_lines(None)
        return
    with suppress(ImportError):
        import readline  # noqa: F401 - importing it gives `input` line editing
    with suppress(EOFError):
        while True:
            yield input("> ")


def _write(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)
