"""Importance sampling of a picture's blocks of pixels, so that a step draws mostly those that are still wrong."""

import cv2
import numpy as np

from flex4d.fitting.data import dither
from flex4d.runtime.simd import BLOCK

_FIRST_MISS, _FIRST_BACKDROP_MISS = 0.08, 0.01  # of the whole range: assumed until a block has been drawn
_HALO = 2  # blocks round the subject that count as its own
_LEAST_CHANCE = 0.05


class BlockSampler:
    """For one picture. Its arrays have an element for each block."""

    def __init__(self, alpha: np.ndarray) -> None:
        shows = np.uint8(alpha[BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK] > 0)
        is_near = cv2.dilate(shows, np.ones((2 * _HALO + 1,) * 2)) > 0
        self.misses = np.where(is_near, np.float32(_FIRST_MISS), np.float32(_FIRST_BACKDROP_MISS))
        """The root mean square error when each was last drawn. Whoever draws them keeps it up to date."""
        self._credits = dither(*np.indices(shows.shape)).astype(np.float32)

    def weights(self, count: float) -> np.ndarray:
        """Of the blocks' losses in the next step: 0 for all but about `count`, and 1 on average over the steps.

        A block's chances add up until it is due, so its turns are evenly spaced.
        """
        chances = (self.misses * np.float32(count / (self.misses.sum() + 1e-9))).clip(_LEAST_CHANCE, 1)
        self._credits += chances
        is_due = self._credits >= 1
        self._credits -= is_due
        return is_due / chances
