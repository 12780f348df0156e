"""Where the subject is in calibrated views."""

from typing import NamedTuple

import numpy as np

from flex4d.calibration.silhouettes import (
    Silhouettes,
    depth_from_size,
    no_subject_error,
    relative_depths,
    silhouettes_of,
    unprojected,
)
from flex4d.cameras.camera import nearest_to_rays
from flex4d.cameras.paths import smoothed, steady_path
from flex4d.views import Views
from flex4d.views.bars import inside_bars

_PATH_SMOOTHING = 0.01  # seconds
_MAX_CAMERAS = 8  # that are triangulated
_RADIUS_PADDING = 1.08  # × the silhouette's radius
_CUT_PADDING = 1.25  # likewise, for a person who goes on a little beyond the frame, as a completed hand does
_MIN_TRIANGULATION_ANGLE = 28  # degrees
_OPPOSITE_COSINE = -0.5  # between the axes of cameras that face each other
_HINT_TOLERANCE = 0.05  # share of the depth


class Extent(NamedTuple):
    centres: np.ndarray
    """[frames, 3]: a smooth path of the subject's middle."""
    reach: float
    """Metres from that path within which the subject stays."""


def locate_subject(views: Views, hint: np.ndarray | None = None) -> Extent:
    """The subject's path in calibrated, matted views.

    One camera cannot give depth. Then the subject starts as deep as `hint`, or failing that where its size is usual.
    """
    views = inside_bars(views)
    stride = -(-len(views.labels) // _MAX_CAMERAS)
    silhouettes = {label: silhouettes_of(views, label) for label in views.labels[::stride]}
    silhouettes = {label: silhouette for label, silhouette in silhouettes.items() if len(silhouette.seen)}
    if not silhouettes:
        raise no_subject_error()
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


def _triangulate(views: Views, silhouettes: dict[str, Silhouettes], frame: int) -> np.ndarray:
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


def _monocular_middles(views: Views, silhouettes: dict[str, Silhouettes], hint: np.ndarray | None) -> np.ndarray:
    """From the first camera alone. Any others lie along the same line, like a front and a back camera."""
    (label, silhouette), *others = silhouettes.items()
    cameras = views.tracks[label].cameras
    if views.origin.path:
        middles = views.origin.middles(views.times)
        depths = np.array([camera.project(middle)[2] for camera, middle in zip(cameras, middles, strict=True)])
        return unprojected(cameras, silhouette.middles, depths)
    first = silhouette.seen[0]
    camera = cameras[first]
    depths = relative_depths(cameras, silhouette, views.times)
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
        depth = depth_from_size(cameras, silhouette, depths, views.origin.subject, None)
    return unprojected(cameras, silhouette.middles, depth * depths)
