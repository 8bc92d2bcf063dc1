"""The loss, which overwrites the logits with their gradient, so that they are never all held in float32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from diji.engines.cuda.kernels import Number, Pointer, Tile

MOST_LOGITS = 8192
"""That a program holds at once."""


@triton.jit
def _load(rows: Tile, tokens: Tile, VOCABULARY: tl.constexpr, WIDTH: tl.constexpr) -> Tile:
    """Finite past the vocabulary too, so that a difference of two is a number."""
    return tl.where(tokens < VOCABULARY, tl.load(rows + tokens, tokens < WIDTH).to(tl.float32), -1e30)


@triton.jit
def _cross_entropy(
    logits: Pointer,
    labels: Pointer,
    loss_scale: Pointer,
    half: Pointer,
    surprises: Pointer,
    smoothing: Number,
    consistency: Number,
    VOCABULARY: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    number, copies = tl.program_id(0).to(tl.int64), tl.arange(0, COPIES)[:, None]
    rows = number + copies
    if COPIES == 2:  # after both halves, the padding is paired with its neighbours
        rows = tl.where(number < tl.load(half), number + copies * tl.load(half), 2 * number + copies)
        twins = logits + (tl.sum(rows) - rows) * WIDTH
    own, label = logits + rows * WIDTH, tl.load(labels + rows).to(tl.int32)
    chosen = tl.load(own + tl.maximum(label, 0)).to(tl.float32)
    top = tl.full((COPIES, 1), -float("inf"), tl.float32)
    total, leads = tl.zeros_like(top), tl.zeros_like(top)
    for start in range(0, WIDTH, BLOCK):
        tokens = start + tl.arange(0, BLOCK)[None, :]
        x = _load(own, tokens, VOCABULARY, WIDTH)
        higher = tl.maximum(top, tl.max(x, 1)[:, None])
        odds, fading = tl.exp(x - higher), tl.exp(top - higher)
        top, total = higher, total * fading + tl.sum(odds, 1)[:, None]
        if COPIES == 2:
            leads = leads * fading + tl.sum(odds * (x - _load(twins, tokens, VOCABULARY, WIDTH)), 1)[:, None]
    log_total = top + tl.log(total)
    tl.store(surprises + rows, tl.where(label < 0, 0.0, log_total - chosen))
    scale = tl.where(label < 0, 0.0, tl.load(loss_scale))
    tl.debug_barrier()  # every thread has read what another will overwrite
    for start in range(0, WIDTH, BLOCK):
        tokens = start + tl.arange(0, BLOCK)[None, :]
        x = _load(own, tokens, VOCABULARY, WIDTH)
        slopes = tl.exp(x - log_total)
        if COPIES == 2:  # as in `eager.py`; a twin's value is the sum of both less one's own
            lead = 2 * x - tl.sum(x, 0)[None, :] - leads / total
            slopes += (slopes * (lead + 2) - tl.sum(slopes, 0)[None, :]) * (consistency / 2)
        slopes -= tl.where(tokens == label, 1 - smoothing, 0.0) + smoothing / VOCABULARY
        tl.store(own + tokens, tl.where(tokens < VOCABULARY, slopes * scale, 0.0), tokens < WIDTH)


def cross_entropy(
    logits: Tensor,
    vocabulary: int,
    labels: Tensor,
    scale: Tensor,
    half: Tensor | None,
    smoothing: float,
    consistency: float,
) -> Tensor:
    """Gives each label's negative log-probability. With `half`, so many rows are followed by their twins."""
    (rows, width), copies = logits.shape, 1 if half is None else 2
    surprises = torch.empty_like(labels, dtype=torch.float32)
    block = min(MOST_LOGITS // copies, triton.next_power_of_2(width))
    sizes, warps = (vocabulary, width, block, copies), max(1, block * copies // 512)
    _cross_entropy[(rows // copies,)](
        logits, labels, scale, half, surprises, smoothing, consistency, *sizes, num_warps=warps
    )
    return surprises
