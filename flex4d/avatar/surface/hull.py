"""The visual hull of other silhouettes within one frame's, on voxels that lie along that frame's rays.

Every ray of the frame keeps some of the subject, so its own outline stays as it is. Where the others leave nothing of a
ray, as when a wing has moved, the balloon stands in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from flex4d.avatar.perception.silhouette import Silhouette, field_at
from flex4d.avatar.surface.balloon import on_outline
from flex4d.avatar.surface.side import Side
from flex4d.meshes import neighbour_mean
from flex4d.runtime.kernels import fast_math_kernel

_MAX_LAYERS = 1.3  # for each cell along the silhouette's longer side
_SLACK = 0.012  # of its longer side: how far outside a silhouette a voxel gets half of that one's vote against it
_MARGIN = 0.6  # votes beyond the fewest on its ray that remove a voxel
_MAX_VOTES = 1.5  # a ray has no answer if all its voxels have more
_GAP_COST = 16.0  # votes against a voxel for each of the subject's radii that it lies outside every side's balloon
_FRONT_TRUST = 0.4  # a tracked corner's vote beside an outline's, as it may lie on a part that moves by itself
_SPECK = 0.02  # of the hull's volume: a smaller loose piece is a chance overlap
_SMOOTHING = 8  # rounds


@dataclass(frozen=True)
class Hull:
    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray
    answered: float  # the share of the rays on which the other silhouettes agree

    @classmethod
    def of(cls, own: Side, others: Sequence[Side], trusts: np.ndarray) -> Hull:
        """Each of the `others` has a vote worth 0 to 1."""
        silhouette, cells = own.photo.silhouette, own.balloon.cells
        camera = silhouette.camera
        depth = own.depth
        rows, columns = np.nonzero(cells)
        rays = camera.unproject(np.c_[columns, rows] + 0.5, np.ones(len(rows))) - camera.position
        middle = camera.position + depth * rays.mean(0)
        radius = min(max(_radius(side.photo.silhouette, middle) for side in (own, *others)), 0.9 * depth)
        cell = depth / camera.fx
        layers = int(min(2 * radius / cell, _MAX_LAYERS * max(cells.shape))) + 2
        spacing = 2 * radius / layers
        depths = depth - radius + spacing * (np.arange(layers) + 0.5)
        halves = np.maximum(own.balloon.halves[cells] * cell, 0.51 * spacing)[:, None]

        votes = np.zeros((len(rays), layers), np.float32)
        gaps = np.abs(depths - depth) - halves
        for side, trust in zip(others, trusts.tolist(), strict=True):
            other = side.photo.silhouette
            to_pixels = other.camera.K @ other.camera.world_to_camera[:3]
            eye, along = to_pixels @ (*camera.position, 1), rays @ to_pixels[:, :3].T
            _vote(votes, gaps, eye, along, depths, side.fields, other.cuts, side.depth, other.camera.fx, trust)
        costs = np.where(votes < _MAX_VOTES + _MARGIN, votes + gaps.clip(0) * _GAP_COST / radius, np.inf)
        is_answered = votes.min(1) < min(_MAX_VOTES, 0.5 * trusts.sum())
        voxels = np.zeros((*cells.shape, layers), bool)
        voxels[cells] = costs < np.where(is_answered, costs.min(1) + _MARGIN, 0)[:, None]
        is_inside = _without_specks(voxels)[cells]

        counts = is_inside.sum(1)
        shifts = _spread(is_inside @ (depths - depth) / counts.clip(1), counts > 0, cells)
        is_left = counts == 0
        is_inside[is_left] = np.abs(depths - depth - shifts[is_left, None]) < halves[is_left]
        voxels[cells] = is_inside
        corners, faces = _boundary(voxels)
        corners = _smoothed(corners, faces, cells, silhouette)
        vertices = camera.unproject(corners[:, :2], depth - radius + spacing * corners[:, 2])
        return cls(vertices.astype(np.float32), faces, float(is_answered.mean()))


def _radius(silhouette: Silhouette, middle: np.ndarray) -> float:
    """Metres from a point to the farthest corner of the silhouette's box, across its camera's view."""
    *pixel, depth = silhouette.camera.project(middle)
    half = np.array(silhouette.alpha.shape[::-1]) / 2
    return float((np.abs(pixel - half) + half).max() * depth / silhouette.camera.fx)


@fast_math_kernel
def _vote(
    votes: np.ndarray,
    gaps: np.ndarray,
    eye: np.ndarray,
    rays: np.ndarray,
    depths: np.ndarray,
    fields: np.ndarray,
    cuts: tuple,
    plane: float,
    focal: float,
    trust: float,
) -> None:
    """Adds one side's votes against the voxels (rays, depths), and lowers their `gaps` to the nearest balloon.

    `eye` and `rays` are in its homogeneous pixels, `fields` are its `Side.fields`, and `plane` is its depth.
    """
    for ray in range(len(rays)):
        for layer, depth in enumerate(depths):
            if votes[ray, layer] < _MAX_VOTES + _MARGIN:
                z = max(eye[2] + depth * rays[ray, 2], 1e-6)
                x, y = (eye[0] + depth * rays[ray, 0]) / z, (eye[1] + depth * rays[ray, 1]) / z
                outside, half, front = field_at(fields, cuts, x, y)
                slack = 2 * _SLACK * max(fields.shape)
                before = min((front + 1 - z / plane) * focal * _FRONT_TRUST / slack, _FRONT_TRUST)
                votes[ray, layer] += trust * min(max(outside / slack, before, 0), 1)
                gaps[ray, layer] += trust * min(abs(z - plane) - half * plane - gaps[ray, layer], 0)


def _without_specks(voxels: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(voxels)
    sizes = np.bincount(labels[voxels], minlength=1)
    return (sizes > _SPECK * sizes.sum())[labels]


def _spread(values: np.ndarray, is_known: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The cells' values, zero where unknown, smoothed over the picture so that those take their neighbours'."""
    grid = np.zeros((*cells.shape, 2), np.float32)
    grid[cells] = np.c_[values, is_known]
    side = max(cells.shape)
    blurred = cv2.GaussianBlur(grid, (0, 0), side / 80) + 0.02 * cv2.GaussianBlur(grid, (0, 0), side / 16)
    total, weight = blurred[cells].T
    return total / (weight + 1e-4)


def _boundary(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners (V, 3) and faces about the filled voxels [y, x, z]. Corners are (x, y, z)."""
    padded = np.pad(voxels.swapaxes(0, 1), 1).view(np.int8)
    strides = np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
    flat = padded.ravel()
    quads = []
    for axis in range(3):
        steps = flat[strides[axis] :] - flat[: -strides[axis]]
        places = np.flatnonzero(steps != 0)
        u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
        order = np.where(steps[places, None] < 0, (0, u, u + v, v), (0, v, u + v, u))
        quads.append(places[:, None] + strides[axis] + order)
    used, indices = np.unique(np.concatenate(quads), return_inverse=True)
    corners = np.stack(np.unravel_index(used, padded.shape), 1) - 1
    return corners, indices[:, (0, 1, 2, 0, 2, 3)].reshape(-1, 3).astype(np.int32)


def _smoothed(corners: np.ndarray, faces: np.ndarray, cells: np.ndarray, silhouette: Silhouette) -> np.ndarray:
    """Without the voxels' steps. The corners on the rim go to the outline, where the balloon's are."""
    padded = np.pad(cells, 1)
    is_inner = padded[:-1, :-1] & padded[:-1, 1:] & padded[1:, :-1] & padded[1:, 1:]
    is_rim = ~is_inner[corners[:, 1], corners[:, 0]]
    rim = on_outline(corners[is_rim, :2].astype(float), silhouette)
    mean = neighbour_mean(faces, len(corners))
    points = corners.astype(np.float32)
    for _ in range(_SMOOTHING):
        points = mean @ points
        points[is_rim, :2] = rim
    return points
