"""Where the subject stands in the world, from its silhouettes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.cameras import Camera, orbit_camera
from flex4d.cameras.camera import nearest_to_rays
from flex4d.cameras.paths import smoothed, steady_path
from flex4d.errors import InputError
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_UNKNOWN_LENGTH = 1.7
_CAMERA_HEIGHTS = (0.2, 2.0)  # metres at which a camera is usually held


class Extent(NamedTuple):
    centres: np.ndarray
    """[frames, 3]: a smooth path of the subject's middle."""
    reach: float
    """Metres from that path within which the subject stays."""


@dataclass(frozen=True)
class _Outlines:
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


def _outlines(views: Views, label: str) -> _Outlines:
    middles, sizes = np.full((2, len(views), 2), np.nan)
    radii, is_whole = np.full(len(views), np.nan), np.zeros(len(views), bool)

    def measure(frame: int, picture: np.ndarray) -> None:
        mask = cv2.compare(cv2.extractChannel(picture, 3), 127, cv2.CMP_GT)
        if contours := cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            points = np.concatenate(contours).reshape(-1, 2)
            low, high = points.min(0), points.max(0) + 1
            middles[frame], sizes[frame] = (low + high) / 2, high - low
            radii[frame] = np.linalg.norm(points + 0.5 - middles[frame], axis=1).max() + 1
            is_whole[frame] = low[1] > 1 and high[1] < len(mask) - 1

    views.tracks[label].each(measure, range(len(views)))
    return _Outlines(middles, sizes, radii, is_whole)


def _unproject(cameras: Sequence[Camera], pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.array([camera.unproject(*place) for camera, *place in zip(cameras, pixels, depths, strict=True)])


def _relative_depths(cameras: Sequence[Camera], outlines: _Outlines, times: Sequence[float]) -> np.ndarray:
    """Each frame's depth as a multiple of that of the first frame that shows the subject.

    Walking away lifts the feet in the picture and shrinks the subject. A jump does only the first and a crouch only
    the second, so the depth changes as far as the two agree.
    """
    first = outlines.best[0]
    drops = np.array([c.position[2] for c in cameras]) - _unproject(cameras, outlines.feet, np.ones(len(times)))[:, 2]
    drops, tall = np.maximum(drops, 1e-3), outlines.sizes[:, 1] / [camera.fy for camera in cameras]
    change = np.median([np.zeros(len(times)), np.log(drops[first] / drops), np.log(tall[first] / tall)], 0)
    change = np.where(outlines.is_whole, change, np.nan)
    change[first] = 0
    change = smoothed(times, change[:, None], 0.25)[:, 0]
    return np.exp(change - change[outlines.seen[0]])


def _depth_from_size(
    camera: Camera, outlines: _Outlines, depths: np.ndarray, kind: str | None, height: float | None
) -> float:
    """The first depth at which the subject, standing tall, has its given or its kind's usual height."""
    spans = (outlines.sizes / (camera.fx, camera.fy) * depths[:, None])[outlines.best]
    if height := height or HEIGHTS.get(kind or ""):
        return float(height / np.quantile(spans[:, 1], 0.75))
    return float(_UNKNOWN_LENGTH / np.quantile(spans.max(1), 0.75))


def _nobody() -> InputError:
    return InputError("No frame shows a subject: the matte is empty throughout. Check --mask, --subject and the alpha.")


def place_camera(views: Views, turns: np.ndarray, height: float | None = None) -> list[Camera]:
    """Cameras for one matted, uncalibrated video, given how it turns [frames, 3, 3].

    The subject starts at the origin with its feet on z = 0, and the camera stands on −Y. The camera is taken to be
    level unless that would put it at an unlikely height.
    """
    label = views.labels[0]
    outlines, lens = _outlines(views, label), views.camera(label, 0)
    if not len(outlines.seen):
        raise _nobody()
    first, turned = outlines.seen[0], np.tile(np.eye(4), (len(views), 1, 1))
    turned[:, :3, :3] = turns

    def placed(pitch: float) -> list[Camera]:
        tilt = orbit_camera(0, pitch, 0, (0, 0, 0)).camera_to_world
        cameras = [replace(lens, camera_to_world=tilt @ turn) for turn in turned]
        depths = _relative_depths(cameras, outlines, views.times)
        depths *= _depth_from_size(lens, outlines, depths, views.origin.subject, height)
        x, y, _ = cameras[first].unproject(outlines.middles[first], depths[first])
        floor = np.median(_unproject(cameras, outlines.feet, depths)[outlines.best[:5], 2])
        distance = np.hypot(x, y)
        move = [
            [y / distance, -x / distance, 0, 0],
            [x / distance, y / distance, 0, -distance],
            [0, 0, 1, -floor],
            [0, 0, 0, 1],
        ]
        return [camera.moved(np.array(move)) for camera in cameras]

    level = placed(0)
    _, y, z = level[0].position
    usual = np.clip(z, *_CAMERA_HEIGHTS)
    return level if usual == z else placed(np.degrees(np.arctan2(usual, -y) - np.arctan2(z, -y)))


def locate_subject(views: Views, hint: np.ndarray | None = None) -> Extent:
    """The subject's path in calibrated, matted views.

    One camera cannot give depth. Then the subject starts as deep as `hint`, or failing that where its size is usual.
    """
    outlines = {label: _outlines(views, label) for label in views.labels[:: -(-len(views.labels) // 8)]}
    outlines = {label: outline for label, outline in outlines.items() if len(outline.seen)}
    if not outlines:
        raise _nobody()
    middles = np.array([_triangulate(views, outlines, frame) for frame in range(len(views))])
    if np.isnan(middles).all():
        middles = _lone_middles(views, outlines, hint)
    middles = smoothed(views.times, middles, 0.01)
    radii = np.zeros(len(views))
    for label, outline in outlines.items():
        for frame in outline.seen:
            camera = views.camera(label, frame)
            *pixel, depth = camera.project(middles[frame])
            pixels = outline.radii[frame] + np.linalg.norm(outline.middles[frame] - pixel)
            radii[frame] = max(radii[frame], pixels * depth / camera.fy)
    return Extent(*steady_path(views.times, middles, 1.08 * radii))


def _triangulate(views: Views, outlines: dict[str, _Outlines], frame: int) -> np.ndarray:
    seen = [
        (views.camera(label, frame), o.middles[frame]) for label, o in outlines.items() if np.isfinite(o.radii[frame])
    ]
    origins = np.array([camera.position for camera, _ in seen])
    ahead = np.array([camera.unproject(middle, 1) for camera, middle in seen])
    # The middles of two silhouettes are not quite one point, which ruins the depth where rays cross narrowly.
    point = nearest_to_rays(origins, ahead - origins, spread=28) if len(seen) > 1 else None
    return point if point is not None and all(c.project(point)[2] > 0 for c, _ in seen) else np.full(3, np.nan)


def _lone_middles(views: Views, outlines: dict[str, _Outlines], hint: np.ndarray | None) -> np.ndarray:
    """From the first camera alone. Any others lie along the same line, like a front and a back camera."""
    (label, outline), *others = outlines.items()
    cameras, first = views.tracks[label].cameras, outline.seen[0]
    camera, depths = cameras[first], _relative_depths(cameras, outline, views.times)
    facing = [(views.camera(name, first), o) for name, o in others if first in o.seen]
    facing = [(other, o) for other, o in facing if other.forward @ camera.forward < -0.5]
    if facing:  # the subject looks smaller from the farther of the two
        other, opposite = facing[0]
        near, far = outline.sizes[first, 1] / camera.fy, opposite.sizes[first, 1] / other.fy
        depth = camera.project(other.position)[2] * far / (near + far)
        if hint is not None and abs(camera.project(hint)[2] / depth - 1) < 0.05:  # finer than two outlines can tell
            depth = camera.project(hint)[2]
    elif views.origin.placed:
        ray = camera.unproject(outline.middles[first], 1) - camera.position
        depth = np.linalg.norm(camera.position[:2]) / np.linalg.norm(ray[:2])
    elif hint is not None and camera.project(hint)[2] > 0:
        depth = camera.project(hint)[2]
    else:
        depth = _depth_from_size(camera, outline, depths, views.origin.subject, None)
    return _unproject(cameras, outline.middles, depth * depths)
