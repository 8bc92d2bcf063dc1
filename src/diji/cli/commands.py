"""The commands that run models. Each imports what it needs when it runs, so that `--help` is quick."""

import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import diji
from diji.cli import options
from diji.errors import DijiError

app = Typer()


@app.command(epilog='Example: diji translate google-t5/t5-small "Thank you." --from en --to de')
def translate(
    model: options.Model,
    text: Annotated[str | None, Argument(help="With neither this nor -i, standard input is read.")] = None,
    input_file: options.Input = None,
    output_file: Annotated[Path | None, Option("--output", "-o", help="Write this file.")] = None,
    source: options.Source = None,
    target: options.Target = None,
    prefix: options.Prefix = None,
    no_split: Annotated[bool, Option("--no-split", help="Take each line as one sentence, as for a test set.")] = False,
    plain: options.Plain = False,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8",
    beam: options.Beam = None,
    n_best: options.NBest = None,
    length_penalty: options.LengthPenalty = None,
    min_new_tokens: options.MinNewTokens = None,
    max_new_tokens: options.MaxNewTokens = None,
    no_repeat_ngram_size: options.NoRepeat = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Translate text, one output line for each input line."""
    from diji.cli.report import formatted, with_notices, with_progress
    from diji.text.lines import read_available, read_lines, write_lines

    _check_choices(text, input_file, n_best, as_json)
    input_file, output_file = _unless_dash(input_file), _unless_dash(output_file)
    if (
        input_file
        and output_file
        and input_file.is_file()
        and output_file.exists()
        and output_file.samefile(input_file)
    ):
        raise DijiError(f"the output would replace the input, {input_file}: choose another file for -o")
    batches: Iterable[Iterable[str]]
    total = None
    if text is not None:
        batches = [[line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]]
    elif input_file and (input_file.is_file() or not input_file.exists()):
        total = sum(map(len, read_available(input_file, encoding)))  # which also finds bad bytes before any work
        batches = [read_lines(input_file, encoding)]
    else:  # answer what has arrived before waiting for more, so that another program can converse over a pipe
        batches = read_available(input_file, encoding)

    with write_lines(output_file) as file:
        loaded = diji.load(model, device=device, precision=precision, threads=threads)
        translator = loaded.translator(
            source,
            target,
            split=not no_split,
            plain=plain,
            prefix=prefix,
            beam=beam,
            n_best=n_best,
            length_penalty=length_penalty,
            min_new_tokens=min_new_tokens,
            max_new_tokens=max_new_tokens,
            no_repeat_ngram_size=no_repeat_ngram_size,
        )
        with closing(output for batch in batches for output in translator.stream(batch)) as outputs:
            shown = outputs if text is not None or file.isatty() else with_progress(outputs, total)
            for output in with_notices(shown):
                print(formatted(output, as_json), file=file, flush=not input_file or not output_file)


@app.command(epilog='Example: diji generate google/flan-t5-base "What is the capital of France?"')
def generate(
    model: options.Model,
    prompt: Annotated[str | None, Argument(help="With neither this nor -i, standard input is read.")] = None,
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
    seed: options.Seed = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Give a model its input whole, for a summary or the answer to an instruction."""
    from diji.cli.report import formatted, with_notices
    from diji.text.lines import read_text

    _check_choices(prompt, input_file, n_best, as_json)
    prompt = read_text(_unless_dash(input_file), encoding) if prompt is None else prompt
    output = diji.load(model, device=device, precision=precision, threads=threads).generate(
        prompt,
        beam=beam,
        n_best=n_best,
        length_penalty=length_penalty,
        min_new_tokens=min_new_tokens,
        max_new_tokens=max_new_tokens,
        no_repeat_ngram_size=no_repeat_ngram_size,
        temperature=temperature,
        seed=seed,
    )
    for shown in with_notices([output]):
        print(formatted(shown, as_json), flush=True)


@app.command(epilog="Example: diji evaluate google-t5/t5-small test.en test.de --from en --to de")
def evaluate(
    model: options.Model,
    data: options.Data,
    source: options.Source = None,
    target: options.Target = None,
    columns: options.Columns = None,
    prefix: options.Prefix = None,
    plain: options.Plain = False,
    as_json: options.Json = False,
    encoding: options.Encodings = "utf-8",
    beam: options.Beam = None,
    length_penalty: options.LengthPenalty = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = "auto",
) -> None:
    """Translate a test set, and score it with sacreBLEU and chrF."""
    from diji.cli.report import with_notices, with_progress
    from diji.text.columns import Wanted
    from diji.text.corpus import read_pairs

    pairs = list(read_pairs(data, Wanted(source, target, columns), encoding))
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    scores = diji.load(model, device=device, precision=precision, threads=threads).evaluate(
        sources,
        references,
        source,
        target,
        watch=lambda outputs: with_notices(with_progress(outputs, len(sources))),
        plain=plain,
        prefix=prefix,
        beam=beam,
        length_penalty=length_penalty,
    )
    table = f"BLEU {scores.bleu:.2f}  {scores.signature}\nchrF {scores.chrf:.2f}  {scores.chrf_signature}"
    print(json.dumps(asdict(scores)) if as_json else table, flush=True)


def _unless_dash(path: Path | None) -> Path | None:
    return None if path == Path("-") else path


def _check_choices(text: str | None, input_file: Path | None, n_best: int | None, as_json: bool) -> None:
    if text is not None and input_file:
        raise DijiError("there are two inputs: give either the text or -i")
    if (n_best or 1) > 1 and not as_json:
        raise DijiError("--n-best gives several outputs for each input: add --json to hold them")
