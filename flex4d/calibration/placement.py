"""Where the subject stands in the world, from its fitted body or its silhouettes."""

from collections.abc import Callable, Sequence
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
from flex4d.views.bars import inside_bars

_UNKNOWN_LENGTH = 1.7  # metres along the longer side of a subject of unknown kind
_STANDING_QUANTILE = 0.75  # of the subject's sizes over the clip
_CAMERA_HEIGHTS = (0.2, 2.0)  # metres at which a camera is usually held
_DEPTH_SMOOTHING = 0.25  # seconds
_PATH_SMOOTHING = 0.01  # seconds
_PATH_DECIMALS = 4  # of the seconds and metres that are stored
_FLOOR_FRAMES = 5  # the first frames, whose feet give the floor
_MAX_CAMERAS = 8  # that are triangulated
_RADIUS_PADDING = 1.08  # × the silhouette's radius
_CUT_PADDING = 1.25  # likewise, for a person who goes on a little beyond the frame, as a completed hand does
_MIN_TRIANGULATION_ANGLE = 28  # degrees
_OPPOSITE_COSINE = -0.5  # between the axes of cameras that face each other
_HINT_TOLERANCE = 0.05  # share of the depth


class Measurement(NamedTuple):
    """The subject at its true size, in metres, in a world with +Z up and the camera at its origin."""

    start: np.ndarray
    """[3]: a point in the subject when it first shows."""
    floor: float
    times: np.ndarray
    """[N] of the source's. There are none if the silhouettes tell as much of the subject's path."""
    middles: np.ndarray
    """[N, 3]: the subject's at those times."""
    notes: tuple[str, ...] = ()
    """What had to be assumed, for the run's summary."""


Measure = Callable[[Views, Sequence[int], float | None], Measurement | None]
"""From views in that world, the frames that show the subject, and its height if known. None if it cannot tell."""


class Extent(NamedTuple):
    centres: np.ndarray
    """[frames, 3]: a smooth path of the subject's middle."""
    reach: float
    """Metres from that path within which the subject stays."""


@dataclass(frozen=True)
class _Silhouettes:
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


def _silhouettes(views: Views, label: str) -> _Silhouettes:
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
    return _Silhouettes(middles, sizes, radii, is_whole)


def _unproject(cameras: Sequence[Camera], pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.array([camera.unproject(*place) for camera, *place in zip(cameras, pixels, depths, strict=True)])


def _relative_depths(cameras: Sequence[Camera], silhouettes: _Silhouettes, times: Sequence[float]) -> np.ndarray:
    """Each frame's depth as a multiple of that of the first frame that shows the subject.

    Walking away lifts the feet in the picture and shrinks the subject. A jump does only the first and a crouch only
    the second, so the depth changes as far as the two agree.
    """
    first = silhouettes.best[0]
    feet_at_unit_depth = _unproject(cameras, silhouettes.feet, np.ones(len(times)))
    drops = np.array([camera.position[2] for camera in cameras]) - feet_at_unit_depth[:, 2]
    drops = np.maximum(drops, 1e-3)
    heights = silhouettes.sizes[:, 1] / [camera.fy for camera in cameras]
    change = np.median([np.zeros(len(times)), np.log(drops[first] / drops), np.log(heights[first] / heights)], 0)
    change = np.where(silhouettes.is_whole, change, np.nan)
    change[first] = 0
    change = smoothed(times, change[:, None], _DEPTH_SMOOTHING)[:, 0]
    return np.exp(change - change[silhouettes.seen[0]])


def _depth_from_size(
    camera: Camera, silhouettes: _Silhouettes, depths: np.ndarray, kind: str | None, height: float | None
) -> float:
    """The first depth at which the subject, standing tall, has its given or its kind's usual height."""
    spans = (silhouettes.sizes / (camera.fx, camera.fy) * depths[:, None])[silhouettes.best]
    height = height or HEIGHTS.get(kind or "")
    if height:
        return float(height / np.quantile(spans[:, 1], _STANDING_QUANTILE))
    return float(_UNKNOWN_LENGTH / np.quantile(spans.max(1), _STANDING_QUANTILE))


def _no_subject_error() -> InputError:
    return InputError("No frame shows a subject: the matte is empty throughout. Check --mask, --subject and the alpha.")


def place_camera(views: Views, rotations: np.ndarray, height: float | None, measure_body: Measure) -> Views:
    """One matted, uncalibrated video with its cameras, given how it turns [frames, 3, 3].

    The subject starts over the origin and rests on z = 0, and the camera stands on −Y. The camera is taken to be
    level unless that would put it at an unlikely height. A subject without a body is measured by its silhouettes.
    """
    label = views.labels[0]
    silhouettes = _silhouettes(inside_bars(views), label)
    lens = views.camera(label, 0)
    if not len(silhouettes.seen):
        raise _no_subject_error()
    poses = np.tile(np.eye(4), (len(views), 1, 1))
    poses[:, :3, :3] = rotations

    def through(cameras: Sequence[Camera]) -> Views:
        return replace(views, tracks={label: replace(views.tracks[label], cameras=cameras)})

    def placed(pitch: float) -> Views:
        tilt = orbit_camera(0, pitch, 0, (0, 0, 0)).camera_to_world
        cameras = [replace(lens, camera_to_world=tilt @ pose) for pose in poses]
        filmed = inside_bars(through(cameras))
        subject = measure_body(filmed, silhouettes.seen.tolist(), height)
        subject = subject or _measure_silhouettes(filmed, silhouettes, height)
        to_world = _to_world(subject)
        path = np.c_[subject.times, subject.middles @ to_world[:3, :3].T + to_world[:3, 3]]
        origin = views.origin.but(
            *subject.notes, placed=True, path=tuple(map(tuple, path.round(_PATH_DECIMALS).tolist()))
        )
        return replace(through([camera.moved(to_world) for camera in cameras]), calibrated=True, origin=origin)

    level = placed(0)
    _, y, z = level.camera(label, 0).position
    usual = np.clip(z, *_CAMERA_HEIGHTS)
    return level if usual == z else placed(np.degrees(np.arctan2(usual, -y) - np.arctan2(z, -y)))


def _measure_silhouettes(views: Views, silhouettes: _Silhouettes, height: float | None) -> Measurement:
    (cameras,) = views.cameras.values()
    first = silhouettes.seen[0]
    depths = _relative_depths(cameras, silhouettes, views.times)
    depths *= _depth_from_size(cameras[0], silhouettes, depths, views.origin.subject, height)
    start = cameras[first].unproject(silhouettes.middles[first], depths[first])
    floor = np.median(_unproject(cameras, silhouettes.feet, depths)[silhouettes.best[:_FLOOR_FRAMES], 2])
    return Measurement(start, float(floor), np.zeros(0), np.zeros((0, 3)))


def _to_world(subject: Measurement) -> np.ndarray:
    """[4, 4]: the turn about the vertical and the shift that put the subject on the origin, and the camera on −Y."""
    x, y, _ = subject.start
    distance = np.hypot(x, y)
    rows = [
        [y / distance, -x / distance, 0, 0],
        [x / distance, y / distance, 0, -distance],
        [0, 0, 1, -subject.floor],
        [0, 0, 0, 1],
    ]
    return np.array(rows)


def locate_subject(views: Views, hint: np.ndarray | None = None) -> Extent:
    """The subject's path in calibrated, matted views.

    One camera cannot give depth. Then the subject starts as deep as `hint`, or failing that where its size is usual.
    """
    views = inside_bars(views)
    stride = -(-len(views.labels) // _MAX_CAMERAS)
    silhouettes = {label: _silhouettes(views, label) for label in views.labels[::stride]}
    silhouettes = {label: silhouette for label, silhouette in silhouettes.items() if len(silhouette.seen)}
    if not silhouettes:
        raise _no_subject_error()
    middles = np.array([_triangulate(views, silhouettes, frame) for frame in range(len(views))])
    if np.isnan(middles).all():
        middles = _monocular_middles(views, silhouettes, hint)
    middles = smoothed(views.times, middles, _PATH_SMOOTHING)
    radii = np.zeros(len(views))
    for label, silhouette in silhouettes.items():
        for frame in silhouette.seen:
            camera = views.camera(label, frame)
            *pixel, depth = camera.project(middles[frame])
            pixels = silhouette.radii[frame] + np.linalg.norm(silhouette.middles[frame] - pixel)
            if views.origin.subject == "person" and not silhouette.is_whole[frame]:
                pixels *= _CUT_PADDING
            radii[frame] = max(radii[frame], pixels * depth / camera.fy)
    return Extent(*steady_path(views.times, middles, _RADIUS_PADDING * radii))


def _triangulate(views: Views, silhouettes: dict[str, _Silhouettes], frame: int) -> np.ndarray:
    seen = [
        (views.camera(label, frame), each.middles[frame])
        for label, each in silhouettes.items()
        if np.isfinite(each.radii[frame])
    ]
    origins = np.array([camera.position for camera, _ in seen])
    on_rays = np.array([camera.unproject(middle, 1) for camera, middle in seen])
    # The middles of two silhouettes are not quite one point, which ruins the depth where rays cross narrowly.
    point = nearest_to_rays(origins, on_rays - origins, spread=_MIN_TRIANGULATION_ANGLE) if len(seen) > 1 else None
    return point if point is not None and all(c.project(point)[2] > 0 for c, _ in seen) else np.full(3, np.nan)


def _monocular_middles(views: Views, silhouettes: dict[str, _Silhouettes], hint: np.ndarray | None) -> np.ndarray:
    """From the first camera alone. Any others lie along the same line, like a front and a back camera."""
    (label, silhouette), *others = silhouettes.items()
    cameras = views.tracks[label].cameras
    if views.origin.path:
        return _unproject(cameras, silhouette.middles, _depths_on_path(views, cameras))
    first = silhouette.seen[0]
    camera = cameras[first]
    depths = _relative_depths(cameras, silhouette, views.times)
    facing = [(views.camera(name, first), each) for name, each in others if first in each.seen]
    facing = [(other, each) for other, each in facing if other.forward @ camera.forward < _OPPOSITE_COSINE]
    if facing:  # the subject looks smaller from the farther of the two
        other, opposite = facing[0]
        near, far = silhouette.sizes[first, 1] / camera.fy, opposite.sizes[first, 1] / other.fy
        depth = camera.project(other.position)[2] * far / (near + far)
        # A hint that agrees is finer than two silhouettes can tell.
        if hint is not None and abs(camera.project(hint)[2] / depth - 1) < _HINT_TOLERANCE:
            depth = camera.project(hint)[2]
    elif views.origin.placed:
        ray = camera.unproject(silhouette.middles[first], 1) - camera.position
        depth = np.linalg.norm(camera.position[:2]) / np.linalg.norm(ray[:2])
    elif hint is not None and camera.project(hint)[2] > 0:
        depth = camera.project(hint)[2]
    else:
        depth = _depth_from_size(camera, silhouette, depths, views.origin.subject, None)
    return _unproject(cameras, silhouette.middles, depth * depths)


def _depths_on_path(views: Views, cameras: Sequence[Camera]) -> np.ndarray:
    times, *axes = np.transpose(views.origin.path)
    middles = np.stack([np.interp(np.add(views.times, views.origin.start), times, axis) for axis in axes], 1)
    return np.array([camera.project(middle)[2] for camera, middle in zip(cameras, middles, strict=True)])
