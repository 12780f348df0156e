"""Poses in which a hand rests on the body. Captured hands miss it, since no two bodies have the same proportions."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import MIRROR, other_sides
from flex4d.bodies.human import load_body
from flex4d.bodies.human.captures import collar_angles
from flex4d.bodies.human.skeleton import ALL_JOINTS, HIGHEST, JOINT, JOINTS, LOWEST
from flex4d.meshes import unit


class Site(NamedTuple):
    """Where the left hand can rest, on the template in its T-pose."""

    odds: float
    place: tuple[float, float, float]
    fingers: tuple[float, float, float]  # the way that they point
    elbow: tuple[float, float, float]  # the way that it sticks out
    gap: float = 0.025  # metres from the surface to the middle of the hand
    palm: int = 1  # -1 if it faces away from the body


SITES = {
    "hip": Site(3, (0.16, -0.02, 0.97), (-0.3, -1, -0.7), (1, 0.5, 0)),
    "thigh": Site(3, (0.18, -0.04, 0.81), (0, -0.1, -1), (0.3, 1, 0)),
    "pocket": Site(3, (0.14, -0.08, 0.85), (-0.3, -0.1, -1), (0.7, 1, 0), gap=-0.02),
    "coat_pocket": Site(1, (0.11, -0.1, 0.98), (-0.7, -0.6, -0.6), (0.7, 1, 0), gap=-0.01),
    "belly": Site(2, (0.04, -0.13, 1.02), (-1, 0, -0.3), (1, 0, -0.5), gap=0.035),
    "clasped": Site(2, (0.02, -0.12, 0.91), (-0.7, 0, -1), (1, 0.2, 0), gap=0.04),
    "chest": Site(1, (0, -0.14, 1.29), (-1, 0, 0.6), (0.7, -0.3, -1)),
    "folded": Site(2, (-0.11, -0.14, 1.19), (-1, 0.4, 0.1), (0.6, -0.5, -1), gap=0.05),
    "cheek": Site(1.5, (0.06, -0.09, 1.53), (0.2, 0.4, 1), (0.2, -0.5, -1)),
    "crown": Site(0.7, (0.07, 0.03, 1.63), (-0.6, 0.7, 0.5), (1, -0.6, 0.2)),
    "behind": Site(1, (0.04, 0.13, 0.93), (-1, 0, -0.8), (1, 0.4, 0), gap=0.035, palm=-1),
    "lap": Site(6, (0.12, -0.09, 0.64), (-0.2, 0, -1), (0.7, 1, -0.3)),  # within reach only when the hip is bent
}
_PLACE_SIGMA = 0.02  # metres
_DIRECTION_SIGMA = 0.15
_BOTH_ALIKE = 0.5  # the probability that the second hand does as the first
_MAX_REACH = 0.995  # of the arm's length
_ROUNDS = 3  # of placing the arm, and then turning the hand as far as the wrist allows
_ARM = [JOINT[f"left_{name}"] for name in ("collar", "shoulder", "elbow", "wrist")]


def with_resting_hands(
    rng: np.random.Generator, rotations: np.ndarray, rest: np.ndarray, rest_joints: np.ndarray, site: str | None = None
) -> np.ndarray:
    """A pose (J, 3, 3) with one or both hands moved onto the body, whose vertices at rest are the first of `rest`.

    Given a `site`, both go there. A hand that cannot reach stays where it is.
    """
    odds = np.array([entry.odds for entry in SITES.values()])
    choices = rng.choice(list(SITES), 3, replace=False, p=odds / odds.sum()).tolist()
    is_alike = rng.random() < _BOTH_ALIKE
    second = choices if is_alike else choices[1 : rng.integers(1, 3)]
    for names in [[site]] * 2 if site else [(choices, second)[i] for i in rng.permutation(2)]:
        attempts = (_left_hand_on(rng, SITES[name], rotations, rest, rest_joints) for name in names)
        rotations = next((pose for pose in attempts if pose is not None), rotations)
        rotations = rotations[other_sides(JOINTS)] * np.outer(MIRROR, MIRROR)
    return rotations


def _left_hand_on(
    rng: np.random.Generator, site: Site, rotations: np.ndarray, rest: np.ndarray, rest_joints: np.ndarray
) -> np.ndarray | None:
    body = load_body()
    collar, shoulder, elbow, wrist = _ARM
    distances = np.linalg.norm(body.t_pose - rng.normal(site.place, _PLACE_SIGMA), axis=1)
    vertex = int(np.argmin(distances + body.share("shoulder", "elbow", "wrist")))
    bones = body.pose(rest_joints, rotations, np.zeros(3))
    weights = body.weights[[vertex]]
    normal = unit(bones.blend(weights)[0, :, :3] @ body.normals[vertex])
    target = bones.skin(rest[[vertex]], weights)[0] + site.gap * normal
    fingers = bones.world[weights.argmax()] @ rng.normal(site.fingers, _DIRECTION_SIGMA)
    chest = bones.world[JOINT["chest"]]
    pole = chest @ rng.normal(site.elbow, _DIRECTION_SIGMA)

    knuckles = rest_joints[[ALL_JOINTS.index(f"left_{name}1") for name in ("index", "pinky")]] - rest_joints[wrist]
    index, pinky = knuckles @ body.to_t_pose[wrist].T
    middle = (index + pinky) / 2
    palm = -site.palm * normal
    wanted = _frame(fingers - palm * (fingers @ palm), palm) @ _frame(middle, np.cross(pinky, index)).T
    lengths = np.linalg.norm(np.diff(rest_joints[_ARM[1:]], axis=0), axis=1)
    rotations = rotations.copy()
    hand = wanted
    for _ in range(_ROUNDS):
        clavicle = body.to_t_pose[collar] @ (rest_joints[shoulder] - rest_joints[collar])
        reach = target - hand @ middle - bones.joints[collar] - chest @ rotations[collar] @ clavicle
        if np.linalg.norm(reach) > lengths.sum() + _PLACE_SIGMA:
            return None
        upper, bend = _two_bones(reach, pole, *lengths)
        rotations[collar] = Rotation.from_rotvec(collar_angles(chest.T @ upper[:, 0])).as_matrix()
        rotations[shoulder] = (chest @ rotations[collar]).T @ upper
        rotations[elbow] = Rotation.from_rotvec([0, 0, -bend]).as_matrix()
        angles = Rotation.from_matrix((upper @ rotations[elbow]).T @ wanted).as_rotvec()
        rotations[wrist] = Rotation.from_rotvec(angles.clip(LOWEST[wrist], HIGHEST[wrist])).as_matrix()
        hand = upper @ rotations[elbow] @ rotations[wrist]
    return rotations


def _two_bones(reach: np.ndarray, pole: np.ndarray, upper: float, lower: float) -> tuple[np.ndarray, float]:
    """The left upper arm's rotation in the world and the elbow's bend, with the elbow towards `pole`."""
    distance = np.clip(np.linalg.norm(reach), 0.3 * (upper + lower), _MAX_REACH * (upper + lower))
    lift = np.arccos((upper**2 + distance**2 - lower**2) / (2 * upper * distance))
    bend = np.arccos((distance**2 - upper**2 - lower**2) / (2 * upper * lower))
    return _frame(reach, pole) @ Rotation.from_rotvec([0, 0, lift]).as_matrix(), float(bend)


def _frame(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rotation whose first axis lies along `x`, and whose second leans towards `y`."""
    z = unit(np.cross(x, y))
    return np.stack([unit(x), np.cross(z, unit(x)), z], 1)
