"""What one picture tells of a subject's shape and colours."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.surface.back import from_the_outline
from flex4d.avatar.surface.balloon import Balloon
from flex4d.avatar.surface.photo import Photo

_REACH = 0.03  # of the silhouette's longer side: the sigma within which a tracked point tells the front's depth
_FADE = 0.05  # of that side: how much the front is let forward where a point's weight has fallen to 1 / e


@dataclass(frozen=True)
class Side:
    photo: Photo
    depth: float  # of the subject's middle, along the camera's axis
    balloon: Balloon
    back: np.ndarray  # (H, W, 3) over the silhouette: colours for what the picture does not show
    fields: np.ndarray
    """(H, W, 3): pixels outside the silhouette, then as shares of `depth`: half the balloon's depth, and the offset
    from the middle before which there is known to be nothing."""

    @classmethod
    def of(cls, photo: Photo, depth: float, points: np.ndarray | None = None) -> Side | None:
        """`points` (N, 3) are on its front, in the camera's frame. None if the silhouette is empty."""
        silhouette = photo.silhouette
        balloon = Balloon.of(silhouette)
        if not balloon:
            return None
        front = _front(silhouette, np.zeros((0, 3)) if points is None else points / depth)
        fields = np.dstack([silhouette.field[..., 0], balloon.halves / silhouette.camera.fx, front])
        return cls(photo, depth, balloon, from_the_outline(photo), fields.astype(np.float32))

    def placed(self, camera_to_world: np.ndarray, depth: float) -> Side:
        photo = self.photo
        camera, coarse = (replace(each.camera, camera_to_world=camera_to_world) for each in (photo, photo.silhouette))
        return replace(self, photo=Photo(photo.pixels, camera, Silhouette(coarse, photo.silhouette.alpha)), depth=depth)


def _front(silhouette: Silhouette, points: np.ndarray) -> np.ndarray:
    """(H, W) the points' depths less 1, spread about them, and falling towards the camera away from them."""
    camera = silhouette.camera
    side = max(silhouette.alpha.shape)
    pixels = (points @ camera.K.T)[:, :2] / points[:, 2:]
    columns, rows = pixels.astype(int).clip(0, (camera.width - 1, camera.height - 1)).T
    grid = np.zeros((camera.height, camera.width, 2), np.float32)
    np.add.at(grid, (rows, columns), np.c_[points[:, 2] - 1, np.ones(len(points))])
    sigma = _REACH * side
    total, weight = cv2.split(cv2.GaussianBlur(grid, (0, 0), sigma) * (2 * np.pi * sigma**2))
    weight += 1e-20
    return total / weight + np.log(weight.clip(max=1)) * _FADE * side / camera.fx
