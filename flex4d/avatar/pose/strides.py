"""Which of a pair of legs is the left, through a stride, when the network may take one for the other in some frames.

The gap from one leg to the other changes smoothly, and passes through zero as they cross. Exchanging them reverses it,
so the Viterbi algorithm chooses each frame's sign.
"""

from itertools import product

import numpy as np

from flex4d.avatar.perception.observation import Observation

_ACCELERATION = 20.0  # m/s² that the gap is expected to have, on the template
_EXCHANGE_COST = 1.0  # of overruling the network in one frame
_SIGNS = np.array(list(product((1, -1), repeat=3)))  # of three frames running


def gap_between(observation: Observation, limb: str, metres: float) -> tuple[np.ndarray, float]:
    """The ways in the picture from a right limb's last two joints to the left one's, as one vector, and its error.

    A pixel is that many `metres` wide on the template.
    """
    body = observation.framing.body
    joints = (body.keypoints_below(f"{side}_{limb}") for side in ("left", "right"))
    left, right = (own[own < len(body.anatomy.joints)][-2:] for own in joints)
    gap = (observation.keypoints[left, :2] - observation.keypoints[right, :2]).ravel() / np.sqrt(2)
    return metres * gap, metres * np.hypot(observation.sigma[left, 0], observation.sigma[right, 0]).mean()


def exchanges(times: np.ndarray, gaps: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """(T,) whether to exchange the legs, from the gaps (T, D) between them and their expected errors (T,) in metres."""
    if len(times) < 3:
        return np.zeros(len(times), bool)
    own = np.array([0, _EXCHANGE_COST])
    totals = own[:, None] + own
    origins = []
    for frame in range(2, len(times)):
        span = slice(frame - 2, frame + 1)
        before, after = np.diff(times[span])
        stencil = np.array([1 / before, -1 / before - 1 / after, 1 / after]) * 2 / (before + after)
        variance = _ACCELERATION**2 + np.square(stencil * sigmas[span]).sum()
        misfits = np.square(_SIGNS * stencil @ gaps[span]).sum(1) / variance
        candidates = totals[..., None] + 2 * np.log1p(misfits / 2).reshape(2, 2, 2) + own
        origins.append(candidates.argmin(0))
        totals = candidates.min(0)
    path = list(np.unravel_index(totals.argmin(), (2, 2)))[::-1]
    for origin in origins[::-1]:
        path.append(origin[path[-1], path[-2]])
    return np.array(path[::-1], bool)
