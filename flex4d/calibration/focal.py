"""What is known of a focal length, which is in units of the picture's longer side."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

_STEP = 0.07  # of the logarithm, between the lengths that are tried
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
    """The likeliest, given the typical reprojection `error` of the best fit at any length.

    Each length that is tried is near the last, as a bundle adjustment that starts far from its answer can fold up.
    """
    if not prior.sigma:
        return prior

    @cache
    def cost(steps: int) -> float:
        change = steps * _STEP
        return _INDEPENDENT_CORNERS * np.log(error(prior.length * np.exp(change))) + (change / prior.sigma) ** 2 / 2

    way = -1 if cost(0) > cost(-1) else 1
    best = 0
    while cost(best + way) < cost(best):
        best += way
    curvature = cost(best - 1) + cost(best + 1) - 2 * cost(best) + 1e-9
    vertex = best + (cost(best - 1) - cost(best + 1)) / (2 * curvature)
    return Focal(float(prior.length * np.exp(vertex * _STEP)), float(min(_STEP / np.sqrt(curvature), prior.sigma)))
