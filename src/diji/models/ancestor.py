"""What the translators before the Transformer have in common: a decoder that carries a state of fixed size."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.nn.positions import embedding_table

State = tuple[Tensor, ...]
"""All that a decoder keeps of the target so far. Each part is `(batch, …)`."""


class Memory(NamedTuple):
    """What the decoder may look up about the source at each step."""

    keys: Tensor  # (batch, sources, any)
    values: Tensor
    real: Tensor  # (batch, sources): false at padding

    def by_source(self, x: Tensor) -> Tensor:
        """In search, neighbouring rows of `(batch, targets, width)` are beams that share one source. Join them."""
        return x.reshape(len(self.real), -1, x.shape[-1])

    def attend(self, scores: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """From the scores of `by_source(queries)`, each query's mean of the values, and its weights."""
        weights = scores.masked_fill(~self.real[:, None], -math.inf).softmax(dim=-1)
        return (weights @ self.values).view(*queries.shape[:2], -1), weights.view(*queries.shape[:2], -1)


class Decoded(NamedTuple):
    hidden: Tensor  # (batch, targets, d_model)
    state: State
    attention: Tensor | None = None  # (batch, layers, targets, sources)


class Ancestor(nn.Module, ABC):
    """Embeddings and the final linear layer are as in the Transformer, so that only what lies between them differs."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        if not config.encoder_layers or not config.decoder_layers:
            raise DijiError(f"architecture={config.architecture} only translates: it needs layers on both sides")
        self.config, width = config, config.d_model
        self.embedding = self.source_embedding = embedding_table(config.vocab_size, width, width**-0.5)
        if not config.share_embeddings:
            self.source_embedding = embedding_table(config.vocab_size, width, width**-0.5)
        self.embedding_scale = math.sqrt(width) if config.scale_embeddings else 1.0
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(width, config.vocab_size, config.output_bias)
        if config.tie_output:
            self.output.weight = self.embedding.weight

    @abstractmethod
    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        """Read `(batch, sources)` ids, padded on the right, and give the decoder's first state."""

    @abstractmethod
    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        """Read `(batch, targets)` more ids: a whole sentence in training, and one at a time in search."""

    def forward(self, source: Tensor, target: Tensor, source_real: Tensor | None = None) -> Tensor:
        """Logits `(batch, targets, vocab)` for the token after each of `target`'s."""
        real = torch.ones_like(source, dtype=torch.bool) if source_real is None else source_real
        memory, state = self.encode(source, real)
        return self.logits(self.decode(target, state, memory).hidden)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden) * self.config.output_scale)

    def embed(self, tokens: Tensor, table: nn.Embedding) -> Tensor:
        return self.dropout(table(tokens) * self.embedding_scale)


def one_vector(vector: Tensor) -> Memory:
    """The memory of a model that has no attention."""
    return Memory(vector[:, None, :0], vector[:, None], vector.new_ones(len(vector), 1, dtype=torch.bool))


def with_history(history: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The last few vectors followed by the new ones, and the last few of those. All are `(batch, seq, width)`."""
    whole = torch.cat([history.to(x.dtype), x], dim=1)
    return whole, whole[:, x.shape[1] :]
