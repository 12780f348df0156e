"""Each splat's colour towards the camera, and the gradients back. Sixteen splats at a time."""

from typing import Any

import numpy as np

from flex4d.splats import harmonics
from flex4d.splats.lanes import WIDTH, inline, kernel, maximum, spread, sqrt, where
from flex4d.splats.raster.project import RED, dot, load_vectors, store_vectors

_DC = harmonics.DC
_basis, _basis_slopes = inline(harmonics.basis), inline(harmonics.basis_slopes)


@inline
def _direction(means: np.ndarray, row: int, eye: np.ndarray) -> Any:
    """The unit vector from the eye, and 1 / the distance."""
    x, y, z = load_vectors(means, row, 0)
    x, y, z = x - eye[0], y - eye[1], z - eye[2]
    near = 1 / sqrt(maximum(x * x + y * y + z * z, 1e-24))
    return x * near, y * near, z * near, near


@kernel
def shade(means: np.ndarray, sh: np.ndarray, eye: np.ndarray, ellipses: np.ndarray, start: int, stop: int) -> None:
    """Fill the colours of some rows of `ellipses`. `sh` is [N, 3 × coefficients]."""
    for row in range(start, stop, WIDTH):
        x, y, z, _ = _direction(means, row, eye)
        values = _basis(x, y, z)
        r, g, b = load_vectors(sh, row, 0)
        r, g, b = r * _DC + 0.5, g * _DC + 0.5, b * _DC + 0.5
        for k in range(1, sh.shape[1] // 3):
            term, value = load_vectors(sh, row, 3 * k), values[k - 1]
            r, g, b = r + term[0] * value, g + term[1] * value, b + term[2] * value
        store_vectors(ellipses, row, RED, (maximum(r, 0), maximum(g, 0), maximum(b, 0)))


@kernel
def shade_backward(
    means: np.ndarray,
    sh: np.ndarray,
    eye: np.ndarray,
    ellipses: np.ndarray,
    d_ellipses: np.ndarray,
    d_means: np.ndarray,
    d_sh: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fills `d_sh`, and adds to `d_means`."""
    for row in range(start, stop, WIDTH):
        colour, d = load_vectors(ellipses, row, RED), load_vectors(d_ellipses, row, RED)
        r, g, b = where(colour[0] > 0, d[0], 0), where(colour[1] > 0, d[1], 0), where(colour[2] > 0, d[2], 0)
        store_vectors(d_sh, row, 0, (r * _DC, g * _DC, b * _DC))
        if sh.shape[1] == 3:
            continue
        x, y, z, near = _direction(means, row, eye)
        values, slopes = _basis(x, y, z), _basis_slopes(x, y, z)
        dx = dy = dz = spread(0)
        for k in range(1, sh.shape[1] // 3):
            value, slope, pull = values[k - 1], slopes[k - 1], dot(load_vectors(sh, row, 3 * k), (r, g, b))
            store_vectors(d_sh, row, 3 * k, (r * value, g * value, b * value))
            dx, dy, dz = dx + pull * slope[0], dy + pull * slope[1], dz + pull * slope[2]
        outward, (mx, my, mz) = dot((dx, dy, dz), (x, y, z)), load_vectors(d_means, row, 0)
        dx, dy, dz = (dx - outward * x) * near, (dy - outward * y) * near, (dz - outward * z) * near
        store_vectors(d_means, row, 0, (mx + dx, my + dy, mz + dz))
