"""How far a camera travels, in metres: the floor and the subject's footsteps give the backdrop's solution its scale."""

from typing import NamedTuple

import numpy as np

from flex4d.calibration.measurement import Measurement
from flex4d.cameras.paths import smoothed
from flex4d.meshes import unit

_PLANE_TRIALS = 400
_MOST_SLOPE = np.radians(20)  # between the floor and what was taken for level
_SLOPE_SIGMA = np.radians(8)
_THICKNESS = 0.02  # of the camera's height above the floor
_BENEATH_COST = 3  # points on a plane that one beneath it cancels
_LEAST_FLOOR_POINTS = 25
_LOWEST_QUANTILE = 0.04  # of the points' heights, which stands in for a floor without a pattern
# Of the logarithm of the scale that the floor gives: if it has a pattern, if not, and if the feet are out of sight.
_FLOOR_SIGMA, _PLAIN_FLOOR_SIGMA, _UNSEEN_FEET_SIGMA = 0.02, 0.15, 0.08
_SLIDE_SIGMA = 0.05  # metres by which a planted sole seems to move
_SLIDE_WEIGHT = 3  # independent measurements of it in a second
_SCALES = np.linspace(-2, 2, 801)  # logarithms, from the floor's
_CONTACT_HEIGHT = 0.12  # metres above the lowest at which a sole is half as likely to be planted
_STRIDE_SECONDS = 0.6  # either side of a moment, over which a camera's velocity is found
_SPEED_SIGMA = 0.5  # m/s by which a planted sole seems to move
_LONGEST_STEP = 0.3  # seconds between frames, beyond which a sole cannot be followed


class Floor(NamedTuple):
    """In the backdrop's units."""

    point: np.ndarray
    """[3] on it."""
    normal: np.ndarray | None
    """[3] upwards, if enough points lie on it."""


def find_floor(points: np.ndarray, eye: np.ndarray) -> Floor:
    """The nearly level plane, below the `eye` [3], on which most of the points [N, 3] lie, with few beneath it."""
    below = points[points[:, 2] < eye[2]] - eye
    plain = Floor(np.r_[eye[:2], np.quantile(points[:, 2], _LOWEST_QUANTILE)], None)
    if len(below) < _LEAST_FLOOR_POINTS:
        return plain
    # A plane is the vector whose dot product with each of its points is 1.
    planes = np.linalg.pinv(np.random.default_rng(0).choice(below, (_PLANE_TRIALS, 3))).sum(-1)
    slopes = np.arccos(-unit(planes)[:, 2].clip(-1, 1))

    def support(plane: np.ndarray) -> float:
        gaps = below @ plane - 1
        return (np.abs(gaps) < _THICKNESS).sum() - _BENEATH_COST * (gaps > 6 * _THICKNESS).sum()

    scores = np.array([support(plane) for plane in planes]) * np.exp(-np.square(slopes / _SLOPE_SIGMA) / 8)
    plane = planes[np.argmax(np.where(slopes < _MOST_SLOPE, scores, -np.inf))]
    if slopes.min() >= _MOST_SLOPE or support(plane) < _LEAST_FLOOR_POINTS:
        return plain
    for _ in range(3):
        near = below[np.abs(below @ plane - 1) < 2 * _THICKNESS]
        weights = 1 / np.linalg.norm(near, axis=1)
        plane = np.linalg.lstsq(near * weights[:, None], weights)[0]
    return Floor(eye + plane / (plane @ plane), -unit(plane))


def find_scale(positions: np.ndarray, floor: Floor, subject: Measurement, times: np.ndarray) -> float:
    """Metres to a unit of the camera's `positions` [frames, 3], of which some may be NaN.

    The backdrop's floor should be the subject's, and one of its soles should often stay where it is.
    """
    eyes = positions[subject.frames]
    height = np.nanmean(positions[:, 2]) - floor.point[2]
    reach = np.linalg.norm(np.nanstd(positions, 0))
    if height > 0 > subject.floor:
        from_floor = -subject.floor / height
        sigma = _PLAIN_FLOOR_SIGMA if floor.normal is None else _FLOOR_SIGMA
        sigma = np.hypot(sigma, 0 if subject.is_floor_seen else _UNSEEN_FEET_SIGMA)
    else:
        from_floor, sigma = 0.2 / reach, 1
    scales = from_floor * np.exp(_SCALES)
    costs = 2 * np.log1p(np.square(_SCALES / sigma) / 3)  # Student's t
    costs += sliding_costs(eyes, subject.soles, np.take(times, subject.frames), scales)
    return float(scales[costs.argmin()])


def sliding_costs(eyes: np.ndarray, soles: np.ndarray, times: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """How unlikely each scale [S] of the camera's positions [N, 3] is, as it makes soles [N, K, 3] slide.

    The soles count from the camera. One of them should be where it was a moment ago, or long ago for one who stands.
    """
    costs = np.zeros(len(scales))
    for lag in 2 ** np.arange((len(eyes) - 1).bit_length()):
        moves = eyes[lag:] - eyes[:-lag]
        for move, slides in zip(moves, soles[lag:] - soles[:-lag], strict=True):
            if np.isfinite(move[0]):
                misses = np.square((slides + scales[:, None, None] * move)[..., :2] / _SLIDE_SIGMA).sum(-1).min(-1)
                costs += _SLIDE_WEIGHT * np.ptp(times) / len(moves) * misses / (misses + 4)
    return costs


def footstep_velocities(subject: Measurement, times: np.ndarray) -> np.ndarray | None:
    """[frames - 1, 3]: the camera's level velocities at which the subject's planted feet stay where they are.

    None if the feet cannot be followed.
    """
    sample_times = np.take(times, subject.frames)
    gaps = np.diff(sample_times)
    if not (subject.has_body and subject.is_floor_seen and len(gaps) > 1 and np.median(gaps) < _LONGEST_STEP):
        return None
    contact = 1 / (1 + np.square((subject.soles[..., 2] - subject.lowest[:, 2:]) / _CONTACT_HEIGHT))
    weights = contact[1:] * contact[:-1] * (gaps < _LONGEST_STEP)[:, None] + 1e-6
    velocities = -np.diff(subject.soles, axis=0) / gaps[:, None, None] * (1, 1, 0)
    middles = sample_times[1:] - gaps / 2

    def commonest(time: float) -> np.ndarray:
        """A swinging foot can skim the floor, but only planted ones agree on a velocity."""
        near = slice(*np.searchsorted(middles, (time - _STRIDE_SECONDS, time + _STRIDE_SECONDS)))
        own = velocities[near].reshape(-1, 3)
        kernel = weights[near].ravel() * np.exp(-np.square((own[:, None] - own) / _SPEED_SIGMA).sum(-1) / 2)
        return np.average(own, 0, kernel[kernel.sum(1).argmax()])

    smooth = smoothed(middles.tolist(), np.array([commonest(time) for time in middles]), _STRIDE_SECONDS / 2)
    return np.stack([np.interp((times[1:] + times[:-1]) / 2, middles, column) for column in smooth.T], 1)
