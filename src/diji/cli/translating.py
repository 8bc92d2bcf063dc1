"""`translate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

import diji
from diji.cli import options
from diji.cli.inputs import STANDARD_INPUT, check_different, check_exist, check_one_input, unless_dash
from diji.errors import DijiError

if TYPE_CHECKING:
    from diji.tasks.translate import Translator

app = Typer()


@app.command(epilog='Example: diji translate google-t5/t5-small "Thank you." --from en --to de')
def translate(
    model: options.Model,
    text: options.Text = None,
    input_file: options.Input = None,
    output_file: Annotated[Path | None, Option("--output", "-o", help="Write this file.")] = None,
    source: options.Source = None,
    target: options.Target = None,
    format: options.Format = None,
    glossary: options.Glossary = None,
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
    """Translate text, one output line for each input line; or an HTML, Markdown, SRT or PO document."""
    from diji.cli.job import Job
    from diji.cli.report import check_n_best
    from diji.text.formats import format_of

    check_one_input(text, input_file)
    check_n_best(n_best, as_json)
    input_file, output_file = unless_dash(input_file), unless_dash(output_file)
    check_different(input_file or (STANDARD_INPUT if text is None else None), output_file)
    check_different(glossary, output_file, "glossary")
    check_exist(glossary)

    def load() -> Translator:
        return diji.load(model, device=device, precision=precision, threads=threads).translator(
            source,
            target,
            split=not no_split,
            plain=plain,
            prefix=prefix,
            glossary=glossary,
            beam=beam,
            n_best=n_best,
            length_penalty=length_penalty,
            min_new_tokens=min_new_tokens,
            max_new_tokens=max_new_tokens,
            no_repeat_ngram_size=no_repeat_ngram_size,
        )

    job, chosen = Job(text, input_file, output_file, encoding, as_json, load), format or format_of(input_file)
    if chosen == "text":
        job.translate_lines()
    elif plain:
        raise DijiError(f"--plain would not keep the markup of {chosen}: leave it out, or add --format text")
    else:
        job.translate_document(chosen)
