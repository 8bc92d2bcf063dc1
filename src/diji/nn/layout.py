"""Which keys each query may look at, given as data."""

from dataclasses import dataclass

import torch
from torch import Tensor

PADDING = -1
"""The segment of a token that only fills its row."""


@dataclass(frozen=True)
class Layout:
    """Positions and segments are `(batch or 1, seq)`. A query sees only the keys of its own segment.

    A padded batch has one segment a row and `PADDING` after it; a packed one has many segments in one long row.
    """

    query_positions: Tensor
    key_positions: Tensor
    query_segments: Tensor | None = None
    key_segments: Tensor | None = None
    causal: bool = False
    window: int | None = None
    """A query sees only keys that are fewer than this many positions away."""
    bias: Tensor | None = None
    """`(heads, 2 * reach + 1)`: added to the score of a key that is -reach … reach positions from the query."""

    @classmethod
    def of(
        cls, queries: Tensor, keys: Tensor | None = None, *, real: Tensor | None = None, causal: bool = False
    ) -> Layout:
        """For `(batch, seq, …)` inputs that start at position 0. `real` is `(batch, keys)`, false at padding."""
        keys = queries if keys is None else keys
        return cls(
            query_positions=torch.arange(queries.shape[1], device=queries.device)[None],
            key_positions=torch.arange(keys.shape[1], device=keys.device)[None],
            key_segments=None if real is None else torch.where(real.bool(), 0, PADDING),
            causal=causal,
        )

    def distances(self) -> Tensor:
        """`(batch, queries, keys)`: how far after the query each key stands."""
        return self.key_positions[:, None, :] - self.query_positions[:, :, None]

    def visible(self) -> Tensor:
        """`(batch, 1, queries, keys)`: true where the query may look."""
        distances = self.distances()
        visible = distances <= 0 if self.causal else torch.ones_like(distances, dtype=torch.bool)
        if self.window is not None:
            visible = visible & (distances.abs() < self.window)
        if self.key_segments is not None:
            visible = visible & (self.key_segments != PADDING)[:, None, :]
            if self.query_segments is not None:
                visible = visible & (self.query_segments[:, :, None] == self.key_segments[:, None, :])
        return visible[:, None]

    def score_bias(self) -> Tensor | None:
        """`(batch, heads, queries, keys)`. Keys beyond the table's reach share its last value."""
        if self.bias is None:
            return None
        reach = self.bias.shape[1] // 2
        return self.bias[:, self.distances().clamp(-reach, reach) + reach].transpose(0, 1)
