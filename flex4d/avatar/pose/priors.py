"""What the body fit expects of each frame's pose, whatever the pictures show."""

import numpy as np

from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.normal_equations import NormalEquations

_DAMPING = 4.0  # Levenberg-Marquardt
_LIMIT_SIGMA = 0.05  # radians past a joint's limit
_PATH_SIGMA = 0.5  # metres between the body's middle and the silhouettes' centre


def add_priors(system: NormalEquations, motion: Motion, centres: np.ndarray) -> None:
    """Joints within their range, and the body near its known path."""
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
