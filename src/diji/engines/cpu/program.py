"""A recorded model: its programs and packed weights. Running one needs neither PyTorch nor the checkpoint."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from diji.engines.cpu.memory import Bytes


class Cache(BaseModel):
    """The shape of the keys and values that a program keeps."""

    layers: int = 0
    heads: int = 0
    page_bytes: int = 0


class Program(BaseModel):
    """A stack, then its tail: the vocabulary head or, for an encoder that feeds a decoder, the memory's projections."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    instructions: bytes
    stack_length: int
    """How many instructions come before the tail."""
    output: int
    """Where in a row the stack leaves its result."""
    row_bytes: int
    widest: int
    """The most values that one instruction takes from a row."""
    vocabulary: int
    """Token ids must be below this."""
    cache: Cache
    memory: Cache


class Plan(BaseModel):
    encoder: Program | None
    decoder: Program | None
    d_model: int
    vocabulary: int
    """The logits for each token: a classifier's labels, and 0 for a model that only embeds."""
    max_length: int
    paired: bool = False
    divergence: float | None = None
    """The mean KL divergence from float32 on a short text, if that was measured."""


@dataclass
class Recording:
    plan: Plan
    weights: Bytes
    """Read at every step."""
    tables: Bytes
    """Embeddings and positions, of which a step reads a few rows."""
