"""Posing a quadruped of any proportions against the floor: trunk placement, leg IK and contact.

A bone's angle is in the side view, in radians: 0 points down, and a quarter turn points back, as a turn about X does.
Values for legs are (T, 2), left then right, and a girdle is FORE or HIND.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.quadruped import load_quadruped
from flex4d.bodies.quadruped.skeleton import ANATOMY
from flex4d.bodies.skinning import Bones

JOINT = ANATOMY.joint
FORE, HIND = 0, 1
SIDES = np.array([1, -1])
SPINE = [JOINT[name] for name in ("waist", "ribs", "chest")]
COLLARS = [JOINT["left_collar"], JOINT["right_collar"]]
LEGS = np.array(
    [
        [[JOINT[f"{side}_{name}"] for side in ("left", "right")] for name in names]
        for names in (("shoulder", "elbow", "wrist", "forepaw"), ("hip", "knee", "ankle", "hindpaw"))
    ]
)
"""(girdle, joint from the top, side)"""

_SKIN_SAMPLES = 1200  # vertices that are tested against the floor
_LEAST_BEND = 0.28  # radians, so that a leg does not snap straight


def matrices(rotation_vectors: np.ndarray) -> np.ndarray:
    return Rotation.from_rotvec(rotation_vectors.reshape(-1, 3)).as_matrix().reshape(*rotation_vectors.shape, 3)


def about(axis: int, angles: np.ndarray) -> np.ndarray:
    """Rotations (..., 3, 3) about X, Y or Z."""
    return matrices(angles[..., None] * np.eye(3)[axis])


def side_view(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., 3) as complex numbers, whose angles are bone angles."""
    return -vectors[..., 2] + 1j * vectors[..., 1]


def _apply(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (rotations @ vectors[..., None])[..., 0]


def _two_links(upper: np.ndarray, lower: np.ndarray, target: np.ndarray, bend: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each of two links turns for their sum to reach towards the target. `bend` is their joint's sign."""
    a, b = np.abs(upper), np.abs(lower)
    cosine = (np.abs(target) ** 2 - a * a - b * b) / (2 * a * b)
    at_rest = np.angle(lower / upper)
    joint = bend * np.arccos(cosine.clip(-0.95, np.maximum(np.cos(at_rest), np.cos(_LEAST_BEND)))) - at_rest
    turn = np.angle(target / (upper + lower * np.exp(1j * joint)))
    return turn, turn + joint


class Poser:
    """One animal's pose at T times, facing -Y over the spot where it stands at rest. Each method edits the pose."""

    def __init__(self, rest_joints: np.ndarray, rest_vertices: np.ndarray, turns: np.ndarray) -> None:
        body = load_quadruped()
        self.rest = rest_joints.astype(float)
        self.turns = turns  # (T, J, 3) rotation vectors
        self.pelvis = np.tile(self.rest[0], (len(turns), 1))
        self.heights = self.rest[LEGS[:, 0, 0], 2]  # of the shoulder and the hip
        self.length = float(np.linalg.norm(self.rest[LEGS[FORE, 0, 0]] - self.rest[LEGS[HIND, 0, 0]]))
        self.links = side_view(np.diff(self.rest[LEGS[:, :, 0]], axis=1))  # (girdle, 3)
        self.paws = self.rest[LEGS[:, 3]]  # (girdle, side, 3)
        self.landmarks = {name: rest_vertices[vertex] for name, vertex in body.landmarks.items()}
        self._skeleton = body.skeleton(self.rest)
        owners = body.weights.argmax(1)
        self._paw_skins = [rest_vertices[owners == paw] - self.rest[paw] for paw in LEGS[:, 3, 0]]
        sampled = np.r_[0 : len(owners) : max(len(owners) // _SKIN_SAMPLES, 1), list(body.landmarks.values())]
        self._skin, self._weights, self._owners = rest_vertices[sampled], body.weights[sampled], owners[sampled]

    def bones(self) -> Bones:
        """The skeleton as it is now, held within its limits."""
        np.clip(self.turns, ANATOMY.lowest, ANATOMY.highest, out=self.turns)
        return self._skeleton.pose(matrices(self.turns), self.pelvis)

    def lowest(self, joints: np.ndarray | list[int]) -> np.ndarray:
        """(T,) the least height of the skin of these joints."""
        return self._skin_of(self.bones(), joints)[..., 2].min(1)

    def place_trunk(self, heights: np.ndarray, roll: np.ndarray | float = 0) -> None:
        """Put the shoulders and the hips at heights (T, girdle), however the spine is bent."""
        self.turns[:, 0] = 0
        fore, hind = self.bones().joints[:, LEGS[:, 0]].mean(2).swapaxes(0, 1)
        chord = fore - hind
        length = np.linalg.norm(chord, axis=1)
        slope = np.arcsin(((heights[:, FORE] - heights[:, HIND]) / length).clip(-0.97, 0.97))
        level = about(0, np.arcsin(chord[:, 2] / length)) @ about(2, -np.arctan2(chord[:, 0], -chord[:, 1]))
        root = about(0, -slope) @ about(1, np.zeros_like(slope) + roll) @ level
        self.turns[:, 0] = Rotation.from_matrix(root).as_rotvec()
        hips = np.c_[np.zeros_like(slope), np.full_like(slope, self.rest[LEGS[HIND, 0, 0], 1]), heights[:, HIND]]
        self.pelvis = hips + _apply(root, self.pelvis - hind)

    def paw_targets(self, girdle: int, steps: np.ndarray, pitch: np.ndarray) -> np.ndarray:
        """Where the paw joints go (T, 2, 3) when the paws move by `steps` from rest, and tip over their toes."""
        skin = side_view(self._paw_skins[girdle])
        toe = skin[np.argmax(skin.real - 0.5 * skin.imag)]
        turn = np.exp(1j * pitch)
        rise = (skin * turn[..., None]).real.max(-1) - self.paws[girdle, :, 2]
        return self.paws[girdle] + steps + np.stack([np.zeros_like(rise), (toe - toe * turn).imag, rise], -1)

    def shortfall(self, targets: np.ndarray) -> np.ndarray:
        """(T, girdle, 2) how far each leg's top must come down for it to reach its target (T, girdle, 2, 3)."""
        reach = self.bones().joints[:, LEGS[:, 0]] - targets
        upper, middle, lower = self.links.T
        straight = np.abs([upper[FORE], middle[HIND]]) + np.abs([(middle + lower)[FORE], (upper + lower)[HIND]])
        longest = np.maximum(np.cos(_LEAST_BEND / 2) * straight, np.abs(self.links.sum(1)))[:, None]
        upright = np.sqrt(np.maximum(longest**2 - (reach[..., :2] ** 2).sum(-1), (0.5 * longest) ** 2))
        return np.maximum(reach[..., 2] - upright, 0)

    def reach(self, girdle: int, targets: np.ndarray, fold: np.ndarray, pitch: np.ndarray, yaw: np.ndarray) -> None:
        """Bring the paw joints to `targets` (T, 2, 3), with the paws at a pitch and a yaw.

        `fold` bends the carpus or the hock. Apart from that, the carpus stays straight, and the hind foot turns with
        the thigh, as in a pantograph.
        """
        legs = LEGS[girdle]
        bones = self.bones()
        parent = bones.world[:, ANATOMY.parents[legs[0]]]
        wanted = _apply(parent.swapaxes(-1, -2), targets - bones.joints[:, legs[0]])
        offsets = np.diff(self.rest[legs], axis=0)
        length = np.sqrt(np.maximum((wanted**2).sum(-1) - offsets.sum(0)[:, 0] ** 2, 1e-6))
        target = length * np.exp(1j * np.angle(side_view(wanted)))
        upper, middle, lower = self.links[girdle]
        if girdle == FORE:
            first, second = _two_links(upper, middle + lower * np.exp(1j * fold), target, -1)
            third = second + fold
        else:
            third = _two_links(upper + lower * np.exp(-1j * fold), middle, target, 1)[0] - fold
            # The heel stays off the floor.
            flattest = min(np.angle(lower), -1.25) - np.angle(lower) - np.angle(side_view(-parent[..., 2]))
            third = np.maximum(third, flattest)
            first, second = _two_links(upper, middle, target - lower * np.exp(1j * third), 1)
        self.turns[:, legs[:3], 0] = np.stack([first, second - first, third - second], 1)
        np.clip(self.turns, ANATOMY.lowest, ANATOMY.highest, out=self.turns)
        top, mid, low = matrices(self.turns[:, legs[:3]]).swapaxes(0, 1)
        reached = _apply(top, offsets[0] + _apply(mid, offsets[1] + _apply(low, offsets[2])))
        axis = np.cross(reached, wanted)
        sine = np.linalg.norm(axis, axis=-1, keepdims=True) + 1e-12
        top = matrices(axis / sine * np.arctan2(sine, (reached * wanted).sum(-1, keepdims=True))) @ top
        self._set(legs[0], top)
        self._set(legs[3], (parent @ top @ mid @ low).swapaxes(-1, -2) @ about(2, yaw) @ about(0, pitch))

    def aim(self, girdle: int, angles: np.ndarray) -> None:
        """Give a girdle's three long bones these angles (T, 3, 2) in the world."""
        legs = LEGS[girdle]
        parent = np.angle(side_view(-self.bones().world[:, ANATOMY.parents[legs[0]]][..., 2]))
        for link, joints in enumerate(legs[:3]):
            turn = angles[:, link] - np.angle(self.links[girdle, link]) - parent
            self.turns[:, joints, 0] = turn.clip(ANATOMY.lowest[joints, 0], ANATOMY.highest[joints, 0])
            parent = parent + self.turns[:, joints, 0]

    def swing_clear(self, joint: int, skin_of: np.ndarray | list[int], *, drop: float = 0) -> None:
        """Swing a joint up until the skin of some joints clears the floor, or down by at most `drop` to touch it."""
        bones = self.bones()
        skin = self._skin_of(bones, skin_of)
        if not skin.size or (not drop and skin[..., 2].min() >= 0):
            return
        pivot = bones.joints[:, joint]
        arms = skin - pivot[:, None]
        outwards = arms.mean(1) + 0.1 * (pivot - bones.joints[:, SPINE[1]])  # away from the trunk, if it hangs
        outwards[:, 2] = 0
        outwards /= np.linalg.norm(outwards, axis=1, keepdims=True) + 1e-9
        along = (arms * outwards[:, None]).sum(-1)
        sine = -pivot[:, 2:] / (np.hypot(along, arms[..., 2]) + 1e-9)
        needed = np.arcsin(sine.clip(-1, 0.3)) - np.arctan2(arms[..., 2], np.abs(along))
        # Skin close to the pivot would need a wild swing to rise a little, so it counts for less.
        leverage = np.abs(along) / (np.abs(along).max(1, keepdims=True) + 1e-9)
        swing = np.minimum(needed, np.pi * (2 * leverage - 0.5)).max(1).clip(-drop)
        world = matrices(np.cross(outwards, (0, 0, 1)) * swing[:, None]) @ bones.world[:, joint]
        self._set(joint, bones.world[:, ANATOMY.parents[joint]].swapaxes(-1, -2) @ world)

    def _skin_of(self, bones: Bones, joints: np.ndarray | list[int]) -> np.ndarray:
        chosen = np.isin(self._owners, joints)
        return bones.skin(self._skin[chosen], self._weights[chosen])

    def _set(self, joints: np.ndarray | int, rotations: np.ndarray) -> None:
        vectors = Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_rotvec()
        vectors = vectors.reshape(rotations.shape[:-1])
        # A fold that passes half a turn must not become a turn the other way.
        other = vectors * (1 - 2 * np.pi / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12))
        gaps = [np.linalg.norm(option - self.turns[:, joints], axis=-1, keepdims=True) for option in (vectors, other)]
        self.turns[:, joints] = np.where(gaps[0] <= gaps[1], vectors, other)
