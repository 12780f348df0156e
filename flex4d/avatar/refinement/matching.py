"""Comparing the posed surface with one picture: where its outline and its colours should move to."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.silhouette import Silhouette, nearest, subject_window
from flex4d.avatar.pose.data_terms import robust_weight
from flex4d.avatar.refinement import kernels
from flex4d.avatar.refinement.patch_flow import patch_flow, pyramid
from flex4d.avatar.refinement.template import Topology
from flex4d.avatar.surface.photo import Photo
from flex4d.cameras import Camera
from flex4d.media.pictures import premultiplied
from flex4d.meshes import Lattice, Painted, rasterise, unit, vertex_normals

_FAR = 1e3  # metres: the depth where nothing is drawn
_OUTLINE_STRIDE = 3  # pixels between the points of a matte's outline that are used
_OUTLINE_LENGTH = 0.04  # metres of outline that are worth one measurement
_MATTE_SIGMA = 0.35  # pixels
_TURN_DISTANCE = 0.03  # metres that a unit of difference in direction counts as, when outlines are matched
_NEAR_GAP = 0.02  # metres beyond which an outline draws a vertex towards itself, rather than along its normal
_OCCLUDER = 0.035  # metres across the narrowest thing that can hide the subject
_PATCH_AREA = 0.03**2  # square metres of surface for each match of colours
_PATCH_WORTH = 3.0  # measurements
_PATCH_RADIUS = 4  # pixels
_LEAST_FACING = 0.25  # cosine
_FACING_POWER = 4  # in the weight of a picture's colours
_DEPTH_SLACK = 0.035  # metres behind the nearest surface at which a point still counts as seen
_GREY_NOISE = 2.0  # the variance of a grey level


@dataclass(frozen=True)
class Reference(Photo):
    """A real picture to compare the surface with."""

    observation: Observation

    @classmethod
    def at(cls, picture: np.ndarray, camera: Camera, longest: int, observation: Observation) -> Reference:
        """The subject's part of a picture, at no more than `longest` pixels a side."""
        pixels, window = subject_window(picture, camera, longest, premultiplied)
        return cls(pixels, window, Silhouette(window, cv2.extractChannel(pixels, 3)), observation)

    @cached_property
    def outline(self) -> np.ndarray:
        """(N, 4) points on the matte's outline, and the way out."""
        points = self.silhouette.outline[::_OUTLINE_STRIDE]
        return np.c_[points, self.silhouette.at(points)[1]]

    @cached_property
    def body_outline(self) -> np.ndarray:
        """The same, but for the outline of anything that is carried."""
        parts = self.observation.parts_at(self.camera.unproject(self.outline[:, :2], np.ones(len(self.outline))))
        return self.outline[parts != self.observation.framing.body.anatomy.part["object"]]

    @cached_property
    def grey(self) -> np.ndarray:
        """uint8, continued outwards past the outline so that it has no edge there."""
        grey = cv2.cvtColor(self.pixels, cv2.COLOR_RGBA2GRAY)
        alpha = self.pixels[..., 3] / np.float32(255)
        both = np.dstack([grey, alpha])
        about = cv2.GaussianBlur(both, (0, 0), _PATCH_RADIUS) + 1e-3 * (both.mean((0, 1)) + 1e-6)
        return cv2.convertScaleAbs(grey + (1 - alpha) * about[..., 0] / about[..., 1])


class Matches(NamedTuple):
    """Each says that a vertex lies `errors` metres too far along a direction in the world."""

    vertices: np.ndarray  # (R,)
    directions: np.ndarray  # (R, 3)
    errors: np.ndarray  # (R,)
    variances: np.ndarray  # (R,) square metres, of the match itself
    worth: np.ndarray  # (R,) in independent measurements
    is_colour: np.ndarray  # (R,) a match of colours, not of outlines

    def weights(self, sigma: np.ndarray | float) -> np.ndarray:
        """1 / variance, if the true surface lies `sigma` metres from the model's: one value, or one for each."""
        return self.worth * robust_weight(self.errors, np.sqrt(np.square(sigma) + self.variances))


def joined(parts: list[Matches]) -> Matches:
    empty = Matches(np.zeros(0, int), np.zeros((0, 3)), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, bool))
    return Matches(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Comparison:
    """The posed surface as a reference's camera sees it."""

    def __init__(self, vertices: np.ndarray, topology: Topology, reference: Reference) -> None:
        camera = reference.camera
        self._vertices = vertices
        self._topology = topology
        self._reference = reference
        self._normals = vertex_normals(vertices, topology.faces)
        self._seen = camera.project(vertices)
        self._facing = np.einsum("vc,vc->v", unit(camera.position - vertices), self._normals)
        self._pixel_widths = self._seen[:, 2].clip(0.1) / camera.fx
        depth = rasterise(vertices, topology.faces, camera, side="front").depth.clip(max=_FAR)
        self._covered = depth < _FAR
        # The nearest depth about each pixel, as the edge of a limb in front may be a little out.
        self._limit = cv2.erode(depth, np.ones((3, 3), np.uint8)) + np.float32(_DEPTH_SLACK)

    def add_colours(self, lattice: Lattice, sums: np.ndarray) -> None:
        """Add the colour under each of the lattice's points that shows, and its weight, to `sums` (N, 4)."""
        points = lattice.spread(np.c_[self._seen, self._facing.clip(0) ** _FACING_POWER])
        kernels.gather(points, self._limit, self._reference.pixels, sums)

    def unoccluded(self) -> np.ndarray:
        """(H, W) False about the broad patches that the surface covers and the matte does not: something hides it."""
        size = int(np.clip(_OCCLUDER / np.median(self._pixel_widths), 3, 41)) | 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
        matte = self._reference.silhouette.mask
        missing = self._covered & ~matte
        cores = cv2.erode(np.uint8(missing), disc)
        if not cores.any():
            return np.ones_like(missing)
        # A limb that is merely misplaced leaves as much of the matte uncovered beside it.
        cores &= cv2.blur(np.float32(missing) - 2 * np.float32(matte & ~self._covered), (7 * size,) * 2) > 0
        return cv2.dilate(cores, disc, iterations=3) == 0

    def outline_matches(self, unoccluded: np.ndarray | None = None) -> Matches:
        """Contours outside the matte go in, and the surface's own outline goes out to the matte's.

        Only vertices on a contour count. Drawing their neighbours out as well would square off every round part.
        """
        silhouette = self._reference.silhouette
        rim = np.flatnonzero(self._topology.exposed & kernels.on_contour(self._seen, self._topology.faces))
        pixels = self._seen[rim, :2]
        widths = self._pixel_widths[rim]
        normals = unit(self._normals[rim] @ silhouette.camera.camera_to_world[:3, :2])
        distances, outward = silhouette.at(pixels)
        agreement = (normals * outward).sum(1)
        is_outer = ~nearest(self._covered, pixels + 0.9 * normals) & silhouette.knows(pixels)
        is_outside = (distances > 0) & (agreement > -0.3)
        if unoccluded is not None:
            is_outside &= nearest(unoccluded, pixels)
        is_near = is_outer & (agreement > 0.6) & (distances > -3) & (distances <= 0)
        used = np.flatnonzero(is_outside | is_near)
        lengths = np.sqrt(self._topology.areas[rim[used]]) * np.where(is_outer[used], 1, 0.5)
        found = [(used, outward[used], distances[used], lengths)]

        outer = np.flatnonzero(is_outer)
        # Until what is carried has a piece of its own, it would make a limb swell.
        outline = self._reference.outline if self._topology.props else self._reference.body_outline
        uncovered = outline[~nearest(self._covered, outline[:, :2] - 2 * outline[:, 2:])]
        if len(outer) and len(uncovered):
            turn = _TURN_DISTANCE / np.median(widths)
            scale = 1, 1, turn, turn
            match = outer[KDTree(np.c_[pixels[outer], normals[outer]] * scale).query(uncovered * scale)[1]]
            gaps = pixels[match] - uncovered[:, :2]
            directions = unit(uncovered[:, 2:] - gaps * widths[match, None] / _NEAR_GAP)
            found.append((match, directions, (gaps * directions).sum(1), _OUTLINE_STRIDE * widths[match]))
        rows, directions, errors, lengths = map(np.concatenate, zip(*found, strict=True))
        return self._matches(rim[rows], directions, errors, _MATTE_SIGMA**2, lengths / _OUTLINE_LENGTH, False)

    def colour_matches(self, painted: Painted, rng: np.random.Generator) -> Matches:
        """Optical flow from the drawn surface to the picture, trusted across edges and not along them."""
        reference = self._reference
        drawn = painted.moved(self._vertices).draw(reference.camera, 1, "front")
        grey = np.where(drawn[..., 3] > 0, cv2.cvtColor(drawn, cv2.COLOR_RGBA2GRAY), reference.grey)
        shows = (self._seen[:, 2] < nearest(self._limit, self._seen)) & (self._facing > _LEAST_FACING)
        shows &= (self._seen[:, :2] > 0).all(1) & (self._seen[:, :2] < grey.shape[::-1]).all(1)
        chosen = np.flatnonzero(rng.random(len(shows)) < shows * self._topology.areas * self._facing / _PATCH_AREA)
        pixels = self._seen[chosen, :2]
        moves = patch_flow(pyramid(grey), pyramid(reference.grey), pixels)
        statistics = kernels.patch_statistics(grey, reference.grey, reference.pixels, pixels, moves, _PATCH_RADIUS)
        xx, xy, yy, mismatch = statistics.T
        # The structure tensor's eigenvectors and eigenvalues.
        angles = np.arctan2(2 * xy, xx - yy) / 2
        across = np.c_[np.cos(angles), np.sin(angles)]
        directions = np.concatenate([across, across[:, ::-1] * (-1, 1)])
        spread = np.hypot((xx - yy) / 2, xy)
        contrast = np.r_[(xx + yy) / 2 + spread, (xx + yy) / 2 - spread].clip(1e-3)
        rows = np.tile(np.arange(len(chosen)), 2)
        # A match is as uncertain as the shift that would explain what still differs.
        variances = (mismatch[rows] + _GREY_NOISE) / (2 * contrast)
        errors = -(moves[rows] * directions).sum(1)
        return self._matches(chosen[rows], directions, errors, variances, np.full(len(rows), _PATCH_WORTH), True)

    def _matches(
        self,
        vertices: np.ndarray,
        directions: np.ndarray,
        errors: np.ndarray,
        variances: np.ndarray | float,
        worth: np.ndarray,
        is_colour: bool,
    ) -> Matches:
        """From directions (R, 2), errors and variances in pixels. Moving along its ray does not move a point."""
        camera = self._reference.camera
        widths = self._pixel_widths[vertices]
        rays = (self._seen[vertices, :2] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        world = np.c_[directions, -(directions * rays).sum(1)] @ camera.camera_to_world[:3, :3].T
        return Matches(vertices, world, errors * widths, variances * widths**2, worth, np.full(len(errors), is_colour))
