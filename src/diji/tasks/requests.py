"""From a caller's text and options to requests for the scheduler, and from its hypotheses back to text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.prompts import Framing
from diji.errors import DijiError
from diji.search.settings import Guidance, Hypothesis, Request, SearchSettings, make_settings
from diji.text.lines import MAX_LINE
from diji.text.markup import Piece

FLAGS = {
    "truncated": "the output reached the length limit, so its end is missing",
    "unknown": "the input or the output has characters that the model's vocabulary lacks, and they are missing",
    "split": "a sentence was too long or too hard for the model, and was translated in parts",
    "empty": "the model wrote nothing for a sentence, so it was copied",
    "loop": "the output repeats itself, or is far longer than the input",
    "omission": "a part of the input seems to be missing from the output",
    "untranslated": "a part of the output is still in the input's language",
    "number": "a number in the input is changed or missing in the output",
    "copied": "words that the model cannot read were copied, not translated",
    "placed": "the model left out a placeholder or a term, which was put in afterwards: check its place",
    "order": "placeholders that are filled in order, such as %s, changed places and were swapped back: check the sense",
}


@dataclass(frozen=True)
class Output:
    text: str
    score: float = 0.0
    """The log-probability divided by the length to the power `length_penalty`: higher is better."""
    flags: tuple[str, ...] = ()
    """What may be wrong with it, from FLAGS."""
    tokens: list[int] = field(default_factory=list)
    """The new token ids, the end token among them."""
    alternatives: tuple[Output, ...] = ()
    """The next best, if `n_best` asked for them."""
    pieces: tuple[Piece, ...] = field(default=(), repr=False, compare=False)
    """Of a translation: its text, with the marks that the input had as objects of their own."""


def settings_for(checkpoint: Checkpoint, *layers: Mapping[str, Any]) -> SearchSettings:
    """Later layers win, and None leaves a value as it was."""
    merged: dict[str, Any] = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        # Beams and sampling exclude each other, so asking for one turns off the other's default.
        if given.get("temperature") and "beam" not in given:
            given["beam"] = 1
        elif given.get("beam", 1) != 1 and "temperature" not in given:
            given["temperature"] = 0
        merged |= given
    settings, size = make_settings(**merged), checkpoint.config.vocab_size
    if (largest := max([checkpoint.start_token, *settings.tokens_named()])) >= size:
        raise DijiError(f"the search settings name token {largest}, but the model has {size}: correct the id")
    return settings


def many[Item](texts: Iterable[Item]) -> Iterable[Item]:
    if isinstance(texts, str):
        raise DijiError("expected several texts, not one string: put it in a list")
    return texts


def by_rank[Item](parts: Sequence[Sequence[Item]]) -> Iterator[list[Item]]:
    """Each part's best, then each one's second best, and so on. A part that has run out repeats its last."""
    for rank in range(max(map(len, parts), default=1)):
        yield [part[min(rank, len(part) - 1)] for part in parts]


def check_text(text: object) -> str:
    if not isinstance(text, str):
        raise DijiError(f"expected text, not {type(text).__name__}: give a string or a list of strings")
    if len(text) > MAX_LINE:
        raise DijiError(f"a text of {len(text):,} characters is over the limit of {MAX_LINE:,}: break it up")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DijiError(f"the text has bytes that are not UTF-8 at character {error.start}: convert it") from None
    return text


def encode(checkpoint: Checkpoint, framings: Sequence[Framing], texts: Sequence[str]) -> list[list[int]]:
    encoded = checkpoint.tokenizer.encode(
        [framing.prefix + text for framing, text in zip(framings, texts, strict=True)]
    )
    return [[*framing.before, *ids, *framing.after] for framing, ids in zip(framings, encoded, strict=True)]


def check_ids(checkpoint: Checkpoint, tokens: Sequence[int]) -> None:
    check_id(max(tokens), checkpoint.config.source_vocab_size or checkpoint.config.vocab_size)


def check_id(token: int, size: int) -> None:
    if token >= size:
        raise DijiError(f"the tokenizer gives token {token}, but the model has {size}: they do not belong together")


def make_request(
    checkpoint: Checkpoint,
    source: list[int],
    settings: SearchSettings,
    least_limit: int = 0,
    guidance: Guidance | None = None,
) -> Request:
    config = checkpoint.config
    if len(source) > config.max_length:
        raise DijiError(
            f"an input of {len(source)} tokens is over the model's limit of {config.max_length}: shorten it"
        )
    check_ids(checkpoint, source)
    required = sum(len(phrase.spellings[0]) for phrase in guidance.phrases) if guidance else 0
    limit = settings.max_new_tokens or max(least_limit, 3 * len(source) + required + 16, settings.min_new_tokens + 16)
    return Request(source, [checkpoint.start_token], settings, min(limit, config.max_length - 1), guidance=guidance)


def flags_of(checkpoint: Checkpoint, request: Request, hypothesis: Hypothesis) -> set[str]:
    unknown = checkpoint.tokenizer.unknown
    found = {
        "truncated": hypothesis.truncated,
        "unknown": unknown in (*(request.source or request.prompt), *hypothesis.tokens),
    }
    return {flag for flag, raised in found.items() if raised}
