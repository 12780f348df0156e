"""What the detector sees in a clip that could be a subject, and how prominent each is."""

from collections.abc import Callable, Collection

import numpy as np

from flex4d.cameras import Camera
from flex4d.matting.detect import Detection, distinct
from flex4d.settings import HEIGHTS, PROPS
from flex4d.views import Views

LIVING = tuple(kind for kind in HEIGHTS if kind not in PROPS)
_SURE_SCORE = 0.9


class Candidates:
    """Runs the detector once on each picture that is asked about."""

    def __init__(self, views: Views, detector: Callable[[np.ndarray], list[Detection]]) -> None:
        self.views = views
        self._detector = detector
        self._found: dict[tuple[str, int], list[Detection]] = {}

    def __call__(self, label: str, frame: int, kinds: Collection[str] = HEIGHTS) -> list[Detection]:
        """Most prominent first."""
        if (label, frame) not in self._found:
            found = distinct([d for d in self._detector(self.views.picture(label, frame)) if d.kind in HEIGHTS])
            camera = self.views.camera(label, frame)
            self._found[label, frame] = sorted(found, key=lambda d: -prominence(d, camera))
        return [d for d in self._found[label, frame] if d.kind in kinds]

    def sure(self, label: str, frame: int) -> list[Detection]:
        """Those that count though nobody asked for them."""
        return [d for d in self(label, frame) if d.score >= _SURE_SCORE]

    def frames_seen(self, label: str) -> list[int]:
        return sorted(frame for seen, frame in self._found if seen == label)


def prominence(detection: Detection, camera: Camera) -> float:
    """Large, central and sure; half as much if the picture's side cuts it."""
    frame = np.array([camera.width, camera.height])
    off_centre = np.linalg.norm(detection.middle / frame - 0.5)
    is_cut = detection.corners[0] < 0.01 * camera.width or detection.corners[2] > 0.99 * camera.width
    size = np.sqrt((detection.size / frame).prod())
    return float(detection.score * size * (1 - off_centre) * (0.5 if is_cut else 1))
