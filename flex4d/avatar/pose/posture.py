"""The postures that a body takes, learnt from motion: a mixture for each of a few groups of joints.

A group's values are the world's up as one bone has it, and then its joints' angles. The groups are independent, so a
rare gesture does not loosen the legs, and any arms go with any stance.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from flex4d.avatar.pose.kinematics import Motion, rotation_axes
from flex4d.avatar.pose.mixture import Mixture
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.bodies.anatomy import MIRROR, other_sides
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import Bones

_BODY_SIGMA = 0.04  # radians by which the same posture differs from one body to the next
_DEPTH_SIGMA = 0.12  # radians by which the pictures leave an angle in doubt, when a component is chosen for it
_UNCAPTURED_SIGMA = 0.1  # of its range, for an angle that captures do not measure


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


class _Postures(NamedTuple):
    file: str
    groups: tuple[tuple[str, str, tuple[str, ...]], ...]
    """Each one's mixture, anchor and joints. A group of left joints has a twin on the right."""
    uncaptured: Mapping[str, tuple[int, int, int]]
    """The angles that the motions which it was learnt from do not measure."""
    weight: float


def _sides(*names: str) -> tuple[str, ...]:
    return tuple(f"{side}_{name}" for side in ("left", "right") for name in names)


_SPINE = ("waist", "ribs", "chest")
_ARM = ("collar", "shoulder", "elbow", "wrist")
_LEG = ("hip", "knee", "ankle")
_POSTURES = {
    "human": _Postures(
        "posture.safetensors",
        (
            ("stance", "pelvis", _SPINE + _sides(*_LEG)),
            ("head", "chest", ("neck", "head")),
            ("arm", "chest", _sides(*_ARM)[: len(_ARM)]),
        ),
        {"collar": (1, 1, 1), "elbow": (1, 1, 0), "knee": (0, 1, 1)},
        weight=1,
    ),
    "quadruped": _Postures(
        "quadruped.safetensors",
        (
            ("stance", "pelvis", _SPINE + _sides(*_ARM, "forepaw", *_LEG, "hindpaw")),
            ("head", "chest", ("neck", "nape", "head", *_sides("ear"))),
            ("tail", "waist", ("tail1", "tail2", "tail3", "tail4")),
        ),
        {},
        weight=0.4,
    ),
}


def weights_file(body: BodyModel) -> Path:
    return Path(__file__).with_name(_POSTURES[body.name].file)


@cache
def groups_of(body: BodyModel) -> list[Group]:
    joint = body.anatomy.joint
    twins = other_sides(body.anatomy.joints)
    groups = []
    for mixture, anchor, names in _POSTURES[body.name].groups:
        joints = [joint[name] for name in names]
        groups.append(Group(mixture, joint[anchor], joints))
        if all(name.startswith("left") for name in names):
            groups.append(Group(mixture, joint[anchor], [twins[own] for own in joints], is_mirrored=True))
    return groups


def least_sigmas(body: BodyModel, group: Group) -> np.ndarray:
    """(D,) the standard deviations that no component goes below."""
    anatomy, table = body.anatomy, _POSTURES[body.name].uncaptured
    uncaptured = np.array([table.get(name.split("_")[-1], (0, 0, 0)) for name in anatomy.joints])
    sigmas = (uncaptured * _UNCAPTURED_SIGMA * (anatomy.highest - anatomy.lowest))[group.joints]
    return np.r_[np.zeros(3), sigmas.ravel()].clip(_BODY_SIGMA)


def read_mixtures(path: Path) -> dict[str, Mixture]:
    stored = {name: array.astype(float) for name, array in load_file(path).items()}
    return {
        name: Mixture(stored[f"{name}.shares"], stored[f"{name}.means"], stored[f"{name}.covariances"])
        for name in {key.partition(".")[0] for key in stored}
    }


def as_arrays(mixtures: Mapping[str, Mixture]) -> dict[str, np.ndarray]:
    return {
        f"{name}.{field}": np.ascontiguousarray(getattr(mixture, field), np.float32)
        for name, mixture in mixtures.items()
        for field in ("shares", "means", "covariances")
    }


@cache
def _mixtures(body: BodyModel) -> list[tuple[Mixture, Mixture]]:
    """For each group its mixture, and a wider one that chooses the components."""
    stored = read_mixtures(weights_file(body))
    mixtures = [stored[group.mixture].widened(least_sigmas(body, group)) for group in groups_of(body)]
    return [(mixture, mixture.widened(_DEPTH_SIGMA)) for mixture in mixtures]


def add_posture(system: NormalEquations, motion: Motion, bones: Bones, weight: float) -> None:
    body = motion.body
    size = body.pose_size
    weight *= _POSTURES[body.name].weight
    axes = rotation_axes(motion, bones)
    for group, (mixture, chooser) in zip(groups_of(body), _mixtures(body), strict=True):
        values = group.values(motion, bones)
        hessian, gradient = mixture.normal_equations(values, chooser.responsibilities(values), group.given)
        jacobian = _jacobian(body, group, bones, axes)
        system.hessian[:, :size, :size] += weight * jacobian.mT @ hessian @ jacobian
        system.gradient[:, :size] += weight * (gradient[:, None] @ jacobian)[:, 0]


def _jacobian(body: BodyModel, group: Group, bones: Bones, axes: np.ndarray) -> np.ndarray:
    """(T, D, N) of the group's values."""
    size = body.pose_size
    jacobian = np.zeros((len(axes), len(group.signs), size))
    # A bone that turns about an axis sees the world's up turn the other way.
    turns = np.cross((0, 0, 1), axes.mT) * body.ancestors[group.anchor, :, None, None]
    jacobian[:, :3, 3:] = (turns.reshape(len(axes), -1, 3) @ bones.world[:, group.anchor]).mT
    jacobian[:, 3:] = np.eye(size)[3:].reshape(-1, 3, size)[group.joints].reshape(-1, size)
    return jacobian * group.signs[:, None]
