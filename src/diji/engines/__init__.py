"""Engines run a model: `eager` is PyTorch and the reference; `cpu` replays it as int8 kernels."""
