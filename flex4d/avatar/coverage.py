"""How far points on the subject lie beyond what the pictures show."""

from collections.abc import Iterable

import numpy as np

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.silhouette import Silhouette

_MISFIT = 0.12  # metres outside a matte that are the fit's own error; farther out, something such as a desk is in front


def distance_unseen(points: np.ndarray, observations: Iterable[Observation], misfit: float = _MISFIT) -> np.ndarray:
    """(N,) metres by which points (N, 3) miss the nearest picture: negative within one, infinite if there is none.

    The far side of the subject counts as within the picture, and so does all within `misfit` metres of the matte.
    """
    distances = np.full(len(points), np.inf)
    for observation in observations:
        distances = np.minimum(distances, _distance_outside(points, observation.silhouette, misfit))
    return distances


def _distance_outside(points: np.ndarray, silhouette: Silhouette, misfit: float) -> np.ndarray:
    camera = silhouette.camera
    x, y, depth = camera.project(points).T
    within = np.c_[x.clip(0, camera.width - 1), y.clip(0, camera.height - 1)]
    past_edges = np.stack([-x, x - camera.width, -y, y - camera.height]) * depth / camera.fx
    is_cut = np.array(silhouette.cuts)
    past_matte = silhouette.at(within)[0] * np.abs(depth) / camera.fx + past_edges[~is_cut].max(0, initial=0)
    return np.vstack([past_matte - misfit, past_edges[is_cut]]).max(0)
