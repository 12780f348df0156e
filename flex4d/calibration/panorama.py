"""A camera that turns and zooms in one place, from the corners of its backdrop."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.calibration.corners import SIDE, Corners
from flex4d.meshes import unit

_MIN_CORNERS = 16
_MIN_SPREAD = 0.3  # of the longer side, across which the corners must lie
_ITERATIONS = 5
_NOISE = 0.3 / SIDE  # of the longer side
_LEAST_TURN = 0.1  # degrees; less is noise
_LEAST_ZOOM = 0.025  # of the focal length's logarithm, likewise


class Panorama(NamedTuple):
    rotations: np.ndarray
    """[frames, 3, 3]: each frame's camera axes in those of the first."""
    zooms: np.ndarray
    """[frames]: its focal length over the first's."""
    is_seen: np.ndarray
    """[frames]: whether it has corners enough. If not, the camera is taken to hold still."""
    misses: list[np.ndarray]
    """For each frame that has, how far each corner lies from where it should, as a share of the longer side."""

    @property
    def turn(self) -> float:
        """The most degrees from the first frame."""
        return float(np.degrees(Rotation.from_matrix(self.rotations).magnitude().max()))

    @property
    def error(self) -> float:
        """The geometric mean of the misses, in which those on things that move count for little."""
        return float(np.exp(np.log(np.hypot(np.concatenate([[0], *self.misses]), _NOISE)).mean()))

    def parallax(self, quantile: float) -> float:
        """The most that this quantile of a frame's misses comes to."""
        return max((float(np.quantile(misses, quantile)) for misses in self.misses), default=0)


def fit_panorama(corners: Corners, focal: float) -> Panorama:
    """With that focal length in the first frame. Turning and zooming that may be noise are left out."""
    found = follow_rays(corners, focal, may_zoom=True)
    if np.abs(np.log(found.zooms)).max() > _LEAST_ZOOM:
        return found
    found = follow_rays(corners, focal, may_zoom=False)
    return found if found.turn > _LEAST_TURN else found._replace(rotations=np.tile(np.eye(3), (len(corners), 1, 1)))


def follow_rays(corners: Corners, focal: float, *, may_zoom: bool) -> Panorama:
    """Each corner gets a direction when it first shows, and each frame is turned to suit those that it shows."""
    directions = np.full((corners.count, 3), np.nan)
    rotation = np.eye(3)
    zoom = 1.0
    rows: list[tuple[np.ndarray, float, bool]] = []
    all_misses = []
    for ids, places in zip(corners.ids, corners.places, strict=True):
        is_known = np.isfinite(directions[ids, 0])
        is_seen = _is_spread(places[is_known] if rows else places)
        if is_seen and rows:
            rotation, length, misses = _aim(directions[ids[is_known]], places[is_known], focal * zoom, may_zoom)
            zoom = length / focal
            all_misses.append(misses)
        directions[ids[~is_known]] = rays_of(places[~is_known], focal * zoom) @ rotation.T
        rows.append((rotation, zoom, is_seen))
    rotations, zooms, seen = map(np.array, zip(*rows, strict=True))
    return Panorama(rotations, zooms, seen, all_misses)


def rays_of(places: np.ndarray, focal: float) -> np.ndarray:
    return unit(np.c_[places, np.full(len(places), focal)])


def _is_spread(places: np.ndarray) -> bool:
    """Corners in one clump are more likely a bystander before a plain backdrop than the backdrop itself."""
    return len(places) >= _MIN_CORNERS and np.ptp(np.quantile(places[:, 0], (0.05, 0.95))) > _MIN_SPREAD


def _aim(
    directions: np.ndarray, places: np.ndarray, focal: float, may_zoom: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    """The rotation and focal length that put most of the directions [N, 3] at their places, and each one's miss."""
    weights = np.ones(len(places))
    for _ in range(_ITERATIONS):
        rays = rays_of(places, focal)
        rotation = Rotation.align_vectors(directions, rays, weights)[0].as_matrix()
        residuals = directions @ rotation - rays
        if may_zoom:
            # How the rays move as the lens gets longer, apart from what a turn would do.
            growth = rays[:, 2:] * ((0, 0, 1) - rays[:, 2:] * rays)
            growth -= np.average(growth, 0, weights)
            change = weights @ (growth * residuals).sum(1) / (weights @ np.square(growth).sum(1))
            focal *= float(np.exp(np.clip(change, -0.3, 0.3)))
        misses = focal * np.linalg.norm(residuals, axis=1)
        weights = 1 / (np.square(misses) + np.median(misses) ** 2 + _NOISE**2)
    return rotation, focal, misses
