"""Which frames the surface network reads: a few a second, and more where the subject's outline moves fast."""

from itertools import pairwise

import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.runtime.progress import Progress, silent, track
from flex4d.views import Views

_SIDE = 96  # pixels along the subject, in the silhouettes that are compared
_MOVING_SHARE = 0.05  # of an outline, whose movement counts: about a forearm's
_STRIDE = 0.04  # of the subject's length, by which that should move between two readings
_MOST_HASTE = 2  # times the usual rate


def frames_to_read(views: Views, rate: float, fewest: int, progress: Progress = silent) -> list[int]:
    """From `rate` frames a second to twice that, but at least about the `fewest`. The first and last are among them."""
    frames = np.arange(len(views))
    calm = np.diff(views.times) * rate
    if len(views) <= fewest or calm.min() >= 1:
        return frames.tolist()
    needs = (_movements(views, progress) / _STRIDE).clip(calm, _MOST_HASTE * calm).clip(max=1)
    due = np.r_[0, needs.cumsum()]
    readings = np.linspace(0, due[-1], max(round(due[-1]) + 1, fewest))
    return np.unique(np.interp(readings, due, frames).round().astype(int)).tolist()


def _movements(views: Views, progress: Progress) -> np.ndarray:
    """(T - 1,) how far the outline moves after each frame in the first camera's picture, in the subject's lengths."""
    first = views.tracks[views.labels[0]]
    frames = range(len(views))
    # One camera for all, so that they are compared in the picture.
    with first.mapped(lambda _, picture: Silhouette.of(picture, first.cameras[0], _SIDE), frames) as found:
        silhouettes = (next(found) for _ in track(frames, "Choosing the frames to read", progress))
        return np.array([max(_distance(a, b), _distance(b, a)) for a, b in pairwise(silhouettes)])


def _distance(one: Silhouette | None, other: Silhouette | None) -> float:
    if not one or not other or not len(one.outline):
        return np.inf
    points = one.camera.unproject(one.outline, np.ones(len(one.outline)))
    distances = np.abs(other.at(other.camera.project(points))[0])
    return float(np.quantile(distances, 1 - _MOVING_SHARE)) / max(other.alpha.shape)
