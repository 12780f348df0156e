"""How far clothes and hair stand off a fitted body: a Gaussian prior on the surface's offsets.

It is a mean, a few modes that tie distant places together, and a smooth residual whose size varies over the body.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file
from scipy import sparse
from scipy.spatial import KDTree

from flex4d.bodies.model import BodyModel

WEIGHTS = Path(__file__).with_name("clothing.safetensors")
_FUR_SIGMA = 0.012  # metres

Operator = Callable[[np.ndarray], np.ndarray]


class Clothing(NamedTuple):
    """In metres, at each of some vertices."""

    mean: np.ndarray  # (V,)
    sigmas: np.ndarray  # (V,) of the residual
    modes: np.ndarray  # (V, K) one standard deviation of each

    def extended(self, sigmas: np.ndarray) -> Clothing:
        """With more vertices, whose offsets have a residual and nothing else."""
        more = len(sigmas)
        return Clothing(
            np.pad(self.mean, (0, more)), np.r_[self.sigmas, sigmas], np.pad(self.modes, ((0, more), (0, 0)))
        )


def read_clothing(body: BodyModel, path: Path) -> Clothing:
    """At the body's vertices, from a file that holds it at places on the template's left half."""
    table = {name: array.astype(np.float32) for name, array in load_file(path).items()}
    x, y, z = body.vertices.T
    rows = KDTree(table["places"]).query(np.c_[np.abs(x), y, z])[1]
    return Clothing(*(table[name][rows] for name in Clothing._fields))


@cache
def load_clothing(body: BodyModel) -> Clothing:
    """An animal's shape already holds its fur, so all that is left of that is a residual."""
    if body.is_dressed:
        return read_clothing(body, WEIGHTS)
    count = len(body.vertices)
    return Clothing(np.zeros(count), np.full(count, _FUR_SIGMA), np.zeros((count, 0)))


class LowRankPrecision:
    """The inverse of R + M Mᵀ, given the modes M (V, K) and the sparse inverse of R. It multiplies with `@`."""

    def __init__(self, residual: sparse.csr_array, modes: np.ndarray) -> None:
        self.residual = residual
        self._weighted = residual @ modes.astype(float)
        self._core = np.eye(modes.shape[1]) + modes.T @ self._weighted
        self._inverse_core = np.linalg.inv(self._core)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return self.residual @ values - self._weighted @ (self._inverse_core @ (self._weighted.T @ values))

    def solver(self, solve_sparse: Operator) -> Operator:
        """A solver for this plus a matrix D, from one for `residual` plus D, by Woodbury's identity."""
        solved = solve_sparse(self._weighted)
        inverse = np.linalg.inv(self._core - self._weighted.T @ solved)
        return lambda right: solve_sparse(right) + solved @ (inverse @ (solved.T @ right))
