"""What is known of a focal length, which is in units of the picture's longer side."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

_SEARCH_SIGMAS = 3.5
_TOLERANCE = 0.01  # of the logarithm
_STEP = 0.08  # likewise, over which a curvature is measured
# Lens distortion, a rolling shutter and drift are common to many corners, so that all count as only a few.
_INDEPENDENT_CORNERS = 30


class Focal(NamedTuple):
    length: float
    sigma: float
    """Of the length's logarithm. 0 if the user has stated it, and infinite if nothing is known."""


def fused(estimates: Iterable[Focal]) -> Focal:
    """Of independent estimates, the first of which says something."""
    lengths, sigmas = np.transpose(list(estimates))
    if sigmas[0] == 0:
        return Focal(float(lengths[0]), 0)
    weights = sigmas**-2.0
    return Focal(float(np.exp(np.average(np.log(lengths), weights=weights))), float(weights.sum() ** -0.5))


def best_focal(error: Callable[[float], float], prior: Focal) -> Focal:
    """The likeliest, given the typical reprojection `error` of the best fit at any length."""
    if not prior.sigma:
        return prior

    @cache
    def cost(change: float) -> float:
        return _INDEPENDENT_CORNERS * np.log(error(prior.length * np.exp(change))) + (change / prior.sigma) ** 2 / 2

    reach = _SEARCH_SIGMAS * prior.sigma
    best = minimize_scalar(cost, bounds=(-reach, reach), options={"xatol": _TOLERANCE}).x
    curvature = (cost(best - _STEP) + cost(best + _STEP) - 2 * cost(best)) / _STEP**2
    return Focal(float(prior.length * np.exp(best)), float(max(curvature, prior.sigma**-2) ** -0.5))
