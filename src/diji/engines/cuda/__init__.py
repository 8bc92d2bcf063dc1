"""The CUDA engine: a recorded model as Triton kernels and cuBLAS products, replayed as graphs."""
