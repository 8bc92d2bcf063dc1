"""The Transformer's blocks as plain PyTorch modules. They take and return `(batch, seq, d_model)`."""

from diji.nn.attention import Attend, KeysValues, MultiHeadAttention, attend, attention_weights, fused_attend
from diji.nn.block import Block
from diji.nn.cache import KeyValueCache
from diji.nn.feedforward import FeedForward
from diji.nn.layout import PADDING, Layout
from diji.nn.norm import Residual, make_norm
from diji.nn.positions import LearnedPositions, RelativeBias, RotaryPositions, SinusoidalPositions

__all__ = [
    "PADDING",
    "Attend",
    "Block",
    "FeedForward",
    "KeyValueCache",
    "KeysValues",
    "Layout",
    "LearnedPositions",
    "MultiHeadAttention",
    "RelativeBias",
    "Residual",
    "RotaryPositions",
    "SinusoidalPositions",
    "attend",
    "attention_weights",
    "fused_attend",
    "make_norm",
]
