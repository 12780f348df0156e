"""Paths for cameras to follow."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d


def smoothed(times: Sequence[float], values: np.ndarray, seconds: float) -> np.ndarray:
    """Values [frames, N] blurred over time without lagging at the ends. Gaps (NaN) are bridged."""
    known = np.isfinite(values).all(1)
    filled = np.stack([np.interp(times, np.asarray(times)[known], column[known]) for column in values.T], 1)
    if len(times) < 3:
        return filled
    sigma = seconds * (len(times) - 1) / (times[-1] - times[0])
    margin = min(int(3 * sigma) + 1, len(times) - 1)
    padded = np.pad(filled, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0, radius=margin)[margin:-margin]


def steady_path(times: Sequence[float], middles: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, float]:
    """A calm path [frames, 3] near a subject's middles (NaN where unseen), and the reach that holds it all along."""
    if np.isnan(middles).all():
        return np.tile((0, 0, 0.9), (len(times), 1)), 1.0
    path = smoothed(times, middles, 0.3)
    return path, 1.05 * float(np.nanmax(np.linalg.norm(middles - path, axis=1) + radii)) + 1e-3
