"""The CPU rasteriser: numba kernels with gsplat's conventions."""
