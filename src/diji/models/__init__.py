"""Whole models, and the configuration that describes them. `config` imports no PyTorch."""
