"""An avatar's look apart from the motion that it was filmed in."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from flex4d.avatar.binding import BoundGaussians
from flex4d.avatar.model import Avatar
from flex4d.avatar.pose.tracking import spread_over
from flex4d.avatar.surface.photo import ramp
from flex4d.meshes import neighbour_mean, smooth, vertex_normals
from flex4d.meshes.geometry import vertex_areas

_FRAMES = 8  # that stand for the clip
_OCCLUDERS = 600  # patches of the surface
_CREASE = 0.1, 0.3  # of its sky that a point lost to the filmed poses, over which its colour comes to be distrusted
_SPREAD = 0.5  # the weight of the neighbours' colours, beside that of an open vertex's own


def resting_look(avatar: Avatar) -> BoundGaussians:
    """With the mean of its displacements, and without what creases showed, shadow or backdrop, as they may now open."""
    rest = avatar.gaussians
    if not avatar.has_residuals:  # it has been animated before
        return rest
    frames = spread_over(list(range(len(avatar.times))), _FRAMES)
    vertices = rest.vertices + np.mean([avatar.residual(frame).displacements for frame in frames], 0)
    colours = _filled(rest, _creases(avatar, avatar.times[frames]))
    return replace(rest, vertices=vertices, colours=colours.clip(0, 1).astype(np.float32))


def _creases(avatar: Avatar, times: np.ndarray) -> np.ndarray:
    """(V,) from 0 to 1: whether a vertex was more shut in than in the T-pose, at most of these times."""
    rest = avatar.gaussians
    unturned = np.tile(np.eye(3), (len(avatar.skeleton.names), 1, 1))
    t_pose = avatar.skeleton.pose(unturned, np.zeros(3)).skin(rest.vertices, rest.weights)
    filmed = np.median([_ambient_occlusion(avatar.vertices(time), rest.faces) for time in times], 0)
    lost = smooth(filmed - _ambient_occlusion(t_pose, rest.faces), neighbour_mean(rest.faces, len(t_pose)), 2)
    return ramp(lost, *_CREASE)


def _ambient_occlusion(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V,) the share of each vertex's sky that the surface hides, by the form factors of discs of equal area."""
    normals = vertex_normals(vertices, faces).astype(np.float32)
    areas = np.cumsum(vertex_areas(vertices, faces))
    area = np.float32(areas[-1] / _OCCLUDERS)
    discs = np.searchsorted(areas, (np.arange(_OCCLUDERS) + 0.5) * area)
    points = (vertices - vertices.mean(0)).astype(np.float32)
    heights, squares = np.vecdot(points, normals), np.vecdot(points, points)
    distances = (squares[:, None] + squares[discs] - 2 * points @ points[discs].T).clip(area / 100)  # squared
    rises = (normals @ points[discs].T - heights[:, None]).clip(0)
    # A disc counts from both sides, so that a point which has sunk into another part is shut in too.
    facing = np.abs(points @ normals[discs].T - heights[discs])
    return (area * rises * facing / (distances * (np.pi * distances + area))).sum(1).clip(max=2) / 2


def _filled(rest: BoundGaussians, creases: np.ndarray) -> np.ndarray:
    """The Gaussians' colours (N, 3), with those in the creases (V,) filled in from the surface about them."""
    colours = rest.colours
    trust = (1 - rest.interpolation @ creases)[:, None]
    sums = rest.interpolation.T @ np.c_[trust**4 * colours, trust**4, np.ones(len(colours))]
    sums /= sums[:, 4:] + 1e-9
    laplacian = sparse.eye_array(len(creases)) - neighbour_mean(rest.faces, len(creases))
    system = sparse.diags_array(sums[:, 3] + 1e-9) + _SPREAD * laplacian
    about = rest.interpolation @ spsolve(system.tocsc(), sums[:, :3])
    return about + trust * (colours - about)
