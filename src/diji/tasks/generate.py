"""Generation from a whole input: a prompt's continuation, a summary, or the answer to an instruction."""

import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from diji.checkpoints.checkpoint import Checkpoint
from diji.errors import DijiError
from diji.search.jobs import Result
from diji.search.scheduler import Scheduler
from diji.search.settings import Hypothesis, Request, SearchSettings
from diji.tasks.requests import Output, check_ids, check_text, encode, flags_of, make_request, settings_for
from diji.text.streaming import TextStream, before_stops

LEAST_LIMIT = 256
"""A short instruction can have a long answer."""


class Generation:
    """A request on its way. `output` waits for all of it; iterating gives its text piece by piece, as it is written.

    Leaving the iteration early cancels it.
    """

    result: Result

    def __init__(self, checkpoint: Checkpoint, request: Request, before: Sequence[int], streams: bool) -> None:
        """The text goes on from the tokens `before`."""
        self.checkpoint, self.before, settings = checkpoint, before, request.settings
        self._text = TextStream(checkpoint.tokenizer, before, settings.stop)
        self._shown = 0
        self._whole: Output | None = None  # cached_property would wait under one lock for all generations
        self._pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.on_piece: Callable[[str], object] = self._pieces.put
        """Gets each piece, in the search's thread. A caller that cannot wait in a loop sets it before `start`."""
        # Some translators' tokenizers tidy the spaces in what they have already given, so their text comes whole.
        self._streams = streams = streams and not request.source
        # A beam's best hypothesis is not known until the end.
        self.request = (
            replace(request, watch=self._watch) if settings.beam == 1 and (streams or settings.stop) else request
        )

    @staticmethod
    def start(scheduler: Scheduler, generations: Sequence[Generation]) -> None:
        results = scheduler.submit([generation.request for generation in generations])
        for generation, result in zip(generations, results, strict=True):
            generation.result = result
            result.add_done_callback(lambda _, pieces=generation._pieces: pieces.put(None))  # type: ignore[misc]

    def __iter__(self) -> Iterator[str]:
        try:
            for piece in iter(self._pieces.get, None):
                self._shown += len(piece)
                yield piece
            if rest := self.output.text[self._shown :]:
                self._shown += len(rest)
                yield rest
        finally:
            self.result.cancel()
            self._pieces.put(None)  # so that iterating again does not wait for ever

    @property
    def output(self) -> Output:
        if self.result.cancelled():
            raise DijiError("the stream was left before its end, and so has no output: read all of it")
        if not self._whole:
            best, *others = map(self._output, self.result.result())
            self._whole = replace(best, alternatives=tuple(others))
        return self._whole

    def _watch(self, token: int) -> bool:
        if token not in self.request.settings.end_tokens and (piece := self._text.add(token)) and self._streams:
            self.on_piece(piece)
        return self._text.stopped

    def _output(self, found: Hypothesis) -> Output:
        settings, tokenizer = self.request.settings, self.checkpoint.tokenizer
        written = found.tokens[: -1 if found.tokens[-1] in settings.end_tokens else None]
        if self.request.source:
            text = before_stops(tokenizer.decode(written), settings.stop)
        else:
            text = TextStream(tokenizer, self.before, settings.stop).all_of(written)
        return Output(text, found.score, tuple(sorted(flags_of(self.checkpoint, self.request, found))), found.tokens)


def prepare(
    checkpoint: Checkpoint, prompts: Sequence[str], options: Mapping[str, Any], streams: bool
) -> list[Generation]:
    """A generation for each prompt, not yet started."""
    settings = settings_for(checkpoint, checkpoint.search_defaults, options)
    tagged = [checkpoint.prompts.typed_tag(check_text(prompt)) for prompt in prompts]
    framings = [
        checkpoint.prompts.for_translating(None, tag) if tag else checkpoint.prompts.for_generating()
        for tag, _ in tagged
    ]
    inputs = encode(checkpoint, framings, [text for _, text in tagged])
    if checkpoint.config.encoder_layers:
        return [
            Generation(checkpoint, make_request(checkpoint, one, settings, LEAST_LIMIT), (), streams) for one in inputs
        ]
    return [Generation(checkpoint, continuing(checkpoint, one, settings, LEAST_LIMIT), one, streams) for one in inputs]


def begin(
    checkpoint: Checkpoint,
    scheduler: Scheduler,
    prompts: Sequence[str],
    options: Mapping[str, Any],
    streams: bool = False,
) -> list[Generation]:
    Generation.start(scheduler, generations := prepare(checkpoint, prompts, options, streams))
    return generations


def generate(
    checkpoint: Checkpoint, scheduler: Scheduler, prompts: Sequence[str], options: Mapping[str, Any]
) -> list[Output]:
    generations = begin(checkpoint, scheduler, prompts, options)
    try:
        return [generation.output for generation in generations]
    finally:
        for generation in generations:
            generation.result.cancel()


def continuing(checkpoint: Checkpoint, prompt: list[int], settings: SearchSettings, usual_limit: int) -> Request:
    """A request for a model with no encoder, whose prompt and output share its context."""
    prompt, context = prompt or [checkpoint.start_token], checkpoint.config.max_length
    if len(prompt) >= context:
        raise DijiError(
            f"a prompt of {len(prompt):,} tokens leaves no room in the model's context of {context:,}: shorten it"
        )
    check_ids(checkpoint, prompt)
    limit = settings.max_new_tokens or max(usual_limit, settings.min_new_tokens + 16)
    return Request([], prompt, settings, min(limit, context - len(prompt)))
