"""Each splat's colour towards the camera, and the gradients back, for a group of sixteen."""

from typing import Any

import numpy as np

from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import broadcast, maximum, sqrt, where
from flex4d.splats import harmonics
from flex4d.splats.columns import MEAN, SH
from flex4d.splats.raster.cpu.project import RED, dot, get3, put3

_DC = harmonics.DC
_basis = inline(harmonics.basis)
_basis_gradients = inline(harmonics.basis_gradients)


@inline
def _direction(splats: np.ndarray, camera: np.ndarray) -> Any:
    """The unit vector from the eye, and 1 / the distance."""
    x, y, z = get3(splats, MEAN)
    x, y, z = x - camera[6, 0], y - camera[6, 1], z - camera[6, 2]
    inverse_distance = 1 / sqrt(maximum(x * x + y * y + z * z, 1e-24))
    return x * inverse_distance, y * inverse_distance, z * inverse_distance, inverse_distance


@kernel
def shade(splats: np.ndarray, coefficients: int, camera: np.ndarray, ellipses: np.ndarray) -> None:
    """Fill the colours of a group of ellipses."""
    x, y, z, _ = _direction(splats, camera)
    values = _basis(x, y, z)
    r, g, b = get3(splats, SH)
    r, g, b = r * _DC + 0.5, g * _DC + 0.5, b * _DC + 0.5
    for k in range(1, coefficients):
        term = get3(splats, SH + 3 * k)
        value = values[k - 1]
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
    colour = get3(ellipses, RED)
    d = get3(moments, RED)
    r, g, b = where(colour[0] > 0, d[0], 0), where(colour[1] > 0, d[1], 0), where(colour[2] > 0, d[2], 0)
    put3(d_splats, SH, (r * _DC, g * _DC, b * _DC))
    if coefficients == 1:
        return
    x, y, z, inverse_distance = _direction(splats, camera)
    values = _basis(x, y, z)
    gradients = _basis_gradients(x, y, z)
    dx = dy = dz = broadcast(0)
    for k in range(1, coefficients):
        value = values[k - 1]
        gradient = gradients[k - 1]
        d_value = dot(get3(splats, SH + 3 * k), (r, g, b))
        put3(d_splats, SH + 3 * k, (r * value, g * value, b * value))
        dx, dy, dz = dx + d_value * gradient[0], dy + d_value * gradient[1], dz + d_value * gradient[2]
    radial = dot((dx, dy, dz), (x, y, z))
    mx, my, mz = get3(d_splats, MEAN)
    dx, dy, dz = (
        (dx - radial * x) * inverse_distance,
        (dy - radial * y) * inverse_distance,
        (dz - radial * z) * inverse_distance,
    )
    put3(d_splats, MEAN, (mx + dx, my + dy, mz + dz))
