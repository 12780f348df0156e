"""Fitting a motion to an avatar's proportions, so that a foot which the performer plants stays planted.

The performer is scaled to the avatar's leg length. Each foot's goal is the performer's foot plus an offset, which may
change only while that foot moves. The offsets and a shift of the pelvis are solved together, by linear least squares
over the whole clip, and the legs are then bent to the goals. Lengths are in leg lengths, and speeds in those a second.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.sparse.linalg import spsolve

from flex4d.animation.legs import Leg, leg_length, legs_of, reach
from flex4d.animation.sources import SourceMotion
from flex4d.avatar.model import Avatar
from flex4d.bodies.skinning import Bones, relative_to
from flex4d.meshes import unit

_PLANTED_SPEED = 0.5  # of a foot that may be planted
_GROUNDED_HEIGHT = 0.1  # of a planted sole that belongs on the floor
_FLOOR_QUANTILE = 0.25  # of the planted soles' heights
_FLESH = 0.02  # under any joint
_POSE_SIGMA = 0.03  # of a goal from where the rotations alone put the foot
_STRAIGHT = 0.15  # radians of bend
_SLIDE_SIGMAS = 0.002, 0.3  # of an offset's speed, in a planted foot and in a moving one
_SHIFT_SPEED_SIGMA = 0.15
_SHIFT_SIGMA = 0.3
_FLOOR_SIGMAS = 0.003, 0.05  # of a sole's height, when it is grounded and when it is not
_CROUCH_SECONDS = 0.1  # over which the pelvis sinks for a leg that cannot reach


def retargeted(source: SourceMotion, avatar: Avatar) -> tuple[np.ndarray, np.ndarray]:
    """The rotations (T, J, 3, 3) and the pelvis (T, 3), over a floor at z = 0, from where the avatar itself began."""
    skeleton = avatar.skeleton
    legs = legs_of(skeleton.names)
    feet = [leg.foot for leg in legs]
    length = leg_length(legs, skeleton.joints)
    joints = source.joints / leg_length(legs, source.joints[0])
    bones = skeleton.pose(source.rotations, length * joints[:, 0])
    soles = joints[:, feet, 2] - np.stack([_sole_depths(avatar, bones, foot) for foot in feet], 1) / length
    planted = _planted(source.times, joints[:, feet])
    floor = min(
        np.quantile(soles, _FLOOR_QUANTILE, weights=planted**4 + 1e-9, method="inverted_cdf"),
        np.quantile(np.nanmin(joints[..., 2], 1), _FLOOR_QUANTILE) - _FLESH,  # for one who lies, with the feet up
    )
    joints[..., 2] -= floor
    soles -= floor

    misses = (bones.joints[:, feet] - bones.joints[:, :1]) / length - (joints[:, feet] - joints[:, :1])
    offsets, shifts = _solve(source.times, misses, soles, planted, _slack(legs, bones))
    offsets[..., 2] = np.maximum(offsets[..., 2], -soles)
    moves = length * (offsets - misses - shifts[:, None])
    crouch = _crouch(legs, bones, moves, planted, source.fps)
    moves[..., 2] += crouch[:, None]

    world = bones.world.copy()
    for leg, own_moves in zip(legs, moves.swapaxes(0, 1), strict=True):
        world[:, [leg.top, leg.hinge]] = reach(leg, bones, own_moves)
    pelvis = length * (joints[:, 0] + shifts)
    pelvis[:, 2] -= crouch
    pelvis[:, :2] += avatar.pelvis[0, :2] - pelvis[0, :2]
    return relative_to(skeleton.parents, world), pelvis


def _sole_depths(avatar: Avatar, bones: Bones, foot: int) -> np.ndarray:
    """(T,) metres by which a foot's skin reaches below its joint."""
    surface = avatar.gaussians
    skin = surface.vertices[surface.weights.argmax(1) == foot] - avatar.skeleton.joints[foot]
    return -(bones.rotations[:, foot, 2] @ skin.T).min(1, initial=0)


def _planted(times: np.ndarray, feet: np.ndarray) -> np.ndarray:
    """(T, F) from 0 to 1: whether each foot (T, F, 3) is nearly still on the way to a frame or from it."""
    speeds = np.linalg.norm(np.diff(feet, axis=0), axis=2) / np.diff(times)[:, None]
    stills = np.pad(np.exp(-np.square(speeds / _PLANTED_SPEED)), ((1, 1), (0, 0)), constant_values=len(times) == 1)
    return np.maximum(stills[1:], stills[:-1])


def _slack(legs: Sequence[Leg], bones: Bones) -> np.ndarray:
    """(T, F) up to 1: how easily each leg changes its length. A straight one must bend far to shorten a little."""
    upper, lower = np.moveaxis(unit(np.diff(bones.joints[:, [leg[:3] for leg in legs]], axis=2)), 2, 0)
    return np.arccos(np.vecdot(upper, lower).clip(-1, 1)).clip(_STRAIGHT, 1)


def _solve(
    times: np.ndarray, misses: np.ndarray, soles: np.ndarray, planted: np.ndarray, slack: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The feet's offsets (T, F, 3) and the pelvis's shifts (T, 3).

    `misses` (T, F, 3) lead from the performer's feet to the avatar's, and `soles` (T, F) are heights over the floor.
    """
    frames, feet = planted.shape
    unknowns = sparse.eye_array(frames * (feet + 1), format="csr")  # of each frame, its offsets and then its shift
    numbers = np.arange(frames * (feet + 1)).reshape(frames, feet + 1)
    offsets, shifts = numbers[:, :-1], numbers[:, -1:]
    steps = np.diff(times)[:, None]

    def term(
        indices: np.ndarray, minus: np.ndarray | None, sigmas: np.ndarray | float, goals: np.ndarray | float = 0
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """The normal equations for some unknowns, less some others, to equal their goals."""
        rows = unknowns[indices.ravel()]
        if minus is not None:
            rows = rows - unknowns[np.broadcast_to(minus, indices.shape).ravel()]
        weights = np.broadcast_to(np.power(sigmas, -2.0), indices.shape).ravel()
        return rows.T @ (rows * weights[:, None]), rows.T @ (weights * np.broadcast_to(goals, indices.shape).ravel())

    solution = np.empty((frames, feet + 1, 3))
    for axis in range(3):
        is_held = np.minimum(planted[1:], planted[:-1]) * (axis < 2)
        terms = [
            term(offsets, shifts, _POSE_SIGMA * (slack if axis == 2 else 1), misses[..., axis]),
            term(offsets[1:], offsets[:-1], _between(_SLIDE_SIGMAS, is_held) * steps),
            term(shifts[1:], shifts[:-1], _SHIFT_SPEED_SIGMA * steps),
            term(shifts, None, _SHIFT_SIGMA),
        ]
        if axis == 2:
            grounded = planted * np.exp(-((soles.clip(0) / _GROUNDED_HEIGHT) ** 4))
            terms.append(term(offsets, None, _between(_FLOOR_SIGMAS, grounded), -grounded * soles))
        matrix = sparse.csc_array(sum(matrix for matrix, _ in terms))
        vector = sum(vector for _, vector in terms)
        solution[..., axis] = spsolve(matrix, vector, permc_spec="NATURAL").reshape(numbers.shape)
    return solution[:, :-1], solution[:, -1]


def _between(sigmas: tuple[float, float], shares: np.ndarray) -> np.ndarray:
    """The first sigma for a share of 1, and the second for 0."""
    return sigmas[0] ** shares * sigmas[1] ** (1 - shares)


def _crouch(legs: Sequence[Leg], bones: Bones, moves: np.ndarray, planted: np.ndarray, fps: float) -> np.ndarray:
    """(T,) metres by which the pelvis must sink for the planted feet to make their `moves` (T, F, 3)."""
    chains = bones.joints[:, [leg[:3] for leg in legs]]
    lengths = np.linalg.norm(np.diff(chains, axis=2), axis=3).sum(2)
    spans = chains[:, :, 2] + moves - chains[:, :, 0]
    excess = (np.linalg.norm(spans, axis=2) - lengths).clip(0)
    needed = (planted * excess * (spans[..., 2] < 0)).max(1)
    frames = max(round(_CROUCH_SECONDS * fps), 1)
    return gaussian_filter1d(maximum_filter1d(needed, 2 * frames + 1), frames / 2)
