"""Beam bookkeeping for a pool of slots. Greedy search is a beam of one.

The state is a few arrays whose shape seldom changes, in NumPy or in PyTorch, so it can live wherever the candidates do.
"""

from collections.abc import Sequence
from math import inf
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from diji.search.settings import MAX_END_TOKENS, Hypothesis, Request

Array = Any
GROWTH = 16
"""Histories get room for this many more tokens at a time."""
WRITTEN, LIMIT, PROMPT, BEAM, HORIZON, PATIENT, END_TOKENS = range(7)
"""A slot's row of the table. The horizon is the length at which a running beam is judged, if that is later."""


class Ranked(NamedTuple):
    """Continuations, the best first. Each part is `(n, width)`."""

    tokens: Array
    parents: Array
    scores: Array


class Choice(NamedTuple):
    slots: Array
    table: Array
    """Their rows, as they were before."""
    written: Array
    first: Ranked
    ends: Array
    """Which of the first end here."""
    going: Ranked
    """The best that go on."""


class Beams:
    """On a device nothing may ask for a value. So `reserve` is the caller's, and a slot that is done stays as it is."""

    STARTED = ("table", "penalties", "newest", "scores", "ended_scores")
    """What `start` sets, besides the prompt in the history."""

    def __init__(self, slots: int, width: int, xp: ModuleType = np, device: Any = "cpu") -> None:
        self.xp, self.device, self.steps = xp, device, 0
        self.ranks = xp.arange(max(slots, width * (1 + MAX_END_TOKENS)), device=device)

        self.table = self._full((slots, END_TOKENS + MAX_END_TOKENS), 0, xp.int64)
        self.written, self.limit, self.prompt_length = (self.table[:, field] for field in (WRITTEN, LIMIT, PROMPT))
        self.penalties = self._full((slots, 3), 1, xp.float64)  # the length's offset, that plus 1, and its power
        self._none = self._full((), -inf, xp.float32)

        self.history = self._full((slots, width, 0), 0, xp.int32)  # the prompt, then the new tokens
        self.newest = self._full((slots, width), 0, xp.int64)
        self.scores = self._full((slots, width), -inf, xp.float32)  # best first; -inf marks a beam not in use

        self.ended_history = self._full((slots, width, 0), 0, xp.int32)
        self.ended_length = self._full((slots, width), 0, xp.int64)
        self.ended_scores = self._full((slots, width), -inf, xp.float32)

    def start(self, slots: list[int], requests: Sequence[Request]) -> None:
        """On the host."""
        self.reserve(max(len(request.prompt) for request in requests) + GROWTH)
        rows, penalties = [], []
        for slot, request in zip(slots, requests, strict=True):
            settings, prompt = request.settings, request.prompt
            horizon = request.limit if settings.early_stopping == "never" and settings.length_penalty > 0 else 0
            patient = settings.early_stopping is not True and settings.beam > 1
            ends = (settings.end_tokens + (-1,) * MAX_END_TOKENS)[:MAX_END_TOKENS]
            rows.append((0, request.limit, len(prompt), settings.beam, horizon, patient, *ends))
            penalties.append((settings.length_offset, 1 + settings.length_offset, settings.length_penalty))
            self.history[slot, :, : len(prompt)] = prompt
        self.table[slots], self.penalties[slots] = rows, penalties
        self.newest[slots] = [request.prompt[-1:] for request in requests]
        self.scores[slots] = self.ended_scores[slots] = -inf
        self.scores[slots, 0] = 0

    def choose(self, slots: Array, tokens: Array, log_probs: Array, end_count: int) -> Choice:
        """Take `(n, width, any)` candidates, and do what the model's next step needs. `settle` must follow."""
        xp, (count, width, each) = self.xp, tokens.shape
        own = self.table[slots][:, None]
        totals = (self.scores[slots][:, :, None] + log_probs).reshape(count, -1)
        # Enough that `width` go on even if every beam's end tokens come first.
        totals, best = self._highest(totals, width * (1 + end_count))
        tokens, parents = self._at(tokens.reshape(count, -1), best), best // each if each > 1 else best
        self.written[slots[:, None]] = written = xp.minimum(own[..., WRITTEN] + 1, own[..., LIMIT])
        ends = (tokens[:, :, None] == own[..., END_TOKENS : END_TOKENS + end_count]).any(-1)
        ends |= written == own[..., LIMIT]
        scores, places = self._highest(xp.where(ends, self._none, totals), width)
        going = Ranked(self._at(tokens, places), self._at(parents, places), scores)
        self.newest[slots] = going.tokens
        first = Ranked(tokens[:, :width], parents[:, :width], totals[:, :width])
        return Choice(slots, own, written, first, ends[:, :width], going)

    def settle(self, choice: Choice, bonus: Array = None) -> Array:
        """Returns which slots are done. A beam that ends now gets its `(n, width)` bonus added to its score."""
        xp, (slots, own, written, first, ends, going) = self.xp, choice
        column, places = slots[:, None], own[..., PROMPT] + own[..., WRITTEN]
        self.steps += 1
        if xp is np and self.steps % GROWTH == 0:
            self.reserve(int(places.max()) + GROWTH + 1)
        used, done = self.ranks[: ends.shape[1]] < own[..., BEAM], ~(going.scores[:, :1] > -inf)
        ending = ends & used
        if xp is not np or ending.any() or own[..., PATIENT].any():
            divisors = self._divisors(slots, xp.concat([written, xp.maximum(written, own[..., HORIZON])], axis=1))
            final = xp.where(ending, first.scores, self._none) / divisors[:, :1]
            final = final if bonus is None else final + self._at(bonus, first.parents)
            self._keep_ended(slots, self._extended(column, first, places), final, written)
            worst = self.ended_scores[column, own[..., BEAM] - 1]
            hopeful = (going.scores[:, :1] / divisors[:, 1:] > worst) & (own[..., PATIENT] > 0)
            done |= (worst > -inf) > hopeful
        self.history[slots] = self._extended(column, going, places)
        self.scores[slots] = xp.where(used if xp is np else used > done, going.scores, self._none)
        return done[:, 0]

    def hypotheses(self, slot: int, request: Request) -> list[Hypothesis]:
        settings, start = request.settings, len(request.prompt)
        found = []
        for rank, score in enumerate(self.ended_scores[slot, : settings.n_best].tolist()):
            if score > -inf:
                tokens = self.ended_history[slot, rank, start : start + int(self.ended_length[slot, rank])].tolist()
                forced = len(tokens) == request.limit and settings.forced_last_token is not None
                found.append(Hypothesis(tokens, score, truncated=forced or tokens[-1] not in settings.end_tokens))
        return found

    def so_far(self, slot: int) -> Hypothesis:
        """The best beam that is still running."""
        start, written = int(self.prompt_length[slot]), int(self.written[slot])
        score = float(self.scores[slot, 0] / self._divisors(np.array([slot]), written)[0, 0])
        return Hypothesis(self.history[slot, 0, start : start + written].tolist(), score, truncated=True)

    def _highest(self, scores: Array, count: int) -> tuple[Array, Array]:
        """Each row's, and their places. Of equal scores the first wins."""
        if self.xp is np:
            places = np.argsort(-scores, stable=True)[:, :count]
            return self._at(scores, places), places
        if scores.shape[1] == 1:
            return scores, self.ranks[:1].expand(scores.shape)
        scores, places = scores.max(1, keepdim=True) if count == 1 else scores.sort(descending=True, stable=True)
        return scores[:, :count], places[:, :count]

    def _at(self, values: Array, places: Array) -> Array:
        """Of each row."""
        return values if values.shape[1] == 1 else values[self.ranks[: len(values), None], places]

    def _extended(self, column: Array, beams: Ranked, places: Array) -> Array:
        history, (count, width) = self.history[column, beams.parents], beams.parents.shape
        history[self.ranks[:count, None], self.ranks[:width], places] = self._cast(beams.tokens, "int32")
        return history

    def _keep_ended(self, slots: Array, history: Array, final: Array, written: Array) -> None:
        xp = self.xp
        scores, best = self._highest(xp.concat([self.ended_scores[slots], final], axis=1), final.shape[1])
        lengths = xp.concat([self.ended_length[slots], xp.broadcast_to(written, final.shape)], axis=1)
        self.ended_history[slots] = self._at(xp.concat([self.ended_history[slots], history], axis=1), best)
        self.ended_scores[slots], self.ended_length[slots] = scores, self._at(lengths, best)

    def _divisors(self, slots: Array, lengths: Array) -> Array:
        """What the length penalty divides a score by."""
        offset, unit, power = self.penalties[slots].T[..., None]
        return self._cast(((lengths + offset) / unit) ** power, "float32")

    def reserve(self, length: int) -> None:
        slots, width, capacity = self.history.shape
        if length > capacity:
            more = self._full((slots, width, length - capacity), 0, self.xp.int32)
            self.history = self.xp.concat([self.history, more], axis=2)
            self.ended_history = self.xp.concat([self.ended_history, more], axis=2)

    def _full(self, shape: tuple[int, ...], value: float, dtype: Any) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def _cast(self, array: Array, dtype: str) -> Array:
        return self.xp.asarray(array, dtype=getattr(self.xp, dtype))
