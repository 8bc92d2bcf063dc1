"""Translation: one output for each text, in order, from a stream of any length."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from diji.checkpoints.checkpoint import Checkpoint
from diji.checkpoints.prompts import Framing
from diji.errors import DijiError
from diji.search.scheduler import Scheduler
from diji.tasks.attempt import Direction
from diji.tasks.bulk import grouped
from diji.tasks.plans import Run, Runner
from diji.tasks.requests import Output, check_text, encode, many, settings_for
from diji.tasks.texts import GuardedText, PlainText
from diji.text.glossary import GlossaryLike, as_glossary
from diji.text.markup import Mark, Marked

DEFAULTS = {"beam": 4}
LONGEST_SENTENCE, LONGEST_UNSPLIT = 160, 512
"""Tokens beyond which text is translated in parts. Models trained on sentences skip much of a longer input."""
GROUP_CHARACTERS = 1 << 13
"""Text that is tokenised and submitted in one go."""
ROWS_A_GROUP, LEAST_GROUPS = 24, 12
"""A lane is given a group ahead for so many of its beams, so that no batch runs dry while the output waits."""
WARY = {"no_repeat_ngram_size": 3, "repetition_penalty": 1.5}
"""For a second try at a sentence that looped or came out empty."""

Numbered = tuple[int, Marked]


class Translator:
    """One direction and one choice of settings. Safe to share between threads."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        scheduler: Scheduler,
        source: str | None,
        target: str | None,
        split: bool,
        plain: bool,
        prefix: str | None,
        glossary: GlossaryLike | None,
        options: Mapping[str, Any],
    ) -> None:
        self.checkpoint, self.scheduler, self.source, self.target = checkpoint, scheduler, source, target
        self.split, self.plain, self.options = split and not plain, plain, options
        self.longest = min(LONGEST_SENTENCE if self.split else LONGEST_UNSPLIT, checkpoint.config.max_length // 2)
        if options.get("stop"):
            raise DijiError("stop strings would cut a translation short: leave them out, or use generate")
        if plain and glossary is not None:
            raise DijiError("plain search takes no glossary: leave out one of the two")
        self._glossary, self._numbers = glossary, itertools.count(1)
        self._directions: dict[str | None, Direction] = {}
        if prefix is not None:
            framing = replace(checkpoint.prompts.for_generating(), prefix=prefix, source=source, target=target)
            self._directions[target] = self._new_direction(framing)
        self.target_language = target
        """As far as the caller or the model says."""
        if target or not checkpoint.prompts.texts_may_name_target:  # so that a mistake shows before any text is read
            framing = self.direction(target).framing
            self.target_language = target or framing.target

    def stream(self, texts: Iterable[str | Marked]) -> Iterator[Output]:
        """Errors name the line, counting from this translator's first text."""
        runner, waiting = Runner(self.scheduler, reuse=not self.plain), deque[list[Future[Output]]]()
        ahead = max(LEAST_GROUPS, self.scheduler.rows // ROWS_A_GROUP) * self.scheduler.lanes
        try:
            for group in grouped(_numbered(texts, self._numbers), _size, GROUP_CHARACTERS):
                waiting.append(self._start(runner, group))
                while waiting and (len(waiting) > ahead or all(future.done() for future in waiting[0])):
                    yield from (future.result() for future in waiting[0])
                    waiting.popleft()
            yield from (future.result() for started in waiting for future in started)
        finally:
            for future in itertools.chain(*waiting):
                future.cancel()

    def submit(self, texts: Sequence[str | Marked]) -> list[Future[Output]]:
        """Start these without waiting. Cancelling a future frees its place in the search."""
        return self._start(Runner(self.scheduler, reuse=not self.plain), list(_numbered(texts, itertools.count(1))))

    def direction(self, target: str | None) -> Direction:
        if target not in self._directions:
            self._directions[target] = self._new_direction(self.checkpoint.prompts.for_translating(self.source, target))
        return self._directions[target]

    def _new_direction(self, framing: Framing) -> Direction:
        stored = dict(self.checkpoint.search_defaults)
        stored.pop("max_new_tokens", None)  # the limit follows each input's length
        asked = settings_for(self.checkpoint, {"forced_tokens": self.options.get("forced_tokens")})
        forced = [*(framing.forced or stored.get("forced_tokens", ())), *asked.forced_tokens]
        not_empty = {} if self.plain else {"min_new_tokens": len(forced) + 1}
        settings = settings_for(self.checkpoint, DEFAULTS, not_empty, stored, self.options, {"forced_tokens": forced})
        # A model that may not write the unknown token finds a word that it can spell, if it has the script at all.
        unknown = None if self.plain else self.checkpoint.target_tokenizer.unknown
        if unknown not in (None, *settings.end_tokens) and self.checkpoint.alphabet.writes(framing.target):
            settings = settings.model_copy(update={"banned_tokens": (*settings.banned_tokens, unknown)})
        wary = settings.model_copy(update=WARY | {"min_new_tokens": settings.min_new_tokens + 1})
        glossary = None if self._glossary is None else as_glossary(self._glossary, framing.source, framing.target)
        return Direction(self.checkpoint, framing, settings, wary, self.longest, glossary)

    def _start(self, runner: Runner, group: list[Numbered]) -> list[Future[Output]]:
        """All the group's sentences are tokenised in one call."""
        texts = [_named(number, self._prepared, pieces) for number, pieces in group]
        asked = [(text.direction.framing, part) for text in texts if text.direction for part in text.parts]
        sources = iter(encode(self.checkpoint, [framing for framing, _ in asked], [part for _, part in asked]))
        plans = (text.translation([next(sources) for _ in text.parts]) for text in texts)
        runs = [_named(number, Run, plan) for (number, _), plan in zip(group, plans, strict=True)]
        runner.start(runs)
        return list(runs)

    def _prepared(self, pieces: Marked) -> PlainText | GuardedText:
        typed = None
        if pieces and isinstance(pieces[0], str):
            typed, rest = self.checkpoint.prompts.typed_tag(pieces[0])
            pieces = [rest, *pieces[1:]]
        if not typed and all(isinstance(piece, str) and not piece.strip() for piece in pieces):
            return PlainText(None, pieces)
        direction = self.direction(typed or self.target)
        return PlainText(direction, pieces) if self.plain else GuardedText(direction, pieces, self.split)


def _numbered(texts: Iterable[str | Marked], numbers: Iterator[int]) -> Iterator[Numbered]:
    for text, number in zip(many(texts), numbers, strict=False):
        is_marked = isinstance(text, list | tuple)
        _named(number, _check_pieces if is_marked else check_text, text)
        yield number, text if is_marked else [text]  # type: ignore[list-item]


def _check_pieces(pieces: Marked) -> str:
    return check_text("".join(check_text(piece) for piece in pieces if not isinstance(piece, Mark)))


def _size(text: Numbered) -> int:
    return 16 + sum(len(piece) if isinstance(piece, str) else 1 for piece in text[1])


def _named[Result](number: int, function: Callable[[Any], Result], argument: Any) -> Result:
    try:
        return function(argument)
    except DijiError as error:
        raise DijiError(f"line {number}: {error}") from None
