"""Where a real camera's matte has a hole only because something was in front of the subject."""

import cv2
import numpy as np

from flex4d.fitting.data import UNKNOWN, Target
from flex4d.views import Points

_SMALLEST = 0.025  # of the subject's length: narrower differences are a misfit of the outline, or a true gap


def mark_hidden(surface: Points, target: Target) -> None:
    """Mark as unknown the broad patches that the generator's surface covers and the matte does not."""
    camera, covered = target.camera, np.zeros(target.pixels.shape[1:], np.uint8)
    x, y, depth = camera.project(surface.positions).T
    inside = (depth > 0) & (x >= 0) & (y >= 0) & (x < camera.width) & (y < camera.height)
    covered[y[inside].astype(int), x[inside].astype(int)] = 1

    def disc(share: float) -> np.ndarray:
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(share * max(covered.shape)) | 1,) * 2)

    missing = cv2.morphologyEx(covered, cv2.MORPH_CLOSE, disc(_SMALLEST / 2)) & (target.pixels[3] < 128)
    patches = cv2.morphologyEx(missing, cv2.MORPH_OPEN, disc(_SMALLEST))
    if patches.any():
        hidden = (cv2.dilate(patches, disc(_SMALLEST)) > 0) & (target.pixels[3] < 250)
        target.pixels[:, hidden] = np.array(UNKNOWN)[:, None]
