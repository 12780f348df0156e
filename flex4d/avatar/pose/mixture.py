"""A mixture of Student's t distributions with full covariances, as a term of a least-squares problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

DEGREES_OF_FREEDOM = 5  # few, so that a rare pose costs only the logarithm of its distance


class Fit(NamedTuple):
    """How each of K components explains each of N points."""

    log_densities: np.ndarray  # (N, K) with the components' shares, up to a constant
    whitened: np.ndarray  # (K, N, D) the points' offsets, in standard deviations
    tail_weights: np.ndarray  # (N, K) about 1 near a component, and less the farther from it


@dataclass(frozen=True, eq=False)
class Mixture:
    shares: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    covariances: np.ndarray  # (K, D, D)

    @cached_property
    def whitening(self) -> np.ndarray:
        """(K, D, D) lower triangular, so that each row is a value's residual given those before it."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances))

    def widened(self, sigmas: np.ndarray | float) -> Mixture:
        """The same after independent noise on each value."""
        return Mixture(self.shares, self.means, self.covariances + np.eye(self.means.shape[1]) * np.square(sigmas))

    def fit(self, points: np.ndarray) -> Fit:
        whitened = (points - self.means[:, None]) @ self.whitening.mT
        spread = DEGREES_OF_FREEDOM + np.einsum("knd,knd->nk", whitened, whitened)
        power = DEGREES_OF_FREEDOM + points.shape[1]
        log_scales = np.log(self.shares) + np.log(self.whitening.diagonal(0, 1, 2)).sum(1)
        return Fit(log_scales - power / 2 * np.log(spread), whitened, power / spread)

    def responsibilities(self, points: np.ndarray) -> np.ndarray:
        """(N, K) the probability that each point came from each component."""
        return softmax(self.fit(points).log_densities, 1)

    def normal_equations(
        self, points: np.ndarray, responsibilities: np.ndarray, given: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian (N, D, D) and gradient (N, D) of the negative log density, given the first `given` values."""
        fit = self.fit(points)
        weights = responsibilities * fit.tail_weights
        rows = self.whitening[:, given:]
        hessian = np.tensordot(weights, rows.mT @ rows, 1)
        return hessian, np.einsum("nk,knd->nd", weights, fit.whitened[..., given:] @ rows)
