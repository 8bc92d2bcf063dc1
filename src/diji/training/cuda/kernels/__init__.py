"""Triton kernels for gradients and updates, in the manner of the CUDA engine's."""
