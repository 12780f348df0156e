"""Extra surface points where a real camera shows finer detail than evenly spread Gaussians could hold."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from flex4d.fitting.data import Target, dither
from flex4d.views import Points
from flex4d.views.motion import visibility

_MIN_CONTRAST, _MAX_CONTRAST = 3.0, 25.0  # levels of fine contrast at which extra points begin, and are densest
_MAX_POINT_DENSITY = 0.3  # points to a pixel
_WIDEN = 1.2  # the dither is less even than a grid
_LIFT = 0.5  # of the spacing of the even Gaussians, so that these lie in front of them


def detail_points(
    surface: Points, target: Target, density: int, most: int, drawn: np.ndarray | None = None
) -> tuple[Points, np.ndarray] | None:
    """Up to about `most` of the picture's pixels laid just over the surface, and the metres between them.

    They go where the picture differs from the pixels that are `drawn` without them; by default, from itself blurred.
    """
    camera = target.camera
    solid = (target.pixels[3] > 200).astype(np.uint8)
    if drawn is None:  # blurring would find contrast all along the outline
        solid = cv2.erode(solid, np.ones((3, 3)))
    pixels, facing = visibility(surface.positions, surface.normals, camera)
    seen = np.flatnonzero(facing)
    if not solid.any() or not seen.size:
        return None
    spacing = np.sqrt(2 * solid.sum() / density)  # pixels between the even Gaussians on this side
    if drawn is None:
        rgb = target.picture[..., :3].astype(np.float32)
        contrast = np.abs(rgb - cv2.GaussianBlur(rgb, (0, 0), spacing / 2)).mean(2)
    else:
        contrast = np.mean([cv2.absdiff(target.pixels[c], drawn[c]) for c in range(3)], 0, np.float32)
        contrast += cv2.subtract(target.pixels[3], drawn[3])
    detail = (cv2.GaussianBlur(contrast * solid, (0, 0), 2) - _MIN_CONTRAST) / (_MAX_CONTRAST - _MIN_CONTRAST)
    point_density = _MAX_POINT_DENSITY * np.clip(detail, 0, 1) * solid
    point_density *= point_density > 1 / spacing**2
    point_density *= min(1, most / (point_density.sum() + 1))
    y, x = np.nonzero(point_density > 0)
    is_chosen = dither(y, x) < point_density[y, x]
    y, x = y[is_chosen], x[is_chosen]
    distances, nearest = KDTree(pixels[seen], balanced_tree=False).query(np.c_[x, y] + 0.5)
    y, x, nearest = (values[distances < 3 * spacing] for values in (y, x, seen[nearest]))
    if not len(nearest):
        return None
    depths = camera.project(surface.positions[nearest])[:, 2] * (1 - _LIFT * spacing / camera.fx)
    normals = np.tile(-camera.forward, (len(x), 1))
    colours = (target.pixels[:3, y, x] / target.pixels[3, y, x]).T.astype(np.float32)
    points = Points(camera.unproject(np.c_[x, y] + 0.5, depths), surface.velocities[nearest], normals, colours)
    return points, _WIDEN * depths / camera.fx / np.sqrt(point_density[y, x])
