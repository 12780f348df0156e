"""First joint angles from keypoints, by analytic inverse kinematics."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.human.bvh import HINGES
from flex4d.bodies.human.skeleton import HIGHEST, LIMBS, LOWEST, PARENTS
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import turn_onto
from flex4d.meshes import unit

_HANGING = np.array([0, 0, -1])
_TWISTS = np.radians(np.arange(0, 360, 10))  # that are tried for a limb
_DIRECTION_SIGMA = 0.25  # radians by which a bone's direction is misread
_STIFFNESS = 0.04**2  # square metres: a bone this short turns only half way to where it is seen


def _hinged(body: BodyModel, points: np.ndarray, certainties: np.ndarray) -> np.ndarray:
    """A person's arms and legs, whose twist shows only in how they bend."""
    angles = np.zeros((len(body.anatomy.joints), 3))
    middles = np.array(list(HINGES))
    tops, ends = PARENTS[middles], [LIMBS[joint][0] for joint in middles]
    # A bone whose end is only a guess hangs down.
    upper, lower = (
        unit(certainties[end] * unit(points[end] - points[start]) + (1 - certainties[end]) * _HANGING)
        for start, end in ((tops, middles), (middles, ends))
    )
    angles[tops], angles[middles] = _limb_angles(upper, lower)
    return angles.clip(LOWEST, HIGHEST)


def _limb_angles(upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation vectors (4, 3) at each limb's top and at its hinge, from the directions (4, 3) of its two bones.

    A straight limb does not show its twist, so that is the one which best suits both the lower bone and the joint.
    """
    tops = PARENTS[list(HINGES)]
    hinges = np.array(list(HINGES.values()))
    along = np.array([LIMBS[top][1] for top in tops])
    swings = Rotation.from_matrix([turn_onto(*pair) for pair in zip(along, upper, strict=True)])
    rotations = swings * Rotation.from_rotvec(_TWISTS[:, None, None] * along)
    folds = rotations.apply(np.cross(hinges, along))
    bends = np.abs(np.arctan2((folds * lower).sum(-1).clip(0), (upper * lower).sum(-1)))[..., None]
    misses = np.cos(bends) * upper + np.sin(bends) * folds - lower
    angles = rotations.as_rotvec()
    strains = angles / np.where(angles > 0, HIGHEST[tops], LOWEST[tops])
    costs = np.square(misses / _DIRECTION_SIGMA).sum(-1) + (strains**2 + strains**6).sum(-1)
    best = costs.argmin(0), np.arange(len(tops))
    return angles[best], bends[best] * hinges


def _swung(body: BodyModel, points: np.ndarray, certainties: np.ndarray) -> np.ndarray:
    """From the root outwards, each joint turns the least that points it at the keypoints which it carries."""
    anatomy = body.anatomy
    rest = body.keypoints(body.vertices, body.joints)
    carriers = np.r_[anatomy.parents, body.weights[list(body.landmarks.values())].argmax(1)]
    angles = np.zeros((len(anatomy.joints), 3))
    world = np.tile(np.eye(3), (len(angles), 1, 1))
    for joint, parent in enumerate(anatomy.parents[1:], 1):
        own = carriers == joint
        bones = rest[own] - rest[joint]
        seen = unit(points[own] - points[joint]) @ world[parent] * np.linalg.norm(bones, axis=1, keepdims=True)
        turn = best_rotation((certainties[own] * seen).T @ bones + _STIFFNESS / 2 * np.eye(3))
        angles[joint] = Rotation.from_matrix(turn).as_rotvec().clip(anatomy.lowest[joint], anatomy.highest[joint])
        world[joint] = world[parent] @ Rotation.from_rotvec(angles[joint]).as_matrix()
    return angles


def best_rotation(covariance: np.ndarray) -> np.ndarray:
    """From the sum (3, 3) of target × source over pairs of vectors (Kabsch). Unlike SciPy's, it never warns."""
    u, _, vt = np.linalg.svd(covariance)
    return u * (1, 1, np.linalg.det(u @ vt)) @ vt


JOINT_ANGLES: dict[str, Callable[[BodyModel, np.ndarray, np.ndarray], np.ndarray]] = {
    "human": _hinged,
    "quadruped": _swung,
}
"""Rotation vectors (J, 3), from keypoints (K, 3) in the root's axes and how far each is believed (K, 1)."""
