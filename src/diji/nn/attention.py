"""Multi-head attention (Vaswani et al. 2017, section 3.2)."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from diji.errors import DijiError
from diji.nn.layout import Layout
from diji.nn.norm import make_norm
from diji.nn.positions import RotaryPositions

Attend = Callable[[Tensor, Tensor, Tensor, Layout], Tensor]
"""The core of attention: `(q, k, v, layout)`, each tensor `(batch, heads, seq, d_k)`, to one value a query."""


class KeysValues(NamedTuple):
    """What queries look at, each `(batch, kv_heads, seq, d_k)`."""

    keys: Tensor
    values: Tensor


def attention_weights(q: Tensor, k: Tensor, layout: Layout) -> Tensor:
    """softmax(QKᵀ / √d_k), as `(batch, heads, queries, keys)`. A query that sees no key gets zeros."""
    scores = q @ _for_each_head(k, q).transpose(-2, -1) / math.sqrt(q.shape[-1])
    if (bias := layout.score_bias()) is not None:
        scores = scores + bias
    visible = layout.visible()
    # The lowest finite score, because a row of -inf has no softmax.
    return scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(dim=-1) * visible


def attend(q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
    """softmax(QKᵀ / √d_k) V, step by step."""
    return attention_weights(q, k, layout) @ _for_each_head(v, q)


def fused_attend(q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
    """The same as `attend`, in PyTorch's fused kernel."""
    visible, bias = layout.visible(), layout.score_bias()
    mask = visible if bias is None else torch.where(visible, bias, -math.inf)
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=q.shape[1] != k.shape[1])


def _for_each_head(shared: Tensor, q: Tensor) -> Tensor:
    """Repeat grouped keys or values so that each query head has its own."""
    return shared.repeat_interleave(q.shape[1] // shared.shape[1], dim=1)


class MultiHeadAttention(nn.Module):
    """Concat(head_1, …, head_h) W_O, where head_i = attend(x W_Q_i, memory W_K_i, memory W_V_i).

    `kv_heads` below `heads` shares each key and value head among a group of query heads. `scale` replaces 1/√d_k.
    `qk_norm` names a norm for each head's queries and keys. `bias="qkv"` leaves the output without one.
    """

    def __init__(
        self,
        d_model: int,
        heads: int,
        *,
        kv_heads: int | None = None,
        d_k: int | None = None,
        bias: bool | Literal["qkv"] = True,
        scale: float | None = None,
        rotary: RotaryPositions | None = None,
        qk_norm: str | None = None,
        norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        if heads < 1 or (d_k is None and d_model % heads):
            raise DijiError(f"{heads} heads do not divide d_model={d_model}: change one of them, or set d_k")
        self.heads, self.kv_heads, self.d_k = heads, kv_heads or heads, d_k or d_model // heads
        if heads % self.kv_heads:
            raise DijiError(f"kv_heads={kv_heads} does not divide heads={heads}: the groups must be equal")
        self.query = nn.Linear(d_model, heads * self.d_k, bool(bias))
        self.key = nn.Linear(d_model, self.kv_heads * self.d_k, bool(bias))
        self.value = nn.Linear(d_model, self.kv_heads * self.d_k, bool(bias))
        self.output = nn.Linear(heads * self.d_k, d_model, bias is True)
        self.query_norm = make_norm(qk_norm, self.d_k, norm_eps)
        self.key_norm = make_norm(qk_norm, self.d_k, norm_eps)
        self.scale, self.rotary = scale, rotary

    def forward(
        self,
        x: Tensor,
        memory: Tensor | KeysValues | None = None,
        layout: Layout | None = None,
        attend: Attend = fused_attend,
    ) -> Tensor:
        """Let `x` look at `memory` (cross-attention) or at itself. With no layout, every key is visible."""
        memory = x if memory is None else memory
        q = self.query_norm(self.split(self.query(x)))
        k, v = memory if isinstance(memory, KeysValues) else self.project(memory)
        layout = layout or Layout.of(x, k[:, 0])
        if self.rotary is not None:
            q, k = self.rotary(q, layout.query_positions), self.rotary(k, layout.key_positions)
        if self.scale is not None:
            q = q * (self.scale * math.sqrt(self.d_k))  # cancels the 1/√d_k in `attend`
        return self.output(self.merge(attend(q, k, v, layout)))

    def project(self, memory: Tensor) -> KeysValues:
        """A decoder does this once for each source, and not at every step."""
        return KeysValues(self.key_norm(self.split(self.key(memory))), self.split(self.value(memory)))

    def split(self, x: Tensor) -> Tensor:
        """`(batch, seq, heads * d_k)` → `(batch, seq, heads, d_k)` → `(batch, heads, seq, d_k)`."""
        return x.unflatten(-1, (-1, self.d_k)).transpose(1, 2)

    def merge(self, x: Tensor) -> Tensor:
        """`(batch, heads, seq, d_k)` → `(batch, seq, heads, d_k)` → `(batch, seq, heads * d_k)`."""
        return x.transpose(1, 2).flatten(2)
