"""Extra surface points where a real camera shows finer detail than evenly spread Gaussians could hold."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from flex4d.fitting.data import Target
from flex4d.views import Points
from flex4d.views.motion import visibility

_PLAIN, _BUSY = 3.0, 25.0  # levels of fine contrast at which extra points begin, and are densest
_DENSEST = 0.3  # points to a pixel
_WIDEN = 1.2  # the dither is less even than a grid
_LIFT = 0.5  # of the spacing of the even Gaussians, so that these lie in front of them


def detail_points(surface: Points, target: Target, density: int, most: int) -> tuple[Points, np.ndarray] | None:
    """Up to about `most` of the picture's pixels laid just over the surface, and the metres between them."""
    camera, rgb = target.camera, target.picture[..., :3].astype(np.float32)
    solid = cv2.erode((target.pixels[3] > 200).astype(np.uint8), np.ones((3, 3)))
    pixels, facing = visibility(surface.positions, surface.normals, camera)
    if not solid.any() or not (seen := np.flatnonzero(facing)).size:
        return None
    coarse = np.sqrt(2 * solid.sum() / density)  # pixels between the even Gaussians on this side
    contrast = np.abs(rgb - cv2.GaussianBlur(rgb, (0, 0), coarse / 2)).mean(2) * solid
    crowding = _DENSEST * np.clip((cv2.GaussianBlur(contrast, (0, 0), 2) - _PLAIN) / (_BUSY - _PLAIN), 0, 1) * solid
    crowding *= crowding > 1 / coarse**2
    crowding *= min(1, most / (crowding.sum() + 1))
    rows, columns = np.indices(solid.shape)
    y, x = np.nonzero((0.7548777 * columns + 0.5698403 * rows) % 1 < crowding)  # a dither that is even at any level
    distances, nearest = KDTree(pixels[seen]).query(np.c_[x, y] + 0.5)
    y, x, nearest = (values[distances < 3 * coarse] for values in (y, x, seen[nearest]))
    if not len(nearest):
        return None
    depths = camera.project(surface.positions[nearest])[:, 2] * (1 - _LIFT * coarse / camera.fx)
    normals = np.tile(-camera.forward, (len(x), 1))
    points = Points(camera.unproject(np.c_[x, y] + 0.5, depths), surface.velocities[nearest], normals, rgb[y, x] / 255)
    return points, _WIDEN * depths / camera.fx / np.sqrt(crowding[y, x])
