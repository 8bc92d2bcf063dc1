"""Translation: one output for each text, in order, from a stream of any length."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.prompts import Framing
from diji.errors import DijiError
from diji.search.scheduler import Result, Scheduler
from diji.search.settings import Request, SearchSettings
from diji.tasks.bulk import grouped
from diji.tasks.requests import Output, check_text, encode, flags_of, make_request, many, settings_for
from diji.text.languages import identify
from diji.text.sentences import Span, halves, has_letters, rejoin, sentences, trimmed

DEFAULTS = {"beam": 4}
LONGEST_SENTENCE, LONGEST_UNSPLIT = 160, 512
"""Tokens beyond which text is translated in parts. Models trained on sentences skip much of a longer input."""
GROUP_CHARACTERS = 1 << 13
"""Text that is tokenised and submitted in one go."""
GROUPS_AHEAD = 12
"""For each lane: enough that no batch runs dry while the output waits for one long sentence."""
_LINE_BREAKS = re.compile(r"[\r\n]+")


@dataclass
class _Text:
    number: int
    text: str
    framing: Framing
    spans: list[Span] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)


class Translator:
    """One direction and one choice of settings."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        scheduler: Scheduler,
        source: str | None,
        target: str | None,
        split: bool,
        plain: bool,
        prefix: str | None,
        options: Mapping[str, Any],
    ) -> None:
        self.checkpoint, self.scheduler, self.source, self.target = checkpoint, scheduler, source, target
        self.split, self.plain, self.options = split and not plain, plain, options
        self.longest = min(LONGEST_SENTENCE if self.split else LONGEST_UNSPLIT, checkpoint.config.max_length // 2)
        self._framings: dict[str | None, Framing] = {}
        if prefix is not None:
            self._framings[target] = replace(checkpoint.prompts.for_generating(), prefix=prefix, source=source)
        if options.get("stop"):
            raise DijiError("stop strings would cut a translation short: leave them out, or use generate")
        self._numbers = itertools.count(1)
        self._settings: dict[tuple[int, ...], SearchSettings] = {}
        if target or not checkpoint.prompts.texts_may_name_target:
            self._settings_for(self._framing(target))  # so that a mistake shows before any text is read

    def stream(self, texts: Iterable[str]) -> Iterator[Output]:
        """Errors name the line, counting from this translator's first text."""
        waiting: deque[list[_Text]] = deque()
        try:
            for group in grouped(
                _numbered(many(texts), self._numbers), lambda line: len(line[1]) + 16, GROUP_CHARACTERS
            ):
                waiting.append(self._prepared(group))
                self._submit(waiting[-1])
                while waiting and (len(waiting) > GROUPS_AHEAD * self.scheduler.lanes or _is_done(waiting[0])):
                    yield from map(self._finished, waiting[0])
                    waiting.popleft()
            yield from (self._finished(text) for started in waiting for text in started)
        finally:
            for result in (result for started in waiting for text in started for result in text.results):
                result.cancel()

    def _framing(self, target: str | None) -> Framing:
        if target not in self._framings:
            self._framings[target] = self.checkpoint.prompts.for_translating(self.source, target)
        return self._framings[target]

    def _settings_for(self, framing: Framing) -> SearchSettings:
        if framing.forced not in self._settings:
            stored = dict(self.checkpoint.search_defaults)
            stored.pop("max_new_tokens", None)  # the limit follows each input's length
            asked = settings_for(self.checkpoint, {"forced_tokens": self.options.get("forced_tokens")})
            forced = [*(framing.forced or stored.get("forced_tokens", ())), *asked.forced_tokens]
            not_empty = {} if self.plain else {"min_new_tokens": len(forced) + 1}
            layers = (DEFAULTS, not_empty, stored, self.options, {"forced_tokens": forced})
            self._settings[framing.forced] = settings_for(self.checkpoint, *layers)
        return self._settings[framing.forced]

    def _prepared(self, group: list[tuple[int, str]]) -> list[_Text]:
        texts = []
        for number, line in group:
            typed, rest = self.checkpoint.prompts.typed_tag(line)
            with _naming(number):
                texts.append(_Text(number, rest, self._framing(typed or self.target) if line.strip() else Framing()))
        parts = [(text, span) for text in texts for span in self._spans(text)]
        sources = encode(
            self.checkpoint, [text.framing for text, _ in parts], [text.text[a:b] for text, (a, b) in parts]
        )
        for (text, span), source in zip(parts, sources, strict=True):
            with _naming(text.number):
                self._add(text, span, source)
        return texts

    def _spans(self, text: _Text) -> list[Span]:
        if self.plain:
            return [(0, len(text.text))] if text.text.strip() else []
        if self.split:
            spans = list(sentences(text.text, identify(text.framing.source or "en").code))
        else:
            spans = [trimmed(text.text, 0, len(text.text))]
        return [(start, end) for start, end in spans if has_letters(text.text[start:end])]

    def _add(self, text: _Text, span: Span, source: list[int]) -> None:
        if self.plain or len(source) <= self.longest or span[1] - span[0] < 2:
            text.spans.append(span)
            text.requests.append(make_request(self.checkpoint, source, self._settings_for(text.framing)))
            return
        text.flags.add("split")
        for start, end in halves(text.text, *span):
            if has_letters(part := text.text[start:end]):
                self._add(text, (start, end), encode(self.checkpoint, [text.framing], [part])[0])

    def _submit(self, texts: list[_Text]) -> None:
        results = iter(self.scheduler.submit([request for text in texts for request in text.requests]))
        for text in texts:
            text.results = [next(results) for _ in text.requests]

    def _finished(self, text: _Text) -> Output:
        ranked = [result.result() for result in text.results]
        outputs = []
        for rank in range(max(map(len, ranked), default=1)):
            chosen = [hypotheses[min(rank, len(hypotheses) - 1)] for hypotheses in ranked]
            parts = [_LINE_BREAKS.sub(" ", self.checkpoint.tokenizer.decode(one.tokens)) for one in chosen]
            tokens = [token for one in chosen for token in one.tokens]
            score = sum(one.score * len(one.tokens) for one in chosen) / (len(tokens) or 1)
            flags = text.flags.union(
                *(flags_of(self.checkpoint, *pair) for pair in zip(text.requests, chosen, strict=True))
            )
            outputs.append(Output(rejoin(text.text, text.spans, parts), score, tuple(sorted(flags)), tokens))
        return replace(outputs[0], alternatives=tuple(outputs[1:]))


def _numbered(texts: Iterable[str], numbers: Iterator[int]) -> Iterator[tuple[int, str]]:
    for text, number in zip(texts, numbers, strict=False):
        with _naming(number):
            checked = check_text(text)
        yield number, checked


@contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except DijiError as error:
        raise DijiError(f"line {number}: {error}") from None


def _is_done(texts: list[_Text]) -> bool:
    return all(result.done() for text in texts for result in text.results)
