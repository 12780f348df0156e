"""How a synthetic person moves: smoothly through random key poses, or as a motion capture did."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import MIRROR, other_sides
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.human.hands import RELAXED
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST
from flex4d.bodies.skinning import turn_onto

_ARM = ("collar", "shoulder", "elbow", "wrist")
_LEG = ("hip", "knee", "ankle")
# Degrees, least and most: the upper arm's lift from hanging, its swing from sideways to forwards, its twist and the
# elbow's bend.
_ARMS = {
    "hanging": ((6, 24), (-40, 50), (-30, 30), (3, 35)),
    "bent": ((10, 45), (-30, 90), (-25, 70), (50, 135)),
    "akimbo": ((35, 55), (-30, -10), (70, 100), (75, 105)),
    "reaching": ((40, 105), (40, 115), (-30, 80), (5, 120)),
    "out": ((45, 105), (-20, 35), (-90, 60), (0, 70)),
    "raised": ((100, 165), (0, 70), (-90, 0), (5, 125)),
    "behind": ((15, 50), (-85, -40), (20, 90), (5, 90)),
}
_ARM_PROBABILITIES = (0.27, 0.23, 0.05, 0.2, 0.12, 0.09, 0.04)
_STANCES = {"stand": 0.36, "step": 0.22, "wide": 0.14, "lift": 0.12, "squat": 0.07, "sit": 0.05, "bow": 0.04}
# A hand's pose, and how common it is.
_GESTURES = {
    "relaxed": (RELAXED, 0.3),
    "flat": ((0.05, 0.03, 0.03, 0.03, 0.05, 0.2, 0.1), 0.17),
    "spread": ((0, 0.03, 0.03, 0.05, 0.05, 0.1, 0.85), 0.1),
    "grasp": ((0.4, 0.5, 0.55, 0.6, 0.6, 0.8, 0.3), 0.15),
    "fist": ((0.8, 0.95, 0.95, 0.95, 0.95, 0.7, 0.2), 0.15),
    "point": ((0.6, 0.05, 0.9, 0.95, 0.95, 0.7, 0.3), 0.05),
    "two fingers": ((0.8, 0, 0, 0.95, 0.95, 0.9, 0.8), 0.03),
    "thumb up": ((0, 0.95, 0.95, 0.95, 0.95, 0, 0.9), 0.02),
    "pinch": ((0.4, 0.55, 0.2, 0.15, 0.1, 0.8, 0.5), 0.03),
}
_LIMIT_SLACK = 0.3  # radians past a joint's limits
_CONTACT_HEIGHT = 0.02  # metres above the lower foot at which the other's contact weight falls to 1/e
_MAX_DRIFT = 0.3  # metres from the origin


def random_motion(rng: np.random.Generator, times: np.ndarray, motions: Sequence[MotionClip] = ()) -> np.ndarray:
    """Joint rotations (T, J, 3, 3) at the times. The person starts facing about -Y."""
    return _replay(rng, times, motions[int(rng.integers(len(motions)))]) if motions else _keyframed(rng, times)


def random_pose(rng: np.random.Generator, stance: str | None = None) -> np.ndarray:
    """Rotation vectors (J, 3) of a pose whose arms stay out of the trunk."""
    pose = rng.normal(0, 0.07, (len(JOINTS), 3)) * rng.uniform(0.3, 1.5)
    pose[[JOINT["neck"], JOINT["head"]]] += rng.normal(0, (0.1, 0.04, 0.22))
    pose[[JOINT["ribs"], JOINT["chest"]], 2] += rng.normal(0, 0.1)
    _pose_legs(rng, pose, stance or str(rng.choice(list(_STANCES), p=list(_STANCES.values()))))
    style = None
    for side, flip in (("left", 1), ("right", MIRROR)):
        if style is None or rng.random() < 0.5:
            style = str(rng.choice(list(_ARMS), p=_ARM_PROBABILITIES))
        pose[[JOINT[f"{side}_{name}"] for name in _ARM]] = _left_arm(rng, style) * flip
    return pose.clip(LOWEST - _LIMIT_SLACK * (np.arange(len(JOINTS)) > 0)[:, None], HIGHEST + _LIMIT_SLACK)


def random_hands(rng: np.random.Generator) -> np.ndarray:
    """Both hands' poses (2, 7): each a gesture, or on the way from one to another."""
    poses, shares = map(np.array, zip(*_GESTURES.values(), strict=True))
    first, second = poses[rng.choice(len(poses), (2, 2), p=shares)]
    return (first + rng.random((2, 1)) ** 4 * (second - first) + rng.normal(0, 0.06, first.shape)).clip(0, 1)


def pelvis_path(rest_joints: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Where the pelvis goes (T, 3) for the lower foot to stay planted, held to within a step of the origin."""
    joints = load_body().pose(rest_joints, rotations, np.zeros(3)).joints
    ankles = joints[:, [JOINT["left_ankle"], JOINT["right_ankle"]]]
    contact = np.exp(-(ankles[..., 2] - ankles[..., 2].min(1, keepdims=True)) / _CONTACT_HEIGHT)
    steps = -(np.diff(ankles, axis=0) * (contact / contact.sum(1, keepdims=True))[1:, :, None]).sum(1)
    path = np.zeros((len(joints), 3))
    path[1:, :2] = _MAX_DRIFT * np.tanh(np.cumsum(steps[:, :2], axis=0) / _MAX_DRIFT)
    path[:, 2] = rest_joints[JOINT["left_ankle"], 2] - joints[..., 2].min(1)
    return path


def _left_arm(rng: np.random.Generator, style: str) -> np.ndarray:
    while True:
        lift, swing, twist, bend = np.radians(rng.uniform(*np.transpose(_ARMS[style])))
        hanging = Rotation.from_euler("xy", [twist, np.pi / 2])
        direction = np.array([np.sin(lift) * np.cos(swing), -np.sin(lift) * np.sin(swing), -np.cos(lift)])
        upper = Rotation.from_matrix(turn_onto(np.array([0, 0, -1.0]), direction)) * hanging
        # From the middle of the chest: the elbow, the wrist and the fingers.
        elbow = np.array([0.18, 0, 0]) + 0.27 * direction
        points = elbow + np.outer([0, 0.12, 0.25, 0.38], upper.apply([np.cos(bend), -np.sin(bend), 0]))
        if (np.hypot(points[:, 0] / 0.19, (points[:, 1] + 0.02) / 0.16) > 1).all():
            collar = Rotation.from_rotvec([0, -0.25 * max(lift - 1, 0), -0.15 * np.sin(swing) * np.sin(lift)])
            roll = rng.uniform(-0.7, 0.7)
            wrist = [roll, rng.normal(0, 0.3), rng.normal(0, 0.12)]
            return np.array([collar.as_rotvec(), (collar.inv() * upper).as_rotvec(), [0, 0, -bend], wrist])


def _pose_legs(rng: np.random.Generator, pose: np.ndarray, stance: str) -> None:
    uniform = rng.uniform
    # For each leg, degrees: the thigh forwards, the thigh outwards and the knee's bend.
    legs = np.array([[uniform(-5, 10), uniform(-3, 7), uniform(0, 14)] for _ in range(2)])
    lean = uniform(-4, 6)
    if stance == "step":
        reach = uniform(5, 32)
        legs += [[reach, uniform(-8, 3), uniform(0, 25)], [-0.6 * reach, uniform(-5, 3), uniform(0, 45)]]
    elif stance == "wide":
        bends = uniform(0, 35, 2)
        legs += np.c_[bends, np.full(2, uniform(6, 24)), 1.7 * bends]
    elif stance == "lift":
        legs[0] += [uniform(-25, 90), uniform(-8, 35), uniform(5, 110)]
    elif stance == "squat":
        depth = uniform(25, 95)
        legs = np.add(legs, [depth, uniform(0, 18), 1.3 * depth])
        lean = uniform(0.1, 0.45) * depth
    elif stance == "sit":
        legs = np.add(legs, [[uniform(70, 90), uniform(-3, 15), uniform(55, 100)] for _ in range(2)])
        lean = uniform(-15, 25)
    elif stance == "bow":
        lean = uniform(15, 70)
    pose[0] += np.radians([0.55 * lean, 0, 0])
    pose[[JOINT["waist"], JOINT["ribs"]], 0] += np.radians(0.22 * lean)
    pelvis = Rotation.from_rotvec(pose[0] * (1, 1, 0))
    for (side, flip), (forwards, out, bend) in zip(
        (("left", 1), ("right", MIRROR)), rng.permutation(legs), strict=True
    ):
        thigh = (
            Rotation.from_euler("xzy", [-forwards, uniform(-5, 15) + 0.8 * out, -out], degrees=True).as_rotvec() * flip
        )
        ankle = np.radians(
            [np.clip(forwards - bend, -30, 25) + (uniform(0, 25) if rng.random() < 0.2 else 0), 0.5 * out, 0]
        )
        hip = (pelvis.inv() * Rotation.from_rotvec(thigh)).as_rotvec()
        pose[[JOINT[f"{side}_{name}"] for name in _LEG]] = [hip, np.radians([bend, 0, 0]), ankle * flip]


def through(poses: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """Rotations (T, J, 3, 3) that ease through key poses (K, J, 3), reaching pose k when `beats` (T,) is k."""
    index = np.minimum(beats.astype(int), len(poses) - 2)
    fraction = (beats - index)[:, None, None]
    start, end = (Rotation.from_rotvec(poses[i]) for i in (index, index + 1))
    return _slerp(start, end, fraction * fraction * (3 - 2 * fraction))


def _slerp(start: Rotation, end: Rotation, fraction: np.ndarray) -> np.ndarray:
    return (start * Rotation.from_rotvec(fraction * (start.inv() * end).as_rotvec())).as_matrix()


def _turned(rotations: np.ndarray, yaw: np.ndarray | float) -> np.ndarray:
    rotations[:, 0] = Rotation.from_rotvec(np.outer(yaw, (0, 0, 1))).as_matrix() @ rotations[:, 0]
    return rotations


def _keyframed(rng: np.random.Generator, times: np.ndarray) -> np.ndarray:
    beats = times / rng.uniform(0.55, 1.2)
    spin = rng.normal(0, 0.5)
    poses = np.array([random_pose(rng) for _ in range(int(beats.max()) + 2)])
    return _turned(through(poses, beats), spin * times)


def _replay(rng: np.random.Generator, times: np.ndarray, clip: MotionClip) -> np.ndarray:
    last = len(clip.rotations) - 1
    at = rng.uniform(0, max(last - times[-1] * clip.fps, 0)) + times * clip.fps
    at = last - np.abs(at % max(2 * last, 1e-9) - last)  # a short clip plays to and fro
    index = at.astype(int).clip(0, last)
    start, end = (Rotation.from_matrix(clip.rotations[i]) for i in (index, np.minimum(index + 1, last)))
    rotations = _slerp(start, end, (at - index)[:, None, None])
    if rng.random() < 0.5:
        rotations = rotations[:, other_sides(JOINTS)] * np.outer(MIRROR, MIRROR)
    x, y, _ = rotations[0, 0, :, 0]
    return _turned(rotations, -np.arctan2(y, x))
