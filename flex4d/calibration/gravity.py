"""Which way is up. Every cue is a direction that should be level, divided by the radians that it may be out."""

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.calibration.backdrop import CameraPath
from flex4d.meshes import unit

_ROLL_SIGMA = np.radians(2)  # of a camera, over a clip
_PITCH_SIGMA = np.radians(12)
_CLIMB_SIGMA = np.radians(5)  # of its path
_EDGE_SIGMA = np.radians(0.4)  # of the vertical that a picture's edges give, at best
_OUTLIER_SIGMAS = 3
_ITERATIONS = 12


def camera_cues(path: CameraPath) -> np.ndarray:
    """[N, 3] from how people hold and carry a camera, and from straight edges."""
    right, _, forward = path.rotations.transpose(2, 0, 1)
    cues = [spread_of(right) / _ROLL_SIGMA, spread_of(forward) / _PITCH_SIGMA]
    if path.points is not None:
        known = path.positions[np.isfinite(path.positions[:, 0])]
        course = spread_of(known - known.mean(0))
        cues.append(course / np.linalg.norm(course) / _CLIMB_SIGMA)
    for frame, vanishing in path.vanishing:
        up = vanishing.up(path.focals[frame])
        ahead = unit(np.cross(up, (1, 0, 0)))
        # The pitch that edges give depends on the focal length.
        sigmas = np.hypot(vanishing.sigmas, np.hypot(_EDGE_SIGMA, (path.focal_sigma * up[2], 0)))
        cues.append(np.array([ahead, np.cross(ahead, up)]) @ path.rotations[frame].T / sigmas[:, None])
    return np.concatenate(cues)


def spread_of(vectors: np.ndarray) -> np.ndarray:
    """At most three cues that together count as one of many vectors [N, 3], whose errors are much the same."""
    _, lengths, axes = np.linalg.svd(vectors / np.sqrt(len(vectors)), full_matrices=False)
    return lengths[:, None] * axes


def upright_cues(direction: np.ndarray, sigma: float) -> np.ndarray:
    """[2, 3] for a direction that should be vertical."""
    return np.linalg.svd(direction[None])[2][1:] / sigma


def levelling(cues: np.ndarray, roughly_up: np.ndarray) -> np.ndarray:
    """[3, 3]: the least rotation that makes +Z up. Cues that the others contradict count for little."""
    weights = np.ones(len(cues))
    for _ in range(_ITERATIONS):
        up = np.linalg.eigh((cues.T * weights) @ cues)[1][:, 0]
        weights = 1 / (1 + np.square(cues @ up / _OUTLIER_SIGMAS))
    return Rotation.align_vectors((0, 0, 1), up * np.sign(up @ roughly_up))[0].as_matrix()
