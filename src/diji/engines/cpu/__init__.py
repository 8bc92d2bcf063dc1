"""The int8 CPU engine: record the module once, turn the record into instructions, and replay those in Numba."""
