"""The hands' poses through a clip: as their close-ups show them, smooth in time, and relaxed where nothing tells."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import solve_banded

from flex4d.avatar.perception.framing import HANDS
from flex4d.avatar.perception.observation import Observation
from flex4d.bodies.human.hands import RELAXED

_BLIND_SIGMA = 0.25  # the network's expected error when it sees nothing
_RELAXED_PRIOR = 30  # 1 / variance, for each second
_INDEPENDENT_READINGS = 5  # in a second; neighbouring frames share their mistakes
_DRIFT = 0.3  # by which a pose changes in a second, as a random walk


def hand_poses(times: np.ndarray, frames: Iterable[Iterable[Observation]]) -> np.ndarray:
    """(T, 2, 7), from each frame's observations."""
    weights = np.full((len(times), len(HANDS), len(RELAXED)), _RELAXED_PRIOR * _duration(times))
    sums = weights * RELAXED
    readings = [
        (frame, HANDS.index(close_up.framing), *close_up.hand)
        for frame, observations in enumerate(frames)
        for observation in observations
        for close_up in observation.close_ups
        if close_up.framing in HANDS
    ]
    worth = _duration(times[sorted({frame for frame, *_ in readings})]) * _INDEPENDENT_READINGS
    for frame, hand, pose, sigma in readings:
        weight = np.maximum(sigma**-2 - _BLIND_SIGMA**-2, 0) * worth
        weights[frame, hand] += weight
        sums[frame, hand] += weight * pose
    stiffness = np.pad(1 / (_DRIFT**2 * np.diff(times)), 1)
    bands = np.stack([-stiffness[:-1], stiffness[:-1] + stiffness[1:], -stiffness[1:]])
    columns = zip(weights.reshape(len(times), -1).T, sums.reshape(len(times), -1).T, strict=True)
    solved = [solve_banded((1, 1), bands + np.outer((0, 1, 0), weight), total) for weight, total in columns]
    return np.transpose(solved).reshape(weights.shape).clip(0, 1)


def _duration(times: np.ndarray) -> float:
    """Seconds that each of the times stands for."""
    return min(float(np.median(np.diff(times))) if len(times) > 1 else 1, 1 / _INDEPENDENT_READINGS)
