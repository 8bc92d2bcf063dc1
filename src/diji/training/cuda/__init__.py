"""Training on a GPU: the CUDA engine's forward pass, a backward pass of its own and a fused optimiser, as graphs."""
