"""The vertical and the focal length that a picture's straight edges imply, if they run three ways at right angles."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from flex4d.calibration.corners import reduced
from flex4d.calibration.focal import Focal

_SIDE = 720  # pixels along the longer side, at which edges are found
_MIN_LENGTH = 0.025  # of the longer side
_MIN_EDGES, _MAX_EDGES = 20, 300
_END_SIGMA = 0.35  # pixels by which an edge's end is misplaced
_EDGE_SIGMA = np.radians(0.25)  # by which a real edge is out of true
_PITCH_SIGMA, _ROLL_SIGMA = np.radians([15, 4])  # of how a camera is held
_GRID = np.radians(list(product(range(-28, 53, 4), (-6, -3, 0, 3, 6), range(0, 90, 6))))  # pitch, roll, heading
_GRID_SIGMA = np.radians(2)
_STARTS = 3  # of the grid's best, that are refined
_INLIER_SIGMAS = 3
_NEAR, _WIDE = 1.5, 6  # sigmas within which an edge meets a vanishing point, or merely runs that way
_LEAST_SIGNIFICANCE = 4  # standard deviations by which more edges must meet one than would by chance
_INDEPENDENT_SHARE = 0.25  # of the edges, as those of one wall or one piece of furniture err together


class Vanishing(NamedTuple):
    zenith: np.ndarray
    """[3]: where verticals meet, in homogeneous coordinates from the picture's centre and by its longer side."""
    sigmas: np.ndarray
    """[2]: radians by which the camera's pitch and roll may be out, once its focal length is known."""
    focal: Focal
    """What the edges alone say."""

    def up(self, focal: float) -> np.ndarray:
        """[3] in the camera's axes."""
        up = self.zenith * (1, 1, focal)
        return up / np.linalg.norm(up)


def find_vanishing(grey: np.ndarray, subjects: np.ndarray, prior: Focal) -> Vanishing | None:
    """`subjects` is a mask of what to leave out. None if the edges are too few, or run every way."""
    edges = _Edges(grey, subjects)
    if len(edges.sigmas) < _MIN_EDGES:
        return None
    spread = max(prior.sigma, 1e-4)
    prior_sigmas = np.array([_PITCH_SIGMA, _ROLL_SIGMA, np.inf, spread])

    def residuals(unknowns: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """Their squares are a Geman-McClure loss, under which an edge that runs another way costs a fixed sum."""
        misses = edges.misses(_axes(unknowns[:3]), prior.length * np.exp(unknowns[3])) / sigmas
        robust = misses * np.sqrt(_INDEPENDENT_SHARE / (1 + np.square(misses / _INLIER_SIGMAS)))
        return np.r_[robust, unknowns / prior_sigmas]

    misses = np.square(edges.misses(_axes(_GRID), prior.length) / _GRID_SIGMA)
    costs = (misses / (1 + misses)).sum(-1) + np.square(_GRID / prior_sigmas[:3]).sum(-1)
    fits = []
    for start in _GRID[np.argsort(costs)[:_STARTS]]:
        unknowns = np.r_[start, 0]
        for slack in (_GRID_SIGMA / 2, 0):
            sigmas = np.hypot(edges.sigmas, slack)
            fit = least_squares(residuals, unknowns, method="lm", args=(sigmas,), ftol=1e-4, max_nfev=60)
            unknowns = fit.x
        fits.append(fit)
    best = min(fits, key=lambda fit: fit.cost)
    axes = _axes(best.x[:3])
    length = prior.length * np.exp(best.x[3])
    is_real = edges.significance(axes, length) > _LEAST_SIGNIFICANCE
    if not (is_real[1] or is_real.sum() > 1):  # two level directions give the vertical too
        return None
    precision = best.jac.T @ best.jac + 1e-9 * np.eye(4)
    variances = np.diag(np.linalg.inv(precision[:3, :3]))[:2]
    total = 1 / np.linalg.inv(precision)[3, 3]
    own = total - spread**-2
    focal = Focal(prior.length, np.inf)
    if prior.sigma and is_real.sum() > 1 and own > total / 2:  # then the prior can be taken out again
        focal = Focal(float(prior.length * np.exp(best.x[3] * total / own)), float(own**-0.5))
    return Vanishing(-axes[1] * (length, length, 1), np.sqrt(variances), focal)


def _axes(angles: np.ndarray) -> np.ndarray:
    """[..., 3, 3] the room's in the camera's, by rows, from the pitch (down), roll and heading [..., 3]."""
    return Rotation.from_euler("yxz", angles[..., [2, 0, 1]]).as_matrix().mT


class _Edges:
    def __init__(self, grey: np.ndarray, subjects: np.ndarray) -> None:
        grey = reduced(grey, _SIDE)
        size = np.array(grey.shape[::-1])
        found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_STD).detect(grey)[0]
        ends = np.zeros((0, 2, 2)) if found is None else found.reshape(-1, 2, 2) + 0.5
        columns, rows = ends.mean(1).astype(int).clip(0, size - 1).T
        covered = cv2.dilate(reduced(subjects, _SIDE), np.ones((7, 7), np.uint8))
        ends = (ends[covered[rows, columns] == 0] - size / 2) / size.max()
        lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
        longest = np.argsort(-lengths)[: min(_MAX_EDGES, (lengths > _MIN_LENGTH).sum())]
        self._middles = ends[longest].mean(1).T.astype(np.float32)
        self._directions = ((ends[longest, 1] - ends[longest, 0]).T / lengths[longest]).astype(np.float32)
        self.sigmas = np.hypot(_EDGE_SIGMA, _END_SIGMA / size.max() / lengths[longest])

    def misses(self, axes: np.ndarray, focal: float) -> np.ndarray:
        """[..., N] the sine of each edge's angle to the way to the nearest vanishing point of axes [..., 3, 3]."""
        sines = self._sines(axes, focal)
        return np.take_along_axis(sines, np.abs(sines).argmin(-2, keepdims=True), -2)[..., 0, :]

    def significance(self, axes: np.ndarray, focal: float) -> np.ndarray:
        """[3] of each vanishing point. Streaks, as on foreshortened grass, run roughly one way without meeting."""
        misses = np.abs(self._sines(axes, focal)) / self.sigmas
        near, wide = (misses < _NEAR).sum(-1), (misses < _WIDE).sum(-1)
        chance = _NEAR / _WIDE
        return (near - chance * wide) / np.sqrt(wide * chance * (1 - chance) + 1)

    def _sines(self, axes: np.ndarray, focal: float) -> np.ndarray:
        x, y, z = np.moveaxis(axes[..., None], -2, 0)
        right, down = focal * x - z * self._middles[0], focal * y - z * self._middles[1]
        return (right * self._directions[1] - down * self._directions[0]) / np.sqrt(right**2 + down**2 + 1e-12)
