"""A key/value cache: a form of `attend` that remembers."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from diji.nn.attention import Attend, MultiHeadAttention, fused_attend
from diji.nn.layout import Layout


@dataclass
class KeyValueCache:
    """Pass it as `attend` to one causal self-attention layer, and feed only the new tokens, with their positions.

    Its shape never changes, and each row may be at its own position: causality hides what is not yet written.
    """

    keys: Tensor  # (batch, kv_heads, capacity, d_k)
    values: Tensor
    attend: Attend = fused_attend

    @classmethod
    def empty(cls, attention: MultiHeadAttention, batch: int, capacity: int) -> KeyValueCache:
        keys = attention.key.weight.new_zeros(batch, attention.kv_heads, capacity, attention.d_k)
        return cls(keys, torch.zeros_like(keys))

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        places = layout.key_positions[:, None, :, None].expand_as(k)
        self.keys.scatter_(2, places, k)
        self.values.scatter_(2, places, v)
        stored = torch.arange(self.keys.shape[2], device=k.device)[None]
        return self.attend(q, self.keys, self.values, replace(layout, key_positions=stored, key_segments=None))
