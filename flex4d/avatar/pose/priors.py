"""What the body fit expects of each frame's pose, whatever the pictures show."""

import numpy as np

from flex4d.avatar.pose.kinematics import POSE, Motion, control_points
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST

_DAMPING = 4.0  # Levenberg-Marquardt
_LIMIT_SIGMA = 0.05  # radians past a joint's limit
_PATH_SIGMA = 0.5  # metres between the pelvis and the silhouettes' centre


def soles() -> list[int]:
    """The keypoints that touch the floor: the left toes and heel, then the right."""
    names = [*JOINTS, *load_body().landmarks]
    return [names.index(f"{side}_{end}") for side in ("left", "right") for end in ("toes", "heel")]


def overhang() -> np.ndarray:
    """(K,) the mix of keypoints that leads from the middle of the feet to about the centre of mass."""
    mix = np.zeros(control_points().keypoint_count)
    mix[[JOINT["pelvis"], JOINT["chest"], JOINT["head"]]] = 0.45, 0.3, 0.25
    mix[soles()] = (-0.22, -0.28) * 2
    return mix


def add_priors(system: NormalEquations, motion: Motion, centres: np.ndarray) -> None:
    """Joints within their range, and the body near its known path."""
    beyond = (motion.angles - motion.angles.clip(LOWEST[1:], HIGHEST[1:])).reshape(len(motion), -1)
    limit_prior = (beyond != 0) / _LIMIT_SIGMA**2
    angles = np.arange(6, POSE)
    pose = np.arange(POSE)
    system.hessian[:, angles, angles] += limit_prior
    system.gradient[:, angles] += limit_prior * beyond
    system.hessian[:, pose, pose] += _DAMPING
    displacements = motion.pelvis - centres
    system.add(system.jacobian[:, 0], displacements, np.full_like(displacements, _PATH_SIGMA**-2))
