"""Per-camera affine colour maps, which take up differences in exposure and white balance during the fit only."""

import numpy as np

_RATE = 4e-3
_STIFFNESS = 0.01  # pulls each map back towards none, so that it does not soak up what the splats should explain


class ColourMaps:
    """The real cameras' maps average to no change, so that the actor keeps their colours."""

    def __init__(self, is_real: np.ndarray) -> None:
        self._anchors = is_real / is_real.sum() if is_real.any() else np.full(len(is_real), 1 / len(is_real))
        self._changes, self._first, self._second = np.zeros((3, len(is_real), 3, 4))
        self._steps = np.zeros(len(is_real))

    def __getitem__(self, camera: int) -> np.ndarray:
        """[3, 4], applied to colour multiplied by alpha, then alpha."""
        return np.eye(3, 4) + self._changes[camera] - np.tensordot(self._anchors, self._changes, 1)

    def descend(self, camera: int, gradient: np.ndarray, rate_scale: float) -> None:
        """One step of Adam."""
        gradient = gradient * (1 - self._anchors[camera]) + _STIFFNESS * self._changes[camera]
        self._steps[camera] += 1
        self._first[camera] += 0.1 * (gradient - self._first[camera])
        self._second[camera] += 0.01 * (gradient**2 - self._second[camera])
        first, second = (
            m[camera] / (1 - b ** self._steps[camera]) for m, b in ((self._first, 0.9), (self._second, 0.99))
        )
        self._changes[camera] -= _RATE * rate_scale * first / (np.sqrt(second) + 1e-12)
