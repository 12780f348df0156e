"""Each splat's colour towards the camera, and the gradients back, for a group of sixteen."""

from typing import Any

import numpy as np

from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import maximum, spread, sqrt, where
from flex4d.splats import harmonics
from flex4d.splats.raster.cpu.project import MEAN, RED, SH, dot, get3, put3

_DC = harmonics.DC
_basis, _basis_slopes = inline(harmonics.basis), inline(harmonics.basis_slopes)


@inline
def _direction(splats: np.ndarray, camera: np.ndarray) -> Any:
    """The unit vector from the eye, and 1 / the distance."""
    x, y, z = get3(splats, MEAN)
    x, y, z = x - camera[6, 0], y - camera[6, 1], z - camera[6, 2]
    near = 1 / sqrt(maximum(x * x + y * y + z * z, 1e-24))
    return x * near, y * near, z * near, near


@kernel
def shade(splats: np.ndarray, coefficients: int, camera: np.ndarray, ellipses: np.ndarray) -> None:
    """Fill the colours of a group of ellipses."""
    x, y, z, _ = _direction(splats, camera)
    values = _basis(x, y, z)
    r, g, b = get3(splats, SH)
    r, g, b = r * _DC + 0.5, g * _DC + 0.5, b * _DC + 0.5
    for k in range(1, coefficients):
        term, value = get3(splats, SH + 3 * k), values[k - 1]
        r, g, b = r + term[0] * value, g + term[1] * value, b + term[2] * value
    put3(ellipses, RED, (maximum(r, 0), maximum(g, 0), maximum(b, 0)))


@kernel
def shade_backward(
    splats: np.ndarray,
    coefficients: int,
    camera: np.ndarray,
    ellipses: np.ndarray,
    moments: np.ndarray,
    d_splats: np.ndarray,
) -> None:
    """Fills the gradients of the harmonics, and adds to those of the means."""
    colour, d = get3(ellipses, RED), get3(moments, RED)
    r, g, b = where(colour[0] > 0, d[0], 0), where(colour[1] > 0, d[1], 0), where(colour[2] > 0, d[2], 0)
    put3(d_splats, SH, (r * _DC, g * _DC, b * _DC))
    if coefficients == 1:
        return
    x, y, z, near = _direction(splats, camera)
    values, slopes = _basis(x, y, z), _basis_slopes(x, y, z)
    dx = dy = dz = spread(0)
    for k in range(1, coefficients):
        value, slope, pull = values[k - 1], slopes[k - 1], dot(get3(splats, SH + 3 * k), (r, g, b))
        put3(d_splats, SH + 3 * k, (r * value, g * value, b * value))
        dx, dy, dz = dx + pull * slope[0], dy + pull * slope[1], dz + pull * slope[2]
    outward, (mx, my, mz) = dot((dx, dy, dz), (x, y, z)), get3(d_splats, MEAN)
    dx, dy, dz = (dx - outward * x) * near, (dy - outward * y) * near, (dz - outward * z) * near
    put3(d_splats, MEAN, (mx + dx, my + dy, mz + dz))
