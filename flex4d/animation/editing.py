"""Taking the travel out of a motion, and closing it into a loop. Frames are evenly spaced."""

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras.paths import smoothed

_TRAVEL_SECONDS = 0.25  # the sigma of the blur that tells travel from sway
_BLEND_SECONDS = 0.4  # at the least
_BLEND_RATE = np.radians(150)  # a second: the greater the difference between the ends, the longer the blend
_LEAD_SECONDS = 0.08  # for which the start's speeds are carried back into the blend


def without_travel(pelvis: np.ndarray, fps: float) -> np.ndarray:
    """The pelvis (T, 3) swaying about where it began."""
    travel = smoothed(np.arange(len(pelvis)).tolist(), pelvis, _TRAVEL_SECONDS * fps) - pelvis[0]
    return pelvis - travel * (1, 1, 0)


def looped(rotations: np.ndarray, pelvis: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """The rotations (T, J, 3, 3) and pelvis (T, 3) changed so that the first frame follows on from the last."""
    count = len(pelvis)
    if count < 3:
        return rotations, pelvis
    turns = Rotation.from_matrix(rotations)
    seconds = max(_BLEND_SECONDS, (turns[-1].inv() * turns[0]).magnitude().max() / _BLEND_RATE)
    before_start = np.arange(count, 0, -1)  # frames
    shares = (1 - (before_start - 1) / min(seconds * fps, count - 2)).clip(0)
    weights = shares**2 * (3 - 2 * shares)
    leads = _LEAD_SECONDS * fps * np.expm1(-before_start / (_LEAD_SECONDS * fps))  # frames, at the start's speeds

    first_step = (turns[0].inv() * turns[1]).as_rotvec()
    goals = turns[0] * Rotation.from_rotvec(leads[:, None, None] * first_step)
    differences = _unwrapped((turns.inv() * goals).as_rotvec()[::-1])[::-1]
    blended = turns * Rotation.from_rotvec(weights[:, None, None] * differences)

    # The way back is spread over the steps by their lengths, so that nobody slides while standing.
    path = np.r_[0, np.linalg.norm(np.diff(pelvis[:, :2], axis=0), axis=1).cumsum()]
    closed = pelvis - np.outer(path / (path[-1] + 1e-9), (pelvis[-1] - pelvis[0]) * (1, 1, 0))
    lead_in = closed[0] + np.outer(leads, closed[1] - closed[0])
    return blended.as_matrix(), closed + weights[:, None] * (lead_in - closed)


def _unwrapped(vectors: np.ndarray) -> np.ndarray:
    """The same rotations (T, J, 3), as vectors that do not jump where one passes half a turn."""
    quats = Rotation.from_rotvec(vectors).as_quat()
    signs = np.cumprod(np.where(np.vecdot(quats[1:], quats[:-1]) < 0, -1, 1), 0)
    angles = np.linalg.norm(vectors[1:], axis=2, keepdims=True)
    others = vectors[1:] * (1 - 2 * np.pi / np.maximum(angles, 1e-9))
    return np.concatenate([vectors[:1], np.where(signs[..., None] < 0, others, vectors[1:])])
