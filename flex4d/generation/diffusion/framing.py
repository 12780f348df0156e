"""Resampling between real cameras and the one square camera that the model knows.

The positional encoding carries no intrinsics. So each view is turned about its own centre to face the subject and
given the canonical focal length, which is an exact homography. Only if the subject would then be too small or too
large is the picture zoomed, and the model told that the camera stands that much nearer or farther.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.generation.diffusion.spec import Spec
from flex4d.media.pictures import premultiplied, resize, straight

_TO_INDICES = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])  # OpenCV has pixel centres at whole numbers
_PREFILTER_BELOW = 0.75  # a warp that shrinks by more would alias


@dataclass(frozen=True)
class Framing:
    camera: Camera
    canvas: Camera
    """The model's picture, as a camera at the same place."""
    pose: np.ndarray
    """The world-to-camera matrix that the model is given."""
    whole_scene: bool

    def to_canvas(self, picture: np.ndarray) -> np.ndarray:
        """The camera's straight-alpha picture as the model's premultiplied one."""
        if self.whole_scene:
            return _resample(_opaque(picture), self.camera, self.canvas, None)
        return _resample(premultiplied(picture), self.camera, self.canvas, 0)

    def from_canvas(self, canvas: np.ndarray, has_alpha: bool) -> np.ndarray:
        """The inverse. Without alpha the subject stands on opaque white, to be matted later."""
        if self.whole_scene:
            return _resample(_opaque(straight(canvas)), self.canvas, self.camera, None)
        return straight(_resample(canvas, self.canvas, self.camera, 0 if has_alpha else 255))


def frame(camera: Camera, centre: np.ndarray, reach: float, spec: Spec, whole_scene: bool = False) -> Framing:
    """Frame a subject that lies within `reach` of `centre`, or else all that the camera sees."""
    distance = max(float(np.linalg.norm(centre - camera.position)), 1e-6 * reach)
    canonical = spec.focal * spec.size
    if whole_scene:
        aim = camera.unproject((camera.width / 2, camera.height / 2), 1.0)
        focal = spec.size * min(camera.fx / camera.width, camera.fy / camera.height)
    else:
        aim = centre
        fill = 2 * spec.focal * reach / distance
        focal = canonical * min(max(fill, spec.fill[0]), spec.fill[1]) / fill
    canvas_to_world = _aimed_at(camera, aim)
    virtual_position = camera.position + canvas_to_world[:3, 2] * distance * (1 - canonical / focal)
    pose = np.eye(4)
    pose[:3, :3] = canvas_to_world[:3, :3].T
    pose[:3, 3] = -virtual_position @ canvas_to_world[:3, :3]
    canvas = Camera(canvas_to_world, focal, focal, spec.size / 2, spec.size / 2, spec.size, spec.size)
    return Framing(camera, canvas, pose, whole_scene)


def _aimed_at(camera: Camera, aim: np.ndarray) -> np.ndarray:
    """The camera-to-world pose after a pan and a tilt about the camera's own axes, so that no world axis enters."""
    x, y, z = (aim - camera.position) @ camera.camera_to_world[:3, :3]
    pan, tilt = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    cos_pan, sin_pan = np.cos(pan), np.sin(pan)
    cos_tilt, sin_tilt = np.cos(tilt), np.sin(tilt)
    return camera.camera_to_world @ [
        [cos_pan, -sin_pan * sin_tilt, sin_pan * cos_tilt, 0],
        [0, cos_tilt, sin_tilt, 0],
        [-sin_pan, -cos_pan * sin_tilt, cos_pan * cos_tilt, 0],
        [0, 0, 0, 1],
    ]


def _opaque(picture: np.ndarray) -> np.ndarray:
    return picture | np.array([0, 0, 0, 255], np.uint8)


def _resample(picture: np.ndarray, source: Camera, target: Camera, outside: int | None) -> np.ndarray:
    """Between cameras at one place. What the source does not see takes the value `outside`, or its nearest edge."""
    if source.forward @ target.forward <= 0:  # a homography would show what is behind the camera
        return np.full((target.height, target.width, 4), outside or 0, np.uint8)
    scale = target.fx / source.fx
    if scale < _PREFILTER_BELOW:
        source = source.resized(max(round(source.width * scale), 1), max(round(source.height * scale), 1))
        picture = resize(picture, source.width, source.height)
    rotation = source.camera_to_world[:3, :3].T @ target.camera_to_world[:3, :3]
    return cv2.warpPerspective(
        picture,
        _TO_INDICES @ source.K @ rotation @ np.linalg.inv(_TO_INDICES @ target.K),
        (target.width, target.height),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT,
        borderValue=(outside or 0,) * 4,
    )
