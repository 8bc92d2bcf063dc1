"""The elementwise functions that a record can hold. Compiled kernels know them by these numbers."""

ADD, MULTIPLY, SCALE, RELU, GELU, GELU_TANH, SWISH, TANH = range(8)
