"""The body's 20 joints, and the fingers' 30. The body faces -Y with +Z up, so its left hand is towards +X.

A pose is one rotation per joint, relative to its parent, away from a T-pose with the palms down.
"""

from itertools import product

import numpy as np

from flex4d.bodies.anatomy import Anatomy, Row

_MIDDLE: list[Row] = [
    ("pelvis", "", "torso", (-1e4, -1e4, -1e4), (1e4, 1e4, 1e4)),
    ("waist", "pelvis", "torso", (-20, -20, -15), (50, 20, 15)),
    ("ribs", "waist", "torso", (-15, -15, -20), (25, 15, 20)),
    ("chest", "ribs", "torso", (-15, -15, -20), (20, 15, 20)),
    ("neck", "chest", "head", (-35, -20, -35), (35, 20, 35)),
    ("head", "neck", "head", (-35, -20, -45), (30, 20, 45)),
]
_LEFT: list[Row] = [
    ("collar", "chest", "torso", (-10, -35, -25), (10, 15, 20)),
    ("shoulder", "collar", "upper_arm", (-110, -90, -135), (90, 100, 55)),
    ("elbow", "shoulder", "forearm", (-50, -15, -150), (50, 15, 0)),
    ("wrist", "elbow", "hand", (-80, -65, -40), (95, 65, 40)),
    ("hip", "pelvis", "thigh", (-130, -75, -40), (35, 25, 55)),
    ("knee", "hip", "shin", (0, -4, -12), (150, 4, 12)),
    ("ankle", "knee", "foot", (-35, -20, -25), (55, 20, 38)),
]
ANATOMY = Anatomy(_MIDDLE, _LEFT, worn=["skirt", "hair", "object"])
JOINTS, JOINT, PARENTS = ANATOMY.joints, ANATOMY.joint, ANATOMY.parents
LOWEST, HIGHEST = ANATOMY.lowest, ANATOMY.highest
PARTS, PART = ANATOMY.parts, ANATOMY.part

# A pose names only `JOINTS`. The fingers follow from each hand's few numbers, and come after them in the skeleton.
FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_PHALANGES = list(product(("left", "right"), FINGERS, (1, 2, 3)))
FINGER_JOINTS = [f"{side}_{finger}{number}" for side, finger, number in _PHALANGES]
ALL_JOINTS = JOINTS + FINGER_JOINTS
OWNERS = np.array([*range(len(JOINTS)), *(JOINT[f"{side}_wrist"] for side, _, _ in _PHALANGES)])
"""For each of `ALL_JOINTS`, the one of `JOINTS` that it is or hangs from."""
ALL_PARENTS = np.r_[PARENTS, [OWNERS[i] if n == 1 else i - 1 for i, (*_, n) in enumerate(_PHALANGES, len(JOINTS))]]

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
