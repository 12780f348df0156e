"""The loss and the optimiser: numba kernels for a CPU, and torch for a GPU."""
