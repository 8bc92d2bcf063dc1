"""The Numba kernels for everything in a training step but its matrix products, which PyTorch computes."""
