"""What an encoder does: embed texts, classify them, and fill their masks."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.base import Engine
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.search.decoder import Floats, log_softmax
from diji.tasks.bulk import grouped, on_lanes
from diji.tasks.likelihood import mask_token
from diji.tasks.requests import check_ids, check_text, many
from diji.text.listing import listing
from diji.text.tokenizers import JsonTokenizer

log = logging.getLogger(__name__)

CHARACTERS_A_TOKEN = 4
TEXTS_NAMED = 5
MASKS = ("[MASK]", "<mask>")
"""Either stands for any model's own."""


@dataclass(frozen=True)
class Classification:
    label: str
    probabilities: dict[str, float]
    """Of every label, the likeliest first."""
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    text: str
    probability: float
    token: int


def embed(checkpoint: Checkpoint, engine: Engine, texts: Iterable[str]) -> Iterator[Floats]:
    """`(texts, width)` for one group of texts after another."""
    prepared, longest = _to_embed(checkpoint, texts)

    def run(sequences: list[list[int]], _cut: list[bool]) -> Floats:
        return checkpoint.pooling(engine.encode(sequences))

    return _each_group(checkpoint, engine, prepared, longest, run)


def embed_whole(checkpoint: Checkpoint, engine: Engine, texts: Iterable[str], first: int) -> tuple[Floats, int]:
    """One group's vectors, and the tokens read. A text that is too long is refused, by its number from `first`."""
    prepared, longest = _to_embed(checkpoint, texts)
    sequences, cut = _sequences(checkpoint, prepared, longest)
    if any(cut):
        raise DijiError(f"text {first + cut.index(True)} is over the model's limit of {longest:,} tokens: split it")
    return checkpoint.pooling(engine.encode(sequences)), sum(map(len, sequences))


def text_groups(engine: Engine, texts: Iterable[str]) -> Iterator[list[str]]:
    """As many at a time as are worth one pass."""
    return grouped(texts, lambda text: len(text) + 12, CHARACTERS_A_TOKEN * engine.pass_tokens)


def classify(checkpoint: Checkpoint, engine: Engine, texts: Iterable[str], first: int) -> Iterator[Classification]:
    config = checkpoint.config

    def run(sequences: list[list[int]], cut: list[bool]) -> list[Classification]:
        logits = np.stack([rows[0] for rows in engine.score(sequences, None)])
        chances = probabilities(config, logits)
        ranked = (
            dict(sorted(zip(config.labels, row, strict=True), key=lambda item: -item[1])) for row in chances.tolist()
        )
        return [Classification(next(iter(one)), one, ("cut",) * flag) for one, flag in zip(ranked, cut, strict=True)]

    groups = _each_group(checkpoint, engine, map(check_text, many(texts)), config.max_length, run, first)
    return (result for group in groups for result in group)


def fill(checkpoint: Checkpoint, engine: Engine, text: str, count: int) -> list[list[Candidate]]:
    tokenizer, mask_id = checkpoint.tokenizer, mask_token(checkpoint)
    if count < 1:
        raise DijiError(f"{count} candidates are too few: ask for at least 1")
    if mask_id not in (tokens := with_masks(checkpoint, check_text(text))):
        raise DijiError(f"the text has no mask: put {checkpoint.special_tokens['mask_token']} where a word is missing")
    if len(tokens) > checkpoint.config.max_length:
        sizes = f"{len(tokens):,} tokens is over the model's limit of {checkpoint.config.max_length:,}"
        raise DijiError(f"a text of {sizes}: shorten it")
    check_ids(checkpoint, tokens)
    [logits] = engine.score([tokens], None)
    return [
        [
            Candidate(tokenizer.decode([token]).strip(), float(np.exp(row[token])), token)
            for token in _likeliest(row, count)
        ]
        for row in log_softmax(logits[np.equal(tokens, mask_id)])
    ]


def with_masks(checkpoint: Checkpoint, text: str) -> list[int]:
    """The text's tokens, with the model's mask for each spelling of one."""
    tokenizer, framing, parts = checkpoint.tokenizer, checkpoint.prompts.plain, [text]
    mask_token(checkpoint)  # which refuses a model that has none
    if not isinstance(tokenizer, JsonTokenizer):
        raise DijiError(f"{checkpoint.files.name} has no tokenizer.json, which filling needs: use another model")
    mask, marking = checkpoint.special_tokens["mask_token"], tokenizer.marking
    for spelling in {mask, *MASKS}:
        parts = [piece for part in parts for piece in part.split(spelling)]
    return [*framing.before, *marking.encode(marking.swapped(mask).join(parts)), *framing.after]


def probabilities(config: ModelConfig, logits: Floats) -> Floats:
    return np.exp(log_softmax(logits) if config.exclusive_labels else -np.logaddexp(0, -logits))


def _likeliest(row: Floats, count: int) -> list[int]:
    chosen = np.argpartition(-row, min(count, len(row)) - 1)[:count]
    return sorted(chosen.tolist(), key=lambda token: -row[token])


def _to_embed(checkpoint: Checkpoint, texts: Iterable[str]) -> tuple[Iterable[str], int]:
    """The texts as the model wants them, and the most tokens that it reads."""
    pooling, positions = checkpoint.pooling, checkpoint.config.max_length
    prepared = (pooling.prefix + check_text(text).strip() for text in many(texts))
    return map(str.lower, prepared) if pooling.lower_case else prepared, min(pooling.max_length or positions, positions)


def _sequences(checkpoint: Checkpoint, texts: Iterable[str], longest: int) -> tuple[list[list[int]], list[bool]]:
    """Each text's tokens, up to `longest`, and whether it had more."""
    framing = checkpoint.prompts.plain
    room = longest - len(framing.before + framing.after)
    # One at a time, or the tokenizer's own threads would crowd the lanes.
    encoded = [checkpoint.tokenizer.encode([text])[0] for text in texts]
    sequences = [[*framing.before, *tokens[:room], *framing.after] or [checkpoint.start_token] for tokens in encoded]
    return sequences, [len(tokens) > room for tokens in encoded]


def _each_group[Result](
    checkpoint: Checkpoint,
    engine: Engine,
    texts: Iterable[str],
    longest: int,
    run: Callable[[list[list[int]], list[bool]], Result],
    first: int = 1,
) -> Iterator[Result]:
    """Texts of more than `longest` tokens lose their ends, and a warning at the end says which."""

    def work(group: list[str]) -> tuple[Result, list[bool]]:
        sequences, cut = _sequences(checkpoint, group, longest)
        return run(sequences, cut), cut

    seen, too_long, named = first - 1, 0, list[str]()
    for result, cut in on_lanes(engine, work, text_groups(engine, texts)):
        named = [*named, *(str(number) for number, flag in enumerate(cut, seen + 1) if flag)][:TEXTS_NAMED]
        seen, too_long = seen + len(cut), too_long + sum(cut)
        yield result
    if too_long:
        which = listing("text", named, too_long - len(named))
        log.warning("%s: the model reads only %d tokens, so the end was left out; split long texts", which, longest)
