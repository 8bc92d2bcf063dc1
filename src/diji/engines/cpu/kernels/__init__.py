"""The Numba kernels. They know operations, never architectures, and trust every address that they are given."""
