"""Fingers, posed by a few numbers for each hand.

A hand's pose is (7,), each from 0 to 1: the curl of the thumb and of each finger, from straight to a fist; how far the
thumb crosses the palm; and how far the fingers spread.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import MIRROR
from flex4d.bodies.human.skeleton import FINGERS
from flex4d.meshes import unit

RELAXED = np.array([0.25, 0.18, 0.22, 0.26, 0.3, 0.35, 0.2])
_OPPOSITION, _SPREAD = 5, 6
# Degrees from the template's own pose at each of a digit's three joints, when it is straight and when it is curled.
_STRAIGHT = np.radians([(0, -8, -15), *[(-12, -10, -6)] * 4])
_CURLED = np.radians([(8, 42, 55), *[(72, 88, 55)] * 4])
_THUMB_SWING = np.radians((-22, 38))  # about the hand's length, from flat to across the palm
_THUMB_CLOSING = np.radians(28)  # towards the index finger
_CLOSED, _WIDEST = 1.05, 1.5  # times the template's spread: what is taken from it, and the most that is given back


class Hands:
    def __init__(self, joints: np.ndarray) -> None:
        """From the left fingers' joints (5, 3, 3) in the T-pose, relative to the wrist."""
        directions = unit(joints[:, 2] - joints[:, 0])
        self._along = unit(joints[1:, 0].mean(0))
        self._palm = unit(np.cross(self._along, joints[1, 0] - joints[4, 0]))
        """The way that it faces."""
        self._across = np.cross(self._along, self._palm)
        """From the index finger to the little one."""
        self._hinges = unit(np.cross(directions, self._palm))
        self._hinges[0] = unit(np.cross(directions[0], self._across + 0.3 * self._palm))
        self._closing = unit(np.cross(directions[0], directions[1]))
        splay = np.arcsin(directions[1:] @ self._across)
        self._splay = splay - splay[1:3].mean()

    def rotations(self, poses: np.ndarray) -> np.ndarray:
        """The finger joints' rotations (..., 30, 3, 3), from the left and right hands' poses (..., 2, 7)."""
        curls = poses[..., : len(FINGERS)]
        spread = poses[..., _SPREAD, None]
        bends = (_STRAIGHT + curls[..., None] * (_CURLED - _STRAIGHT))[..., None] * self._hinges[:, None]
        turns = np.zeros_like(bends)
        splay = self._splay * (_WIDEST * spread * (1 - curls[..., 1:]) - _CLOSED)
        turns[..., 1:, 0, :] = -splay[..., None] * self._palm
        swing = np.interp(poses[..., _OPPOSITION, None], (0, 1), _THUMB_SWING)
        turns[..., 0, 0, :] = -swing * self._along + _THUMB_CLOSING * (0.8 - spread) * self._closing
        sides = np.array([np.ones(3), MIRROR])[:, None, None]
        rotations = Rotation.from_rotvec(turns * sides) * Rotation.from_rotvec(bends * sides)
        return rotations.as_matrix().reshape(*poses.shape[:-2], -1, 3, 3)
