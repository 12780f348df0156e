"""Telling which way is up in another tool's world."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras.camera import Camera

_AXES = np.vstack([np.eye(3), -np.eye(3)])


def upright_turn(cameras: Sequence[Camera]) -> np.ndarray:
    """The smallest rotation [3, 3] that makes +Z up, if the cameras were held about upright.

    Calibrated studios have up along an axis, and that axis is kept exactly. Structure from motion leaves any tilt,
    which shows where level cameras face many ways: up is then at right angles to all their x axes.
    """
    rights, downs = (np.array([camera.camera_to_world[:3, axis] for camera in cameras]) for axis in (0, 1))
    up = -downs.mean(0)
    if np.linalg.norm(up) < 0.3:  # the cameras do not agree
        return np.eye(3)
    spread, directions = np.linalg.eigh(rights.T @ rights / len(rights))
    is_level = len(cameras) >= 8 and spread[0] < 0.02 and spread[1] > 0.1
    if is_level:
        up = directions[:, 0] * (1 if directions[:, 0] @ up > 0 else -1)
    axis = _AXES[(_AXES @ up).argmax()]
    if is_level and axis @ up < np.cos(np.radians(5)):
        return Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()
    return Rotation.align_vectors([0, 0, 1], axis)[0].as_matrix().round()
