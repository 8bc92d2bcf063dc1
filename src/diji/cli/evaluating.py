"""`evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Typer

import diji
from diji.cli import options
from diji.cli.inputs import check_exist

if TYPE_CHECKING:
    from diji.text.columns import Wanted

app = Typer()


@app.command(epilog="Example: diji evaluate google-t5/t5-small test.en test.de --from en --to de")
def evaluate(
    model: options.Model,
    data: options.Data,
    source: options.Source = None,
    target: options.Target = None,
    columns: options.Columns = None,
    glossary: options.Glossary = None,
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
    """Score a translator by sacreBLEU and chrF, a language model by perplexity, or a classifier by accuracy."""
    from diji.cli.report import as_json_line
    from diji.text.columns import Wanted
    from diji.text.corpus import read_pairs
    from diji.text.documents import read_documents

    check_exist(*data, glossary)
    loaded = diji.load(model, device=device, precision=precision, threads=threads)
    scores: Any
    if loaded.config.task == "translate":
        search = {
            "plain": plain,
            "prefix": prefix,
            "glossary": glossary,
            "beam": beam,
            "length_penalty": length_penalty,
        }
        scores = _translation_scores(loaded, data, Wanted(source, target, columns), encoding, search)
        table = f"BLEU {scores.bleu:.2f}  {scores.signature}\nchrF {scores.chrf:.2f}  {scores.chrf_signature}"
    elif loaded.config.task == "classify":
        pairs = list(read_pairs(data, Wanted(columns=columns, labelled=True), encoding))
        scores = loaded.accuracy([pair.source for pair in pairs], [pair.target for pair in pairs])
        table = f"accuracy {scores.accuracy:.2%} of {scores.texts:,} texts"
    else:
        scores = loaded.likelihood(read_documents(data, encoding))
        table = f"loss {scores.loss:.4f}  perplexity {scores.perplexity:.2f}  over {scores.tokens:,} tokens"
    print(as_json_line(asdict(scores)) if as_json else table, flush=True)


def _translation_scores(
    model: diji.Model, data: list[Path], wanted: Wanted, encoding: str, search: dict[str, Any]
) -> Any:
    from diji.cli.report import with_notices, with_progress
    from diji.text.corpus import read_pairs

    pairs = list(read_pairs(data, wanted, encoding))
    return model.evaluate(
        [pair.source for pair in pairs],
        [pair.target for pair in pairs],
        wanted.source,
        wanted.target,
        watch=lambda outputs: with_notices(with_progress(outputs, len(pairs))),
        **search,
    )
