"""How well a language model predicts a text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, takewhile
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.base import Engine, Sequences
from diji.errors import DijiError
from diji.search.decoder import Floats, Ints, log_softmax
from diji.search.settings import shared_length
from diji.tasks.bulk import grouped, on_lanes
from diji.tasks.requests import check_ids
from diji.text.documents import Document, Message, tokens_of

if TYPE_CHECKING:
    from diji.checkpoints.chat import ChatTemplate

IGNORED = -100
"""The label of a token whose answer does not count."""
LONGEST_WINDOW = 1024
GROUP_TOKENS = 512
MASKED_SHARE = 0.15


class Example(NamedTuple):
    tokens: Sequence[int]
    labels: Sequence[int]
    """What the model should answer to each."""


@dataclass(frozen=True)
class Likelihood:
    loss: float
    """The mean negative log-probability of a token, in nats."""
    perplexity: float
    tokens: int


@runtime_checkable
class Judge(Protocol):
    """An engine that scores labels without writing out every logit."""

    def surprises(self, sequences: Sequences, labels: Ints) -> Floats: ...


def likelihood(
    checkpoint: Checkpoint, engine: Engine, documents: Iterable[Document], skip_long: bool = False
) -> Likelihood:
    """Of a conversation only the replies count. One that the model cannot hold is refused, unless `skip_long`."""

    def work(group: list[Example]) -> tuple[float, int]:
        sequences = [example.tokens for example in group]
        check_ids(checkpoint, [max(*example.tokens, *example.labels) for example in group])
        labels = np.concatenate([example.labels for example in group], dtype=np.int64)
        if isinstance(engine, Judge):
            surprises = engine.surprises(sequences, labels.clip(min=0))[labels != IGNORED]
        else:
            scored = engine.score(*((None, sequences) if checkpoint.config.decoder_layers else (sequences, None)))
            rows = zip(chain.from_iterable(scored), labels, strict=True)  # one at a time, so that it stays in the cache
            surprises = np.array([-log_softmax(row)[label] for row, label in rows if label != IGNORED], float)
        return float(surprises.sum(dtype=np.float64)), len(surprises)

    sums = list(
        on_lanes(
            engine,
            work,
            grouped(_examples(checkpoint, documents, skip_long), lambda example: len(example.tokens), GROUP_TOKENS),
        )
    )
    if not (count := sum(count for _, count in sums)):
        raise DijiError("there is nothing to evaluate: the text is empty, or too short")
    loss = sum(total for total, _ in sums) / count
    return Likelihood(loss, math.exp(min(loss, 700)), count)


def _examples(checkpoint: Checkpoint, documents: Iterable[Document], skip_long: bool) -> Iterator[Example]:
    ends, context = checkpoint.search_defaults.get("end_tokens", []), checkpoint.config.max_length
    ends = ends if checkpoint.config.decoder_layers else []
    for is_text, run in groupby(documents, lambda document: isinstance(document.content, str)):
        if is_text:
            yield from _windows(checkpoint, (tokens_of([one], checkpoint.tokenizer, ends)[0] for one in run))
            continue
        if not (template := checkpoint.chat_template):
            raise DijiError(
                f"{checkpoint.files.name} has no chat template, and so cannot read conversations: give text"
            )
        for line, messages, _ in run:
            for example in replies(template, cast(list[Message], messages), ends):
                if len(example.tokens) <= context:
                    yield example
                elif not skip_long:
                    sizes = f"{len(example.tokens):,} tokens, and the model's context is {context:,}"
                    raise DijiError(f"the conversation on line {line} has {sizes}: shorten or remove it")


def replies(template: ChatTemplate, messages: Sequence[Message], ends: Sequence[int]) -> Iterator[Example]:
    """Each reply after exactly the prompt that a chat would give it. Mostly one example holds them all."""
    tokens: list[int] = []
    labels: list[int] = []
    ends = template.end_tokens(ends)
    for index in (index for index, message in enumerate(messages) if index and message["role"] == "assistant"):
        prompt, whole = template.encode(messages[:index]), template.encode(messages[: index + 1], for_reply=False)
        if (start := shared_length(prompt, whole)) < len(prompt) - 1:  # the template rewrites what came before
            start, whole = len(prompt), prompt + template.tokenizer.encode([messages[index]["content"]])[0]
        if prompt[: len(tokens)] != tokens:  # the template writes an earlier reply differently from the last
            yield Example(tokens[:-1], labels[1:])
            labels = []
        reply = list(takewhile(lambda token: token not in ends, whole[start:]))
        reply += (whole[start + len(reply) :] or ends)[:1]
        tokens, labels = whole[:start] + reply, (labels + [IGNORED] * start)[:start] + reply
    if tokens:
        yield Example(tokens[:-1], labels[1:])


def _windows(checkpoint: Checkpoint, blocks: Iterable[Sequence[int]]) -> Iterator[Example]:
    """A stream of tokens, cut so that a decoder predicts each but the first once, or an encoder a fixed 15% of them."""
    framing, decoder = checkpoint.prompts.plain, bool(checkpoint.config.decoder_layers)
    room = min(checkpoint.config.max_length, LONGEST_WINDOW) - len(framing.before + framing.after)
    random, mask = np.random.default_rng(0), None if decoder else mask_token(checkpoint)

    def example(tokens: list[int]) -> Example:
        if decoder:
            read, labels = tokens[:-1], tokens[1:]
        else:
            hidden = random.random(len(tokens)) < MASKED_SHARE
            read, labels = np.where(hidden, mask or 0, tokens).tolist(), np.where(hidden, tokens, IGNORED).tolist()
        ignored = [[IGNORED] * len(side) for side in (framing.before, framing.after)]
        return Example([*framing.before, *read, *framing.after], [*ignored[0], *labels, *ignored[1]])

    waiting: list[int] = []
    for block in blocks:
        waiting += block
        starts = range(0, len(waiting) - room - decoder + 1, room)
        yield from (example(waiting[start : start + room + decoder]) for start in starts)
        del waiting[: len(starts) * room]
    if len(waiting) > decoder:
        yield example(waiting)


def mask_token(checkpoint: Checkpoint) -> int:
    if (number := checkpoint.tokenizer.id_of(checkpoint.special_tokens.get("mask_token", ""))) is None:
        raise DijiError(f"the tokenizer of {checkpoint.files.name} has no mask token: use another model")
    return number
