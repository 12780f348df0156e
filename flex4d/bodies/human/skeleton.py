"""The body's 20 joints, and the fingers' 30. The body faces -Y with +Z up, so its left hand is towards +X.

A pose is one rotation per joint, relative to its parent, away from a T-pose with the palms down.
"""

from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

# name, parent, the part that its skin belongs to, and the least and greatest rotation vector in degrees
_MIDDLE = [
    ("pelvis", "", "torso", (-1e4, -1e4, -1e4), (1e4, 1e4, 1e4)),
    ("waist", "pelvis", "torso", (-20, -20, -15), (50, 20, 15)),
    ("ribs", "waist", "torso", (-15, -15, -20), (25, 15, 20)),
    ("chest", "ribs", "torso", (-15, -15, -20), (20, 15, 20)),
    ("neck", "chest", "head", (-35, -20, -35), (35, 20, 35)),
    ("head", "neck", "head", (-35, -20, -45), (30, 20, 45)),
]
_LEFT = [
    ("collar", "chest", "torso", (-10, -35, -25), (10, 15, 20)),
    ("shoulder", "collar", "upper_arm", (-110, -90, -135), (90, 100, 55)),
    ("elbow", "shoulder", "forearm", (-50, -15, -150), (50, 15, 0)),
    ("wrist", "elbow", "hand", (-80, -65, -40), (95, 65, 40)),
    ("hip", "pelvis", "thigh", (-130, -75, -40), (35, 25, 55)),
    ("knee", "hip", "shin", (0, -4, -12), (150, 4, 12)),
    ("ankle", "knee", "foot", (-35, -20, -25), (55, 20, 38)),
]
MIRROR = np.array([1, -1, -1])  # turns a left joint's rotation vector into the right one's


def _rows() -> list[tuple]:
    rows: list[tuple] = list(_MIDDLE)
    for side, flip in (("left", np.ones(3)), ("right", MIRROR)):
        for name, parent, part, *limits in _LEFT:
            ends = np.array(limits) * flip
            parent = parent if parent in ("chest", "pelvis") else f"{side}_{parent}"
            part = part if part == "torso" else f"{side}_{part}"
            rows.append((f"{side}_{name}", parent, part, ends.min(0), ends.max(0)))
    return rows


_ROWS = _rows()
JOINTS: list[str] = [row[0] for row in _ROWS]
JOINT = {name: index for index, name in enumerate(JOINTS)}
PARENTS = np.array([JOINT.get(row[1], -1) for row in _ROWS])
LOWEST, HIGHEST = (np.radians([row[column] for row in _ROWS]) for column in (3, 4))
_MIXAMO_MIDDLE = ("Hips", "Spine", "Spine1", "Spine2", "Neck", "Head")
_MIXAMO_SIDE = ("Shoulder", "Arm", "ForeArm", "Hand", "UpLeg", "Leg", "Foot")
MIXAMO_NAMES = dict(
    zip(JOINTS, [*_MIXAMO_MIDDLE, *(side + name for side in ("Left", "Right") for name in _MIXAMO_SIDE)], strict=True)
)

# What a pixel of a person can show: the parts that the joints move, then what hangs off the body.
BODY_PARTS: list[str] = list(dict.fromkeys(row[2] for row in _ROWS))
PARTS = [*BODY_PARTS, "skirt", "hair", "object"]
PART = {name: index for index, name in enumerate(PARTS)}
PART_OF_JOINT = np.array([PART[row[2]] for row in _ROWS])

# A pose names only `JOINTS`. The fingers follow from each hand's few numbers, and come after them in the skeleton.
FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_PHALANGES = list(product(("left", "right"), FINGERS, (1, 2, 3)))
FINGER_JOINTS = [f"{side}_{finger}{number}" for side, finger, number in _PHALANGES]
ALL_JOINTS = JOINTS + FINGER_JOINTS
OWNERS = np.array([*range(len(JOINTS)), *(JOINT[f"{side}_wrist"] for side, _, _ in _PHALANGES)])
"""For each of `ALL_JOINTS`, the one of `JOINTS` that it is or hangs from."""
ALL_PARENTS = np.r_[PARENTS, [OWNERS[i] if n == 1 else i - 1 for i, (*_, n) in enumerate(_PHALANGES, len(JOINTS))]]
MIXAMO_NAMES |= {f"{side}_{finger}{n}": f"{side.title()}Hand{finger.title()}{n}" for side, finger, n in _PHALANGES}

# Each limb bone: the joint where it ends, and where it points in the T-pose.
LIMBS = {
    JOINT[f"{side}_{start}"]: (JOINT[f"{side}_{end}"], np.array(direction, float))
    for side, x in (("left", 1), ("right", -1))
    for start, end, direction in (
        ("shoulder", "elbow", (x, 0, 0)),
        ("elbow", "wrist", (x, 0, 0)),
        ("hip", "knee", (0, 0, -1)),
        ("knee", "ankle", (0, 0, -1)),
    )
}


def other_sides(names: list[str]) -> list[int]:
    """For each name, the index of its mirror image."""
    return [names.index(n.replace("left", "right") if "left" in n else n.replace("right", "left")) for n in names]


def turn_onto(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least rotation (3, 3) that points `source` along `target`."""
    return Rotation.align_vectors(target, source)[0].as_matrix()
