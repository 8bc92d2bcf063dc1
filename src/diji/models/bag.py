"""A feed-forward translator: Bengio et al.'s (2003) language model, also shown a bag of the source's tokens."""

import torch
from torch import Tensor, nn

from diji.errors import DijiError
from diji.models.ancestor import Ancestor, Decoded, Memory, State, one_vector, with_history
from diji.models.config import ModelConfig
from diji.nn import FeedForward


class BagOfWords(Ancestor):
    """next = FFN(W [Σ source embeddings; the last `kernel_size` target embeddings]).

    A sum has no order, so 我打你 and 你打我 are one and the same input.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.encoder_layers != 1:
            raise DijiError("ffn's encoder is one sum, and has no layers: set decoder_layers instead")
        width = config.d_model
        self.mix = nn.Linear((1 + config.kernel_size) * width, width)
        self.layers = nn.ModuleList(
            FeedForward(width, config.activation, ratio=config.ff_ratio, d_ff=config.d_ff, bias=config.ff_bias)
            for _ in range(config.decoder_layers)
        )

    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        words = self.embed(source, self.source_embedding) * real[..., None]
        bag = words.sum(dim=1) / real.sum(dim=1, keepdim=True).to(words.dtype).sqrt()  # as large for any length
        return one_vector(bag), (bag.new_zeros(len(bag), self.config.kernel_size - 1, bag.shape[-1]),)

    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        recent, history = with_history(state[0], self.embed(target, self.embedding))
        windows = recent.unfold(1, self.config.kernel_size, 1).flatten(2)
        bags = memory.values.expand(-1, memory.by_source(windows).shape[1], -1).reshape(*target.shape, -1)
        x = self.mix(torch.cat([bags, windows], dim=-1))
        for layer in self.layers:
            x = x + self.dropout(layer(x))
        return Decoded(x, (history,))
