"""Which way the body faces in each frame, when the network may take a back for a front for seconds on end.

The trunk's rotation is the state of a hidden Markov model, decoded by the Viterbi algorithm. A frame's states are every
twist about each of a few directions of the spine, so someone upside down or lying is no special case. Each reading is
explained as it stands, as its reversal in depth, or as an outlier. Costs are in radians of twisting that the optical
flow did not show.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.skinning import turn_onto

_BINS = 72
_STEP = 2 * np.pi / _BINS
_TWISTS = Rotation.from_rotvec(np.outer(_STEP * np.arange(_BINS), (0, 0, 1))).as_matrix()
_SPINE_READINGS = 2  # of a frame's most certain, whose spines are tried
_USUAL_SIGMA = 0.3  # patches: the keypoints' expected error at which the next three costs hold
_REVERSAL_COST = 2.0  # for each second
_OUTLIER_COST = 20.0  # for each second
_MISFIT_COST = 40.0  # for each second and squared radian between a reading and the state
_FREE_SPEED = 12.0  # radians a second that need no evidence
_SPEED_COST = 1.0  # for each radian beyond that
_TURN_COST = 0.02  # for any radian, so that the trunk rests where nothing is known
_EVENNESS_COST = 1e-3  # for a squared radian: it only breaks ties, to spread a turn over the frames that miss it


@dataclass(frozen=True)
class Orientation:
    twists: np.ndarray  # (T,) radians about the spine, unwrapped
    is_reversed: np.ndarray  # (N,) for each reading
    is_trusted: np.ndarray  # (N,)


def orient(
    times: np.ndarray, turns: np.ndarray, frames: np.ndarray, roots: np.ndarray, sigmas: np.ndarray
) -> Orientation:
    """The likeliest rotations of the trunk, and what they make of each reading.

    `turns` (T - 1,) are as `TrunkPatch.turn_to` gives them. A reading has a frame, the root's rotation as it stands
    and reversed (N, 2, 3, 3), and its keypoints' expected error in patches.
    """
    gaps = np.diff(times)
    weights = (np.median(gaps) if len(gaps) else 1) * (_USUAL_SIGMA / sigmas) ** 2
    # Rounding the sum keeps a slow turn, of less than a bin in each frame.
    flow_steps = np.diff(np.round(np.angle(turns).cumsum() / _STEP), prepend=0).astype(int)
    spines: list[np.ndarray] = []  # each frame's (A, 3, 3) rotations at no twist
    origins = []
    likeliest = roots[frames.argmin(), 0]
    totals = np.zeros(0)
    for frame in range(len(times)):
        own = np.flatnonzero(frames == frame)
        directions = roots[own[np.argsort(sigmas[own])[:_SPINE_READINGS]]][..., 2].reshape(-1, 3)
        # Each is carried over from the last frame by the least turn, so that a bin stays the same twist.
        spines.append(np.array([likeliest, *(turn_onto(likeliest[:, 2], up) @ likeliest for up in directions)]))
        states = (spines[-1][:, None] @ _TWISTS).reshape(-1, 1, 3, 3)
        costs = _explanations(roots[own], states).min(-1) @ weights[own]
        if frame:
            last = frame - 1
            candidates = totals + _transitions(spines[-2], spines[-1], abs(turns[last]), flow_steps[last], gaps[last])
            origins.append(candidates.argmin(1).astype(np.uint16))
            costs += candidates.min(1)
        totals = costs
        likeliest = spines[-1][totals.argmin() // _BINS]
    path = [int(totals.argmin())]
    for origin in origins[::-1]:
        path.append(origin[path[-1]])
    spine_path, twist_path = np.divmod(path[::-1], _BINS)
    trunks = np.array([own[index] for own, index in zip(spines, spine_path, strict=True)]) @ _TWISTS[twist_path]
    chosen = _explanations(roots, trunks[frames]).argmin(-1)
    return Orientation(np.unwrap(_STEP * twist_path), chosen == 1, chosen < 2)


def _explanations(roots: np.ndarray, trunks: np.ndarray) -> np.ndarray:
    """(..., N, 3) the cost for each second of a reading as it stands, reversed, and as an outlier."""
    cosines = (np.einsum("...rab,...ab->...r", roots, trunks) - 1) / 2
    costs = _MISFIT_COST * np.arccos(cosines.clip(-1, 1)) ** 2 + (0, _REVERSAL_COST)
    return np.concatenate([costs, np.full_like(costs[..., :1], _OUTLIER_COST)], -1)


def _transitions(before: np.ndarray, after: np.ndarray, flow_weight: float, flow_step: int, gap: float) -> np.ndarray:
    """The cost [to, from] between two frames' states, from their rotations (A, 3, 3) at no twist."""
    between = before.mT @ after[:, None]
    swings = np.arccos(between[..., 2, 2].clip(-1, 1))
    offsets = np.arctan2(between[..., 1, 0] - between[..., 0, 1], between[..., 0, 0] + between[..., 1, 1])
    bins = np.arange(_BINS)
    steps = bins + np.round(offsets / _STEP)[..., None]

    def size(steps: np.ndarray) -> np.ndarray:
        return _STEP * np.abs((steps + _BINS // 2) % _BINS - _BINS // 2)

    sizes = np.hypot(size(steps), swings[..., None])
    costs = flow_weight * size(steps - flow_step) + _SPEED_COST * (sizes - _FREE_SPEED * gap).clip(0)
    costs += _TURN_COST * sizes + _EVENNESS_COST * sizes**2
    return costs[..., (bins[:, None] - bins) % _BINS].swapaxes(1, 2).reshape(len(after) * _BINS, -1)
