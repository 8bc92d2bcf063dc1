"""Four ways to tell attention where tokens stand. Positions come in as data, `(batch or 1, seq)`."""

import math

import torch
from torch import Tensor, nn

from diji.errors import DijiError


def embedding_table(rows: int, width: int, std: float) -> nn.Embedding:
    weight = torch.empty(rows, width)
    if not weight.is_meta:  # sampling on the meta device would import PyTorch's compiler
        weight.normal_(std=std)
    return nn.Embedding.from_pretrained(weight, freeze=False)


class SinusoidalPositions(nn.Module):
    """PE(pos, 2i) = sin(pos / 10000^(2i/d_model)) and PE(pos, 2i+1) = its cosine, to add to the embeddings.

    Without `interleaved`, all sines come first and then all cosines. With `endpoint`, the slowest wave has a
    frequency of exactly 1/10000. `offset` is added to each position.
    """

    def __init__(self, d_model: int, *, interleaved: bool = True, endpoint: bool = False, offset: int = 0) -> None:
        super().__init__()
        self.d_model, self.interleaved, self.endpoint, self.offset = d_model, interleaved, endpoint, offset

    def forward(self, positions: Tensor) -> Tensor:
        waves = torch.arange(math.ceil(self.d_model / 2), device=positions.device)
        frequencies = 10000 ** -(waves / (len(waves) - 1 if self.endpoint else self.d_model / 2))
        angles = (positions[..., None] + self.offset) * frequencies
        both = torch.stack([angles.sin(), angles.cos()], dim=-1 if self.interleaved else -2)
        return both.flatten(-2)[..., : self.d_model]


class LearnedPositions(nn.Module):
    """One trained vector for each position, to add to the embeddings. The first `offset` rows go unused.

    BERT also adds a vector for the token's type, of `types`. All tokens of a single text have the first.
    """

    def __init__(self, d_model: int, max_length: int, *, offset: int = 0, types: int = 0) -> None:
        super().__init__()
        self.table, self.offset = embedding_table(max_length + offset, d_model, std=0.02), offset
        self.types = embedding_table(types, d_model, std=0.02) if types else None

    def forward(self, positions: Tensor) -> Tensor:
        vectors = self.table(positions + self.offset)
        return vectors if self.types is None else vectors + self.types.weight[0]


class RotaryPositions(nn.Module):
    """Turns pairs of features by an angle that grows with the position (Su et al. 2021).

    The product of a turned query and a turned key then depends on their distance alone. The first `width` features
    turn, all by default. Feature i is paired with i + width/2 or, if `interleaved`, with its neighbour.

    `stretch` makes every wave that much longer. With a `ramp`, as in Llama 3, only waves longer than its second length
    are stretched in full, and those shorter than its first not at all.
    """

    def __init__(
        self,
        d_k: int,
        *,
        base: float = 10000.0,
        width: int | None = None,
        interleaved: bool = False,
        stretch: float = 1.0,
        ramp: tuple[float, float] | None = None,
    ) -> None:
        super().__init__()
        self.d_k, self.base, self.width, self.interleaved = d_k, base, width or d_k, interleaved
        self.stretch, self.ramp = stretch, ramp
        if self.width % 2 or self.width > d_k:
            raise DijiError(f"rotary positions turn pairs, so they need an even width up to {d_k}, not {self.width}")

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """`x` is `(batch, heads, seq, d_k)`. Each pair (a, b) becomes (a cos - b sin, b cos + a sin)."""
        features = torch.arange(self.d_k, device=positions.device)
        half = self.width // 2
        turned = features[: self.width]
        first, second = turned.view(half, 2).T if self.interleaved else turned.view(2, half)
        partner, frequencies = features.clone(), torch.zeros(self.d_k, device=positions.device)
        partner[first], partner[second] = second, first
        frequencies[second] = self._stretched(1 / self.base ** (features[:half] / half))
        frequencies[first] = -frequencies[second]  # gives the sine its minus sign
        angles = positions[:, None, :, None] * frequencies
        return x * angles.cos().to(x.dtype) + x[..., partner] * angles.sin().to(x.dtype)

    def _stretched(self, frequencies: Tensor) -> Tensor:
        if self.ramp is None:
            return frequencies / self.stretch
        fast, slow = (2 * math.pi / length for length in self.ramp)
        return torch.lerp(frequencies / self.stretch, frequencies, ((frequencies - slow) / (fast - slow)).clamp(0, 1))


class RelativeBias(nn.Module):
    """T5's trained score for each head and distance: exact when near, in logarithmic buckets when far."""

    def __init__(self, heads: int, *, buckets: int = 32, reach: int = 128, bidirectional: bool = True) -> None:
        super().__init__()
        if reach <= buckets // (4 if bidirectional else 2):
            raise DijiError(f"a reach of {reach} leaves nothing for half of {buckets} buckets: raise it, or take fewer")
        self.table = embedding_table(buckets, heads, std=0.02)
        self.reach, self.bidirectional = reach, bidirectional

    def forward(self) -> Tensor:
        """`(heads, 2 * reach + 1)`, for `Layout.bias`."""
        offsets = torch.arange(-self.reach, self.reach + 1, device=self.table.weight.device)
        buckets = self.table.num_embeddings // (2 if self.bidirectional else 1)
        distance = offsets.abs() if self.bidirectional else (-offsets).clamp(min=0)
        exact = buckets // 2
        far = torch.log(distance.clamp(min=exact) / exact) / math.log(self.reach / exact) * (buckets - exact)
        bucket = torch.where(distance < exact, distance, (exact + far.long()).clamp(max=buckets - 1))
        if self.bidirectional:
            bucket = bucket + buckets * (offsets > 0)
        return self.table(bucket).T
