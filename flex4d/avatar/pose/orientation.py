"""Which way the body faces in each frame, when the network may take a back for a front for seconds on end.

The heading is the state of a hidden Markov model, decoded by the Viterbi algorithm. Each reading is explained as it
stands, as its reversal in depth, or as an outlier. Costs are in radians of turning that the optical flow did not show.
"""

from dataclasses import dataclass

import numpy as np

_BINS = 72
_STEP = 2 * np.pi / _BINS
_HEADINGS = _STEP * np.arange(_BINS)
_USUAL_SIGMA = 0.3  # patches: the keypoints' expected error at which the next three costs hold
_REVERSAL_COST = 2.0  # for each second
_OUTLIER_COST = 20.0  # for each second
_MISFIT_COST = 40.0  # for each second and squared radian between a reading and the heading
_FREE_SPEED = 12.0  # radians a second that need no evidence
_SPEED_COST = 1.0  # for each radian beyond that
_TURN_COST = 0.02  # for any radian, so that the heading rests where nothing is known
_EVENNESS_COST = 1e-3  # for a squared radian: it only breaks ties, to spread a turn over the frames that miss it


@dataclass(frozen=True)
class Orientation:
    headings: np.ndarray  # (T,) radians, unwrapped
    is_reversed: np.ndarray  # (N,) for each reading
    is_trusted: np.ndarray  # (N,)


def heading_of(rotations: np.ndarray) -> np.ndarray:
    """The twist of rotations (..., 3, 3) about the world's up, as the angle of a complex number.

    Its length falls from 1 for an upright body to 0 for one that is upside down, which has no heading.
    """
    return (rotations[..., 0, 0] + rotations[..., 1, 1] + 1j * (rotations[..., 1, 0] - rotations[..., 0, 1])) / 2


def orient(
    times: np.ndarray, turns: np.ndarray, frames: np.ndarray, roots: np.ndarray, sigmas: np.ndarray
) -> Orientation:
    """The likeliest headings, and what they make of each reading.

    `turns` (T - 1,) are as `TrunkPatch.turn_to` gives them. A reading has a frame, the root's rotation as it stands
    and reversed (N, 2, 3, 3), and its keypoints' expected error in patches.
    """
    gaps = np.diff(times)
    readings = heading_of(roots)
    weights = (np.median(gaps) if len(gaps) else 1) * (_USUAL_SIGMA / sigmas) ** 2
    costs = np.zeros((len(times), _BINS))
    for frame, reading, weight in zip(frames, readings, weights, strict=True):
        costs[frame] += weight * _explanations(reading, _HEADINGS).min(-1)
    headings = np.unwrap(_HEADINGS[_viterbi(costs, turns, gaps)])
    chosen = _explanations(readings, headings[frames]).argmin(-1)
    return Orientation(headings, chosen == 1, chosen < 2)


def _explanations(readings: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """(N, 3) the cost for each second of a reading as it stands, reversed, and as an outlier."""
    errors = np.angle(readings * np.exp(-1j * headings)[:, None])
    uprightness = np.abs(readings[..., :1])
    costs = _MISFIT_COST * (uprightness * errors) ** 2 + (0, _REVERSAL_COST)
    return np.c_[costs, np.full(len(costs), _OUTLIER_COST)]


def _viterbi(costs: np.ndarray, turns: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The bin of each frame on the cheapest path."""
    steps = np.arange(_BINS)
    step_between = (steps[:, None] - steps) % _BINS  # [to, from]
    sizes = _STEP * np.minimum(steps, _BINS - steps)
    # Rounding the sum keeps a slow turn, of less than a bin in each frame.
    flow_steps = np.diff(np.round(np.angle(turns).cumsum() / _STEP), prepend=0).astype(int)
    origins = np.zeros((len(gaps), _BINS), np.uint8)
    totals = costs[0]
    for index, gap in enumerate(gaps):
        step_costs = abs(turns[index]) * np.roll(sizes, flow_steps[index])
        step_costs += _SPEED_COST * (sizes - _FREE_SPEED * gap).clip(0)
        step_costs += _TURN_COST * sizes + _EVENNESS_COST * sizes**2
        candidates = totals + step_costs[step_between]
        origins[index] = candidates.argmin(1)
        totals = candidates.min(1) + costs[index + 1]
    path = [totals.argmin()]
    for origin in origins[::-1]:
        path.append(origin[path[-1]])
    return np.array(path[::-1])
