"""Telling which way is up in another tool's world."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras.camera import Camera

_AXES = np.array([[0.0, 0, 1], [0, 1, 0], [0, -1, 0], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])  # the likeliest first
_Z = _AXES[0]
_MAX_ROLL_DEGREES = 40
_PITCH_DEGREES = (-45, 70)  # from looking up to looking down
_LEVEL_DEGREES = 5  # a tilt, or a root-mean-square roll, that counts as none
_MIN_FAN_DEGREES = 10  # lines that fan out less than this to each side define no plane
_SIGNIFICANCE = 0.005
_MIN_MEAN_UP = 0.3  # length of the cameras' mean up vector, below which they agree on no direction


def upright_turn(cameras: Sequence[Camera]) -> np.ndarray:
    """The smallest rotation [3, 3] that makes +Z up, if the cameras were held about upright.

    Calibrated studios have up along an axis, and that axis is kept exactly. Structure from motion leaves any tilt,
    which shows where level cameras face several ways: up is then at right angles to all their x axes.
    """
    up = _up(np.array([camera.camera_to_world for camera in cameras]))
    rotation = Rotation.align_vectors(_Z, up)[0].as_matrix()
    return rotation.round() if np.abs(up).max() == 1 else rotation


def _up(poses: np.ndarray) -> np.ndarray:
    rights, downs = poses[:, :3, 0], poses[:, :3, 1]
    top = -downs.mean(0)
    if np.linalg.norm(top) < _MIN_MEAN_UP or _are_on_their_sides(rights, downs):
        return _Z
    axis = max(_AXES, key=lambda axis: _are_upright(poses, axis).sum())
    has_horizon = _spread_degrees(rights) > _MIN_FAN_DEGREES
    estimate = _plane_normal(rights) if has_horizon else top / np.linalg.norm(top)
    estimate = estimate if estimate @ top > 0 else -estimate
    if has_horizon and _is_tilt_significant(poses, axis):
        nearest = _AXES[(_AXES @ estimate).argmax()]
        return nearest if nearest @ estimate > np.cos(np.radians(_LEVEL_DEGREES)) else estimate
    is_upright = _are_upright(poses, axis)
    is_level = is_upright & (np.abs(rights @ axis) < np.sin(np.radians(_LEVEL_DEGREES)))
    is_as_level = _degrees_off_plane(rights, axis) < _degrees_off_plane(rights, estimate) + _LEVEL_DEGREES
    if is_upright.all() and (axis @ _Z == 1 or is_as_level):
        return axis
    if is_level.mean() > 0.5:  # the rest were rolled on purpose
        return axis
    return estimate if _are_upright(poses, estimate).all() else axis


def _are_upright(poses: np.ndarray, up: np.ndarray) -> np.ndarray:
    """[cameras]: whether each has a usual roll and pitch, if this way is up."""
    right, down, forward = (up @ poses[:, :3, :3]).T
    roll = np.degrees(np.arctan2(right, -down))
    pitch = np.degrees(np.arcsin(np.clip(-forward, -1, 1)))
    return (np.abs(roll) < _MAX_ROLL_DEGREES) & (pitch > _PITCH_DEGREES[0]) & (pitch < _PITCH_DEGREES[1])


def _are_on_their_sides(rights: np.ndarray, downs: np.ndarray) -> bool:
    """Whether these are portrait-mounted cameras round +Z, whose y axes sweep the horizon instead."""
    is_swept = _spread_degrees(downs) > max(_spread_degrees(rights), _MIN_FAN_DEGREES)
    return is_swept and _degrees_off_plane(downs, _Z) < _LEVEL_DEGREES and abs(rights.mean(0) @ _Z) > 0.5


def _is_tilt_significant(poses: np.ndarray, axis: np.ndarray) -> bool:
    """An F-test: whether a tilted world explains the cameras' rolls too well for them to be chance about the axis."""
    lines = poses[:, :3, 0]
    if len(poses) == 2:  # any two x axes share a plane, so the cameras must stand equally high as well
        baseline = poses[1, :3, 3] - poses[0, :3, 3]
        lines = np.vstack([lines, baseline / np.linalg.norm(baseline)]) if baseline.any() else lines
    residual = _degrees_off_plane(lines, _plane_normal(lines))
    ratio = residual / max(_degrees_off_plane(lines, axis), 1e-9)
    return residual < 2 * _LEVEL_DEGREES and min(ratio, 1) ** (len(lines) - 2) < _SIGNIFICANCE


def _plane_normal(lines: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(lines.T @ lines)[1][:, 0]


def _spread_degrees(lines: np.ndarray) -> float:
    """Degrees by which unit vectors [N, 3] spread to each side of their common line."""
    return _degrees_off_plane(lines, np.linalg.eigh(lines.T @ lines)[1][:, 1])


def _degrees_off_plane(lines: np.ndarray, normal: np.ndarray) -> float:
    """Degrees by which unit vectors [N, 3] leave a plane, as a root mean square."""
    return float(np.degrees(np.arcsin(min(np.sqrt(np.mean((lines @ normal) ** 2)), 1))))
