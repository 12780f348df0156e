"""The linear system of a Gauss-Newton step, to which each term of the body fit adds."""

from dataclasses import dataclass

import numpy as np


@dataclass
class NormalEquations:
    """The normal equations of each frame by itself, and the keypoints with their Jacobian."""

    hessian: np.ndarray  # (T, N, N)
    gradient: np.ndarray  # (T, N)
    keypoints: np.ndarray  # (T, K, 3)
    jacobian: np.ndarray  # (T, K, 3, N)

    def add(self, jacobian: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> None:
        """Residuals (T, M) with their Jacobian (T, M, N)."""
        weighted = (jacobian * weights[..., None]).swapaxes(1, 2)
        self.hessian += weighted @ jacobian
        self.gradient += (weighted @ errors[..., None])[..., 0]
