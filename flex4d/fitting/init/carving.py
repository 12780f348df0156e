"""Fading the first Gaussians that a real picture shows to be misplaced. Descent is slow to clear solid ones."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch

from flex4d.fitting.data import Target, pixels_of
from flex4d.splats.gaussians import Gaussians
from flex4d.views.views import nearest_frames

_CLEAR_ALPHA = 10  # of 255
_MARGIN = 2  # pixels beyond the matte's outline, within which the fit moves a Gaussian rather than loses it
_FADED_LOGIT = -2  # from which it can still come back


def carve(gaussians: Gaussians, frames: Mapping[int, Sequence[Target]], times: np.ndarray) -> None:
    """In place, by the real pictures of the frame that is nearest to each one's peak. `times` are by frame."""
    nearest = nearest_frames(times, gaussians.times.numpy())
    for frame, targets in frames.items():
        rows = np.flatnonzero(nearest == frame)
        positions = gaussians.select(torch.from_numpy(rows)).pose(float(times[frame])).means.numpy()
        for target in (target for target in targets if target.is_real):
            is_clear = (target.pixels[3] < _CLEAR_ALPHA) & target.known
            is_clear = cv2.erode(is_clear.view(np.uint8), np.ones((2 * _MARGIN + 1,) * 2)) > 0
            inside, x, y = pixels_of(positions, target.camera)
            logits, misplaced = gaussians.logit_opacities.numpy(), rows[inside[is_clear[y, x]]]
            logits[misplaced] = np.minimum(logits[misplaced], _FADED_LOGIT)
