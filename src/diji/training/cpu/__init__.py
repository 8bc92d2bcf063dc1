"""Training on the CPU: record the module once, derive its backward pass, and replay both on each core."""
