"""A subject's size and distance, from its silhouettes alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.calibration.measurement import Measurement
from flex4d.cameras import Camera
from flex4d.cameras.paths import smoothed
from flex4d.errors import InputError
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_UNKNOWN_LENGTH = 1.7  # metres along the longer side of a subject of unknown kind
_STANDING_QUANTILE = 0.75  # of the subject's sizes over the clip
_DEPTH_SMOOTHING = 0.25  # seconds
_FLOOR_FRAMES = 5  # the first frames, whose feet give the floor


@dataclass(frozen=True)
class Silhouettes:
    """One camera's silhouettes, in pixels. Frames without the subject hold NaN."""

    middles: np.ndarray
    sizes: np.ndarray
    radii: np.ndarray
    is_whole: np.ndarray
    """Neither head nor feet are out of the picture."""

    @property
    def seen(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.radii))

    @property
    def best(self) -> np.ndarray:
        return np.flatnonzero(self.is_whole) if self.is_whole.any() else self.seen

    @property
    def feet(self) -> np.ndarray:
        return self.middles + self.sizes * (0, 0.5)


def silhouettes_of(views: Views, label: str) -> Silhouettes:
    middles, sizes = np.full((2, len(views), 2), np.nan)
    radii = np.full(len(views), np.nan)
    is_whole = np.zeros(len(views), bool)

    def measure(frame: int, picture: np.ndarray) -> None:
        mask = cv2.compare(cv2.extractChannel(picture, 3), 127, cv2.CMP_GT)
        if contours := cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            points = np.concatenate(contours).reshape(-1, 2)
            low, high = points.min(0), points.max(0) + 1
            middles[frame], sizes[frame] = (low + high) / 2, high - low
            radii[frame] = np.linalg.norm(points + 0.5 - middles[frame], axis=1).max() + 1
            is_whole[frame] = low[1] > 1 and high[1] < len(mask) - 1

    views.tracks[label].each(measure, range(len(views)))
    return Silhouettes(middles, sizes, radii, is_whole)


def unprojected(cameras: Sequence[Camera], pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.array([camera.unproject(*place) for camera, *place in zip(cameras, pixels, depths, strict=True)])


def relative_depths(cameras: Sequence[Camera], silhouettes: Silhouettes, times: Sequence[float]) -> np.ndarray:
    """Each frame's depth as a multiple of that of the first frame that shows the subject.

    Walking away lifts the feet in the picture and shrinks the subject. A jump does only the first and a crouch only
    the second, so the depth changes as far as the two agree.
    """
    first = silhouettes.best[0]
    feet_at_unit_depth = unprojected(cameras, silhouettes.feet, np.ones(len(times)))
    drops = np.array([camera.position[2] for camera in cameras]) - feet_at_unit_depth[:, 2]
    drops = np.maximum(drops, 1e-3)
    heights = silhouettes.sizes[:, 1] / [camera.fy for camera in cameras]
    change = np.median([np.zeros(len(times)), np.log(drops[first] / drops), np.log(heights[first] / heights)], 0)
    change = np.where(silhouettes.is_whole, change, np.nan)
    change[first] = 0
    change = smoothed(times, change[:, None], _DEPTH_SMOOTHING)[:, 0]
    return np.exp(change - change[silhouettes.seen[0]])


def depth_from_size(
    cameras: Sequence[Camera], silhouettes: Silhouettes, depths: np.ndarray, kind: str | None, height: float | None
) -> float:
    """The first depth at which the subject, standing tall, has its given or its kind's usual height."""
    spans = (silhouettes.sizes / [(camera.fx, camera.fy) for camera in cameras] * depths[:, None])[silhouettes.best]
    height = height or HEIGHTS.get(kind or "")
    if height:
        return float(height / np.quantile(spans[:, 1], _STANDING_QUANTILE))
    return float(_UNKNOWN_LENGTH / np.quantile(spans.max(1), _STANDING_QUANTILE))


def no_subject_error() -> InputError:
    return InputError("No frame shows a subject: the matte is empty throughout. Check --mask, --subject and the alpha.")


def measure_silhouettes(views: Views, silhouettes: Silhouettes, height: float | None) -> Measurement:
    """From one camera that stands at the origin."""
    (cameras,) = views.cameras.values()
    seen = silhouettes.seen
    depths = relative_depths(cameras, silhouettes, views.times)
    depths *= depth_from_size(cameras, silhouettes, depths, views.origin.subject, height)
    middles, feet = (unprojected(cameras, pixels, depths) for pixels in (silhouettes.middles, silhouettes.feet))
    return Measurement(
        frames=seen,
        middles=middles[seen],
        start=middles[seen[0]],
        soles=feet[seen, None],
        floor=float(np.median(feet[silhouettes.best[:_FLOOR_FRAMES], 2])),
        is_floor_seen=bool(silhouettes.is_whole.any()),
    )
