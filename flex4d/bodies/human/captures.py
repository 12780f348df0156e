"""Motion captures to learn from, without the bias that comes of where each performer's markers were stuck.

In raw captures someone who stands straight has knees bent by 20° or more, and a bowed or tilted head. So each bone is
turned, once for a performer, until that performer usually stands as the body does.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import MIRROR
from flex4d.bodies.human.bvh import HINGES, MotionClip, read_bvh
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST, PARENTS
from flex4d.bodies.skinning import relative_to, turn_onto

_UP = np.array([0, 0, 1.0])
_AXIAL = [JOINT[name] for name in ("pelvis", "waist", "ribs", "chest", "neck", "head")]
_SIDES = (("left", np.ones(3)), ("right", MIRROR))
_UPRIGHT_COSINE = np.cos(np.radians(25))  # of the trunk and of a leg that is stood on
_MAX_STRIDE = 0.2  # leg lengths by which one foot may be ahead of the other
_MAX_LIFT = 0.01  # leg lengths by which a foot that is stood on may be above the other
_STRAIGHT_SHARE = 0.5  # of the frames in which a leg is stood on, it is straight in this many
_STANDING_LEANS = np.radians([1, 4])  # of the thigh and the shin, forwards
_STRAIGHT_ELBOW_SHARE = 0.02  # of all frames, in which an elbow is bent by less than...
_STRAIGHT_ELBOW = np.radians(8)
_MAX_ELBOW_BIAS = np.radians(20)
_LEAST_FRAMES = 5  # of standing, to calibrate by
_FREE_LIFT = 1.0  # radians that an arm rises from hanging before the collar follows
_COLLAR_LIFT = 0.25  # radians for each further one
_COLLAR_SWING = 0.15  # radians by which the collar follows an arm that points straight ahead


def read_captures(paths: Sequence[Path]) -> list[MotionClip]:
    return calibrated([read_bvh(path) for path in paths])


def calibrated(clips: Sequence[MotionClip]) -> list[MotionClip]:
    """The clips in their order. A performer who never stands is left as captured."""
    performers = defaultdict(list)
    for clip in clips:
        performers[clip.performer].append(clip.rotations)
    corrections = {key: _corrections(_in_world(np.concatenate(rotations))) for key, rotations in performers.items()}
    return [replace(clip, rotations=_corrected(clip.rotations, corrections[clip.performer])) for clip in clips]


def _in_world(local: np.ndarray) -> np.ndarray:
    world = local.copy()
    for joint in range(1, len(JOINTS)):
        world[:, joint] = world[:, PARENTS[joint]] @ local[:, joint]
    return world


def _corrections(world: np.ndarray) -> np.ndarray:
    """(J, 3, 3) the turn of each bone in its own axes, from all of a performer's poses (T, J, 3, 3)."""
    corrections = np.tile(np.eye(3), (len(JOINTS), 1, 1))
    ups = world[:, :, 2]  # the world's up, as each bone has it
    stances = _stances(world)
    if stances.any(0).sum() >= _LEAST_FRAMES:
        corrections[_AXIAL] = [turn_onto(_UP, up) for up in np.median(ups[stances.any(0)][:, _AXIAL], 0)]
    for (side, flip), stance in zip(_SIDES, stances, strict=True):
        elbow, wrist, hip, knee, ankle = (JOINT[f"{side}_{n}"] for n in ("elbow", "wrist", "hip", "knee", "ankle"))
        along = np.array([flip[1], 0, 0])
        bends = np.arccos((world[:, PARENTS[elbow], :, 0] * world[:, elbow, :, 0]).sum(1).clip(-1, 1))
        excess = np.clip(np.quantile(bends, _STRAIGHT_ELBOW_SHARE) - _STRAIGHT_ELBOW, 0, _MAX_ELBOW_BIAS)
        corrections[elbow] = Rotation.from_rotvec(-excess * HINGES[elbow]).as_matrix()
        forearms = world[:, elbow] @ corrections[elbow] @ along
        corrections[wrist] = turn_onto(along, np.median(np.einsum("tab,ta->tb", world[:, wrist], forearms), 0))
        if stance.sum() < _LEAST_FRAMES:
            continue
        leans = np.arctan2(ups[stance][:, [hip, knee], 1], ups[stance][:, [hip, knee], 2])
        bends = leans[:, 1] - leans[:, 0]
        is_straight = bends <= np.quantile(bends, _STRAIGHT_SHARE)
        pitches = _STANDING_LEANS - np.median(leans[is_straight], 0)
        corrections[[hip, knee]] = Rotation.from_rotvec(np.outer(pitches, (1, 0, 0))).as_matrix()
        corrections[ankle] = turn_onto(_UP, np.median(ups[stance, ankle][is_straight], 0))
    return corrections


def _stances(world: np.ndarray) -> np.ndarray:
    """(2, T) whether the performer stands upright on the left leg, and on the right, with the other beside it."""
    bones = [[JOINT[f"{side}_hip"], JOINT[f"{side}_knee"]] for side, _ in _SIDES]
    feet = -world[..., 2][:, bones].mean(2).swapaxes(0, 1)  # (2, T, 3) from the hips, in leg lengths
    trunk = world[:, _AXIAL[:4], 2, 2].mean(1)
    strides = ((feet[0] - feet[1]) * world[:, 0, :, 1]).sum(1)
    is_lowest = feet[..., 2] < feet[..., 2].min(0) + _MAX_LIFT
    return is_lowest & (-feet[..., 2] > _UPRIGHT_COSINE) & (trunk > _UPRIGHT_COSINE) & (np.abs(strides) < _MAX_STRIDE)


def _corrected(rotations: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    local = relative_to(PARENTS, _in_world(rotations) @ corrections)
    for side, flip in _SIDES:
        collar, shoulder = JOINT[f"{side}_collar"], JOINT[f"{side}_shoulder"]
        if np.allclose(rotations[:, collar], rotations[0, collar], atol=1e-4):  # it was not captured
            arm = local[:, collar] @ local[:, shoulder]
            turns = Rotation.from_rotvec(collar_angles(arm[:, :, 0] * flip[1]) * flip)
            local[:, collar] = turns.as_matrix()
            local[:, shoulder] = local[:, collar].mT @ arm
    hinges = list(HINGES)
    angles = Rotation.from_matrix(local[:, hinges]).as_rotvec()
    local[:, hinges] = Rotation.from_rotvec(angles.clip(LOWEST[hinges], HIGHEST[hinges])).as_matrix()
    return local


def collar_angles(arms: np.ndarray) -> np.ndarray:
    """The left collar's rotation vectors (..., 3) that go with an upper arm's directions (..., 3) from the chest."""
    lift = np.arccos(-arms[..., 2].clip(-1, 1))
    return np.stack([0 * lift, -_COLLAR_LIFT * (lift - _FREE_LIFT).clip(0), _COLLAR_SWING * arms[..., 1]], -1)
