"""Real spherical harmonics up to degree 3, in the order and with the signs of 3D Gaussian splatting.

The two polynomial tables are plain arithmetic, so that NumPy, torch and the numba kernels all run the same code.
"""

from typing import Any

import numpy as np

DC = 0.28209479177387814
"""A splat's colour is 0.5 + DC × its first coefficient, plus the terms that depend on the view."""

_A = (3 / (4 * np.pi)) ** 0.5
_B, _C = (15 / (4 * np.pi)) ** 0.5, (5 / (16 * np.pi)) ** 0.5
_D, _E = (35 / (32 * np.pi)) ** 0.5, (105 / (4 * np.pi)) ** 0.5
_F, _G = (21 / (32 * np.pi)) ** 0.5, (7 / (16 * np.pi)) ** 0.5


def basis(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 15 functions after the constant one, at a unit direction."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        *(-_A * y, _A * z, -_A * x),
        *(_B * x * y, -_B * y * z, _C * (3 * zz - 1), -_B * x * z, _B / 2 * (xx - yy)),
        *(-_D * y * (3 * xx - yy), _E * x * y * z, -_F * y * (5 * zz - 1), _G * z * (5 * zz - 3)),
        *(-_F * x * (5 * zz - 1), _E / 2 * z * (xx - yy), -_D * x * (xx - 3 * yy)),
    )


def basis_gradients(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The derivatives of each function of `basis` along x, y and z."""
    xx, yy, zz, o = x * x, y * y, z * z, 0 * x
    return (
        (o, o - _A, o),
        (o, o, o + _A),
        (o - _A, o, o),
        (_B * y, _B * x, o),
        (o, -_B * z, -_B * y),
        (o, o, 6 * _C * z),
        (-_B * z, o, -_B * x),
        (_B * x, -_B * y, o),
        (-6 * _D * x * y, -3 * _D * (xx - yy), o),
        (_E * y * z, _E * x * z, _E * x * y),
        (o, -_F * (5 * zz - 1), -10 * _F * y * z),
        (o, o, _G * (15 * zz - 3)),
        (-_F * (5 * zz - 1), o, -10 * _F * x * z),
        (_E * x * z, -_E * y * z, _E / 2 * (xx - yy)),
        (-3 * _D * (xx - yy), 6 * _D * x * y, o),
    )


def rotation_matrix(rotation: np.ndarray, count: int) -> np.ndarray:
    """[count, count]: maps a splat's coefficients to those that it has after turning by `rotation` [3, 3]."""
    directions = np.random.default_rng(0).normal(size=(3, 48))
    directions /= np.linalg.norm(directions, axis=0)
    turned, original = (np.stack(basis(*d), 1)[:, : count - 1] for d in (directions, rotation.T @ directions))
    matrix = np.eye(count)
    matrix[1:, 1:] = np.linalg.pinv(turned) @ original
    return matrix
