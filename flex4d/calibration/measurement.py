"""A subject as one camera sees it at its true size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flex4d.views import Views

_FLOOR_QUANTILE = 0.3  # of the lowest point's heights, since a jump lifts it


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Of some frames. Places are metres from where the camera then stands, with +Z up."""

    frames: np.ndarray
    """[N]"""
    middles: np.ndarray
    """[N, 3]"""
    start: np.ndarray
    """[3]: a point in the subject, in the first of the frames."""
    soles: np.ndarray
    """[N, K, 3] points that stay where they are while they touch the floor."""
    floor: float
    """The floor's height, for a camera that keeps its own."""
    is_floor_seen: bool
    """If not, the subject is taken to stand."""
    joints: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 3)))
    """[N, J, 3] if a body was fitted..."""
    parents: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """...and [J] the joint that each hangs from."""
    upright: np.ndarray | None = None
    """[3]: the way in which that body rises while it stands."""
    is_striding: bool = False
    """Its feet pass each other."""

    @property
    def has_body(self) -> bool:
        return len(self.joints) > 0

    @property
    def lowest(self) -> np.ndarray:
        """[N, 3] of the soles."""
        return self.soles[np.arange(len(self.soles)), self.soles[..., 2].argmin(1)]

    def floor_under(self, heights: np.ndarray) -> float:
        """The floor's height, if the camera's are these [N]."""
        return self.floor + _low(self.lowest[:, 2] + heights) - _low(self.lowest[:, 2])

    def transformed(self, matrix: np.ndarray) -> Measurement:
        """Turned a little about the camera, or scaled, by a matrix [3, 3]."""
        turned = {name: getattr(self, name) @ matrix.T for name in ("middles", "start", "soles", "joints")}
        gap = (self.floor - _low(self.lowest[:, 2])) * np.linalg.norm(matrix[2])
        upright = None if self.upright is None else matrix @ self.upright
        return replace(self, **turned, floor=_low(turned["soles"][..., 2].min(1)) + gap, upright=upright)


def _low(heights: np.ndarray) -> float:
    return float(np.quantile(heights, _FLOOR_QUANTILE))


MeasureBody = Callable[[Views, Sequence[int], float | None, bool], Measurement | None]
"""From views whose camera stands at the origin, the frames that show the subject, its height if known, and whether each
footstep is wanted. None if no body can be made out."""
