"""Convolutional sequence to sequence learning (Gehring et al. 2017)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from diji.models.ancestor import Ancestor, Decoded, Memory, State, with_history
from diji.models.config import ModelConfig
from diji.nn.positions import embedding_table

HALF = math.sqrt(0.5)
"""Keeps the variance of a sum of two. The model has no normalisation, and relies on such factors instead."""


class GatedConvolution(nn.Module):
    """A ⊗ σ(B), where [A; B] is a linear map of `size` neighbouring vectors. The output is `size - 1` shorter."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(width, 2 * width, size)
        reach = math.sqrt(3 * 4 * (1 - dropout) / (size * width))  # the gate leaves a quarter of the variance
        nn.init.uniform_(self.convolution.weight, -reach, reach)

    def forward(self, x: Tensor) -> Tensor:
        windows = x.unfold(1, self.convolution.kernel_size[0], 1).flatten(2)  # one product is faster than Conv1d's call
        return functional.glu(functional.linear(windows, self.convolution.weight.flatten(1), self.convolution.bias))


class DotAttention(nn.Module):
    """d_i = W h_i + g_i and a_ij = softmax_j(d_i · z_j). The context is Σ_j a_ij (z_j + e_j)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, h: Tensor, g: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        d = (self.query(h) + g) * HALF
        context, weights = memory.attend(memory.by_source(d) @ memory.keys.mT, d)
        return self.output(context), weights


class ConvS2S(Ancestor):
    """A stack of n layers sees n (kernel_size - 1) + 1 tokens, and nothing beyond them but through attention."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, shape = config.d_model, (config.d_model, config.kernel_size, config.dropout)
        self.source_positions, self.positions = (embedding_table(config.max_length, width, width**-0.5) for _ in "st")
        self.encoder_input, self.encoder_output = nn.Linear(width, width), nn.Linear(width, width)
        self.encoder = nn.ModuleList(GatedConvolution(*shape) for _ in range(config.encoder_layers))
        self.decoder_input, self.decoder_output = nn.Linear(width, width), nn.Linear(width, width)
        self.decoder = nn.ModuleList(GatedConvolution(*shape) for _ in range(config.decoder_layers))
        self.attention = nn.ModuleList(DotAttention(width) for _ in range(config.decoder_layers))

    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        places, reach = torch.arange(source.shape[1], device=source.device), self.config.kernel_size - 1
        e = self.embed(source, self.source_embedding) + self.source_positions(places)
        x = self.encoder_input(e)
        for layer in self.encoder:
            padded = functional.pad(self.dropout(x) * real[..., None], (0, 0, reach // 2, reach - reach // 2))
            x = self._added(x, layer(padded))
        z = self.encoder_output(x)
        share = 1 / self.config.decoder_layers  # every attention sends the encoder a gradient, so take their mean
        z = share * z + (1 - share) * z.detach()
        histories = (x.new_zeros(len(x), reach, x.shape[-1]),) * self.config.decoder_layers
        scale = HALF * real.sum(dim=1).to(z.dtype).sqrt()[:, None, None]  # a mean of m values is √m times smaller
        return Memory(z, (z + e) * scale, real), (source.new_zeros(len(source), 1), *histories)

    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        """The state is the position, and each layer's last inputs: padding on the left alone hides the future."""
        places = state[0] + torch.arange(target.shape[1], device=target.device)
        g = self.embed(target, self.embedding) + self.positions(places)
        x, histories, attention = self.decoder_input(g), [], []
        for layer, attend, before in zip(self.decoder, self.attention, state[1:], strict=True):
            recent, after = with_history(before, self.dropout(x))
            context, weights = attend(h := layer(recent), g, memory)
            x = self._added(x, (h + context) * HALF)
            histories.append(after)
            attention.append(weights)
        return Decoded(self.decoder_output(x), (places[:, -1:] + 1, *histories), torch.stack(attention, dim=1))

    def _added(self, x: Tensor, y: Tensor) -> Tensor:
        return (x + y) * HALF if self.config.residual else y
