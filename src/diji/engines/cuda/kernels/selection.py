"""From logits to each beam's best tokens, under the rules that depend on nothing but the number of the step.

The logits are read once, for each chunk's maximum and sum. Only the chunks with the highest maxima are read again.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, program_place
from diji.search.decoder import Ints
from diji.search.settings import SearchSettings

CHUNK = tl.constexpr(1024)
MOST_FORCED, MOST_BANNED = tl.constexpr(8), tl.constexpr(16)
# A request's rules are a row of integers, in which -1 stands for no token.
RENORMALISES, FORCED_LAST, FORCED = map(tl.constexpr, range(3))
BANNED = tl.constexpr(FORCED.value + MOST_FORCED.value)
BANNED_UNTIL = tl.constexpr(BANNED.value + MOST_BANNED.value)
RULES = tl.constexpr(BANNED_UNTIL.value + MOST_BANNED.value)


def rules_of(settings: SearchSettings) -> Ints | None:
    """None for settings that need more than these kernels know."""
    until = dict.fromkeys(settings.end_tokens, settings.min_new_tokens) | dict.fromkeys(settings.banned_tokens, 1 << 30)
    if (
        len(until) > MOST_BANNED.value
        or len(settings.forced_tokens) > MOST_FORCED.value
        or settings.repetition_penalty != 1
        or any(
            (settings.banned_phrases, settings.no_repeat_ngram_size, settings.temperature, settings.coverage_penalty)
        )
    ):
        return None
    row, last = np.full(RULES.value, -1), settings.forced_last_token
    row[:2] = settings.renormalize, -1 if last is None else last
    for start, values in ((FORCED, settings.forced_tokens), (BANNED, until), (BANNED_UNTIL, until.values())):
        row[start.value :][: len(values)] = list(values)
    return row


@triton.jit(do_not_specialize=["beams"])
def _hide(
    logits: Pointer,
    rules: Pointer,
    progress: Pointer,
    hidden: Pointer,
    stride: Number,
    progress_stride: Number,
    beams: Number,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    own, places = rules + row // beams * RULES, tl.arange(0, MOST_BANNED)
    tokens = tl.load(own + BANNED + places)
    banned = tl.load(progress + row // beams * progress_stride) < tl.load(own + BANNED_UNTIL + places)
    found = tl.load(logits + row * stride + tokens, banned, -float("inf"))
    tl.store(hidden + row * MOST_BANNED + places, tl.where(tl.load(own + RENORMALISES) > 0, -float("inf"), found))
    tl.debug_barrier()  # several threads hold each token, and all must have read it
    tl.store(logits + row * stride + tokens, -float("inf"), banned)


@triton.jit
def _summarise(logits: Pointer, maxima: Pointer, sums: Pointer, stride: Number, VOCABULARY: tl.constexpr) -> None:
    row, chunk = program_place((VOCABULARY + CHUNK - 1) // CHUNK)
    tokens = chunk * CHUNK + tl.arange(0, CHUNK)
    x = tl.load(logits + row.to(tl.int64) * stride + tokens, tokens < VOCABULARY, -float("inf"))
    top = tl.max(x, 0)
    tl.store(maxima + tl.program_id(0), top)
    tl.store(sums + tl.program_id(0), tl.sum(tl.exp(x - tl.maximum(top, -1e30)), 0))


@triton.jit(do_not_specialize=["beams", "best"])
def _pick(
    logits: Pointer,
    rules: Pointer,
    progress: Pointer,
    hidden: Pointer,
    maxima: Pointer,
    sums: Pointer,
    best_tokens: Pointer,
    log_probs: Pointer,
    stride: Number,
    progress_stride: Number,
    beams: Number,
    best: Number,
    VOCABULARY: tl.constexpr,
    CHUNKS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, chunks = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    tops = tl.load(maxima + row * CHUNKS + chunks, chunks < CHUNKS, -float("inf"))
    apart = tl.load(hidden + row * MOST_BANNED + tl.arange(0, MOST_BANNED))
    highest = tl.maximum(tl.max(tops, 0), tl.max(apart, 0))
    total = tl.sum(tl.load(sums + row * CHUNKS + chunks, chunks < CHUNKS, 0.0) * tl.exp(tops - highest), 0)
    log_total = highest + tl.log(total + tl.sum(tl.exp(apart - highest), 0))

    own = rules + row // beams * RULES
    written, limit = (
        tl.load(progress + row // beams * progress_stride),
        tl.load(progress + row // beams * progress_stride + 1),
    )
    forced, last = tl.load(own + FORCED + written, written < MOST_FORCED, -1), tl.load(own + FORCED_LAST)
    forced = tl.where((written == limit - 1) & (last >= 0), last, forced)

    logit, token, rank = tl.full((), float("inf"), tl.float32), tl.full((), -1, tl.int32), 0
    while rank < best:
        chunk = tl.argmax(tops, 0)
        tokens = chunk * CHUNK + tl.arange(0, CHUNK)
        x = tl.load(logits + row * stride + tokens, tokens < VOCABULARY, -float("inf"))
        x = tl.where((x > logit) | ((x == logit) & (tokens <= token)), -float("inf"), x)  # those taken already
        logit, place = tl.max(x, 0, return_indices=True)
        token = chunk * CHUNK + place
        tops = tl.where(chunks == chunk, tl.max(tl.where(tokens == token, -float("inf"), x), 0), tops)
        log_prob = tl.where(forced < 0, logit - log_total, tl.where(rank == 0, 0.0, -float("inf")))
        tl.store(best_tokens + row * best + rank, tl.where(forced < 0, tl.minimum(token, VOCABULARY - 1), forced))
        tl.store(log_probs + row * best + rank, log_prob)
        rank += 1


def select(logits: Tensor, rules: Tensor, progress: Tensor, best: int) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probabilities, each `(requests, beams, best)`, as `search.rules.Rules` would give them.

    `logits` are `(requests * beams, vocabulary)`, and are overwritten. For each request, `progress` has the tokens
    that it has written, and its limit.
    """
    (rows, vocabulary), stride, beams = logits.shape, logits.stride(0), len(logits) // len(rules)
    chunks = triton.cdiv(vocabulary, CHUNK.value)
    hidden, maxima, sums, log_probs = (
        logits.new_empty(rows, size) for size in (MOST_BANNED.value, chunks, chunks, best)
    )
    tokens = torch.empty_like(log_probs, dtype=torch.int64)
    _hide[(rows,)](logits, rules, progress, hidden, stride, progress.stride(0), beams, num_warps=1)
    _summarise[(rows * chunks,)](logits, maxima, sums, stride, vocabulary, num_warps=2)
    sizes = stride, progress.stride(0), beams, best, vocabulary, chunks, triton.next_power_of_2(chunks)
    _pick[(rows,)](logits, rules, progress, hidden, maxima, sums, tokens, log_probs, *sizes, num_warps=2)
    return tokens.view(-1, beams, best), log_probs.view(-1, beams, best)
