"""The postures that people take, learnt from captured motion: a mixture for each of a few groups of joints.

A group's values are the world's up as one bone has it, and then its joints' angles. The groups are independent, so a
rare gesture does not loosen the legs, and any arms go with any stance.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from flex4d.avatar.pose.kinematics import ANCESTORS, POSE, Motion, rotation_axes
from flex4d.avatar.pose.mixture import Mixture
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.bodies.human import Bones
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, LOWEST, MIRROR

WEIGHTS = Path(__file__).with_name("posture.safetensors")
_BODY_SIGMA = 0.04  # radians by which the same posture differs from one body to the next
_DEPTH_SIGMA = 0.12  # radians by which the pictures leave an angle in doubt, when a component is chosen for it
_UNCAPTURED_SIGMA = 0.1  # of its range, for an angle that captures do not measure
_UNCAPTURED = {"collar": (1, 1, 1), "elbow": (1, 1, 0), "knee": (0, 1, 1)}


class Group(NamedTuple):
    mixture: str
    anchor: int
    """The bone whose tilt the group goes with."""
    joints: list[int]
    is_mirrored: bool = False

    @property
    def given(self) -> int:
        """How many values only the other groups have a say in: the tilt, unless it is the root's."""
        return 3 if self.anchor else 0

    @property
    def signs(self) -> np.ndarray:
        """(D,) what takes the group's values to its mixture's, which are those of a left limb."""
        mirror = np.r_[-MIRROR, np.tile(MIRROR, len(self.joints))]
        return mirror if self.is_mirrored else np.ones_like(mirror)

    def values(self, motion: Motion, bones: Bones) -> np.ndarray:
        """(T, D)"""
        angles = motion.angles[:, np.subtract(self.joints, 1)].reshape(len(motion), -1)
        return np.c_[bones.world[:, self.anchor, 2], angles] * self.signs


def _joints(side: str, *names: str) -> list[int]:
    return [JOINT[side + name] for name in names]


_ARM = ("collar", "shoulder", "elbow", "wrist")
_LEG = ("hip", "knee", "ankle")
GROUPS = (
    Group("stance", 0, _joints("", "waist", "ribs", "chest") + _joints("left_", *_LEG) + _joints("right_", *_LEG)),
    Group("head", JOINT["chest"], _joints("", "neck", "head")),
    Group("arm", JOINT["chest"], _joints("left_", *_ARM)),
    Group("arm", JOINT["chest"], _joints("right_", *_ARM), is_mirrored=True),
)


def least_sigmas(group: Group) -> np.ndarray:
    """(D,) the standard deviations that no component goes below."""
    uncaptured = np.array([_UNCAPTURED.get(name.split("_")[-1], (0, 0, 0)) for name in JOINT])
    sigmas = (uncaptured * _UNCAPTURED_SIGMA * (HIGHEST - LOWEST))[group.joints]
    return np.r_[np.zeros(3), sigmas.ravel()].clip(_BODY_SIGMA)


def read_mixtures(path: Path) -> dict[str, Mixture]:
    stored = {name: array.astype(float) for name, array in load_file(path).items()}
    return {
        name: Mixture(stored[f"{name}.shares"], stored[f"{name}.means"], stored[f"{name}.covariances"])
        for name in {group.mixture for group in GROUPS}
    }


def as_arrays(mixtures: Mapping[str, Mixture]) -> dict[str, np.ndarray]:
    return {
        f"{name}.{field}": np.ascontiguousarray(getattr(mixture, field), np.float32)
        for name, mixture in mixtures.items()
        for field in ("shares", "means", "covariances")
    }


@cache
def _mixtures() -> list[tuple[Mixture, Mixture]]:
    """For each group its mixture, and a wider one that chooses the components."""
    stored = read_mixtures(WEIGHTS)
    mixtures = [stored[group.mixture].widened(least_sigmas(group)) for group in GROUPS]
    return [(mixture, mixture.widened(_DEPTH_SIGMA)) for mixture in mixtures]


def add_posture(system: NormalEquations, motion: Motion, bones: Bones, weight: float) -> None:
    axes = rotation_axes(motion, bones)
    for group, (mixture, chooser) in zip(GROUPS, _mixtures(), strict=True):
        values = group.values(motion, bones)
        hessian, gradient = mixture.normal_equations(values, chooser.responsibilities(values), group.given)
        jacobian = _jacobian(group, bones, axes)
        system.hessian[:, :POSE, :POSE] += weight * jacobian.mT @ hessian @ jacobian
        system.gradient[:, :POSE] += weight * (gradient[:, None] @ jacobian)[:, 0]


def _jacobian(group: Group, bones: Bones, axes: np.ndarray) -> np.ndarray:
    """(T, D, POSE) of the group's values."""
    jacobian = np.zeros((len(axes), len(group.signs), POSE))
    # A bone that turns about an axis sees the world's up turn the other way.
    turns = np.cross((0, 0, 1), axes.mT) * ANCESTORS[group.anchor, :, None, None]
    jacobian[:, :3, 3:] = (turns.reshape(len(axes), -1, 3) @ bones.world[:, group.anchor]).mT
    jacobian[:, 3:] = np.eye(POSE)[3:].reshape(-1, 3, POSE)[group.joints].reshape(-1, POSE)
    return jacobian * group.signs[:, None]
