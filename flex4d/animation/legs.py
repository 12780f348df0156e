"""The legs of a person or an animal, and bending them to reach a goal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.skinning import Bones
from flex4d.meshes import unit

_LEAST_BEND = 0.05  # radians, below which a leg does not show where its hinge lies


class Leg(NamedTuple):
    """Two bones that bend at a hinge, and all below them, which keeps its direction in the world."""

    top: int
    hinge: int
    end: int
    foot: int
    """The last joint."""
    sense: int
    """1 if a positive turn about X bends it, or else -1."""


def is_animal(names: Sequence[str]) -> bool:
    return "left_forepaw" in names


def legs_of(names: Sequence[str]) -> list[Leg]:
    hind, fore = ("hip", "knee", "ankle", "hindpaw"), ("shoulder", "elbow", "wrist", "forepaw")
    chains = [(hind, 1), (fore, -1)] if is_animal(names) else [((*hind[:3], "ankle"), 1)]
    return [
        Leg._make([*(names.index(f"{side}_{joint}") for joint in chain), sense])
        for chain, sense in chains
        for side in ("left", "right")
    ]


def leg_length(legs: Sequence[Leg], joints: np.ndarray) -> float:
    """The mean length along the bones, from the joints (J, 3) in any pose."""
    chains = joints[[leg[:4] for leg in legs]]
    return float(np.linalg.norm(np.diff(chains, axis=1), axis=2).sum(1).mean())


def reach(leg: Leg, bones: Bones, moves: np.ndarray) -> np.ndarray:
    """The world rotations (T, 2, 3, 3) of the leg's two bones that move its foot by `moves` (T, 3), or towards that."""
    top, middle, end = (bones.joints[:, joint] for joint in leg[:3])
    upper, lower = middle - top, end - middle
    upper_length, lower_length = np.linalg.norm([upper[0], lower[0]], axis=1)
    wanted = end + moves - top
    cosines = (np.vecdot(wanted, wanted) - upper_length**2 - lower_length**2) / (2 * upper_length * lower_length)
    crossed = np.cross(unit(upper), unit(lower))
    own_axes = leg.sense * bones.world[:, leg.top, :, 0]
    axes = unit(crossed * np.sign(np.vecdot(crossed, own_axes))[:, None] + _LEAST_BEND * own_axes)
    bends = np.arctan2(np.vecdot(crossed, axes), np.vecdot(unit(upper), unit(lower)))
    bending = Rotation.from_rotvec((np.arccos(cosines.clip(-1, 1)) - bends)[:, None] * axes)
    reached = unit(upper + bending.apply(lower))
    halfway = unit(reached + unit(wanted))
    swing = Rotation.from_quat(np.c_[np.cross(reached, halfway), np.vecdot(reached, halfway)])
    turns = np.stack([swing.as_matrix(), (swing * bending).as_matrix()], 1)
    return turns @ bones.world[:, [leg.top, leg.hinge]]
