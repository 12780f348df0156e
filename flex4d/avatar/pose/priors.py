"""What the body fit expects of each frame's pose, whatever the pictures show."""

import numpy as np

from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.normal_equations import NormalEquations

_DAMPING = 4.0  # Levenberg-Marquardt
_LIMIT_SIGMA = 0.05  # radians past a joint's limit
_LEVEL_SIGMA = 0.01  # metres between the heights of the lower forefoot and the lower hind foot
_PATH_SIGMA = 0.5  # metres between the body's middle and the silhouettes' centre


def add_priors(system: NormalEquations, motion: Motion, centres: np.ndarray) -> None:
    """Joints within their range, the body near its known path, and both ends of a long one on the floor."""
    body = motion.body
    anatomy = body.anatomy
    beyond = (motion.angles - motion.angles.clip(anatomy.lowest[1:], anatomy.highest[1:])).reshape(len(motion), -1)
    limit_prior = (beyond != 0) / _LIMIT_SIGMA**2
    angles = np.arange(6, body.pose_size)
    pose = np.arange(body.pose_size)
    system.hessian[:, angles, angles] += limit_prior
    system.gradient[:, angles] += limit_prior * beyond
    system.hessian[:, pose, pose] += _DAMPING
    middle = anatomy.joint[body.middle]
    displacements = system.keypoints[:, middle] - centres
    system.add(system.jacobian[:, middle], displacements, np.full_like(displacements, _PATH_SIGMA**-2))
    if body.supports:
        frames = np.arange(len(motion))[:, None]
        soles = np.array([body.keypoint_indices(*names) for names in body.supports])
        lowest = soles[(0, 1), system.keypoints[:, soles, 2].argmin(-1)]
        steps = np.diff(system.keypoints[frames, lowest, 2])
        weights = 1 / (_LEVEL_SIGMA * np.hypot(_LEVEL_SIGMA, steps))  # a Huber loss, as a leap breaks the rule
        system.add(np.diff(system.jacobian[frames, lowest, 2], axis=1), steps, weights)
