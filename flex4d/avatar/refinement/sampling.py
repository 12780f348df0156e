"""Laying Gaussians on a coloured surface: one disc on each cell of a centroidal Voronoi tiling."""

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.avatar.binding import OPACITY, BoundGaussians, facing_quats
from flex4d.avatar.refinement.template import Template
from flex4d.avatar.salience import salience
from flex4d.avatar.surface.mesh import Surface
from flex4d.meshes import Lattice, unit, vertex_normals
from flex4d.meshes.geometry import face_areas
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats

WIDTH = 0.55
"""A disc's standard deviation, as a share of its cell's side."""
_THICKNESS = 0.1  # of that
# Discs that are seen edge-on pile up and reach past the surface, so they lie under it: by metres, and by their width.
_INSET, _INSET_SHARE = 0.002, 0.4
_CANDIDATES = 6  # points of the surface for each Gaussian
_LLOYD_ROUNDS = 3
_NORMAL_DISTANCE = 0.01  # metres that a unit of difference in normals counts as, so that two sides stay apart
_BUSY = 700  # levels of colour for each metre, at which cells are half the size of plain ones
_DENSEST = 6  # times the density of plain parts
_EXTRA_SPACING = 0.009  # metres between the discs of an extra component, about as on plain clothes


def lay_gaussians(
    template: Template, lattice: Lattice, colours: np.ndarray, count: int, kept: np.ndarray | None = None
) -> BoundGaussians:
    """About `count` discs on the `kept` (V,): smaller on the face and hands, and where colours (N, 3) vary."""
    vertices, faces = template.vertices, template.topology.faces
    areas = face_areas(vertices, faces)
    density = _density(template, lattice, colours, areas) * (1 if kept is None else kept[faces].any(1))
    # Low-discrepancy sequences, over the faces and then within each.
    cumulative = np.cumsum(density * areas)
    numbers = np.arange(_CANDIDATES * count) + 0.5
    anchors = np.searchsorted(cumulative, numbers / len(numbers) * cumulative[-1])
    u, v = np.sqrt(numbers * 0.7548777 % 1), numbers * 0.5698403 % 1
    barycentrics = np.stack([1 - u, u * (1 - v), u * v], 1)
    places = np.c_[vertices, _NORMAL_DISTANCE * vertex_normals(vertices, faces)]
    points = np.einsum("nk,nkc->nc", barycentrics, places[faces[anchors]])

    centres = points[::_CANDIDATES]
    for _ in range(_LLOYD_ROUNDS):
        cells = np.unique(KDTree(centres).query(points, eps=0.2, workers=-1)[1], return_inverse=True)[1]
        centres = _means(cells, points)
    order = np.lexsort((np.square(points - centres[cells]).sum(1), cells))
    middles = order[np.r_[0, np.bincount(cells).cumsum()[:-1]]]

    i, j = np.floor(barycentrics[:, :2] * lattice.steps + 1 / 3).astype(int).T
    sampled = colours[lattice.table[anchors, i, np.minimum(j, lattice.steps - i)]] / 255
    widths = WIDTH * np.sqrt(np.bincount(cells, cumulative[-1] / len(numbers) / density[anchors]))[:, None]
    normals = unit(centres[:, 3:])
    arrays = {
        "barycentrics": barycentrics[middles],
        "means": centres[:, :3] - points[middles, :3] - normals * (_INSET + _INSET_SHARE * widths),
        "quats": facing_quats(normals),
        "scales": widths * (1, 1, _THICKNESS),
        "colours": _means(cells, sampled),
        "opacities": np.full(len(middles), OPACITY),
    }
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    return BoundGaussians(vertices, faces, template.topology.weights, anchors[middles].astype(np.int32), **arrays)


def loose_discs(surface: Surface) -> Splats:
    """Discs over a surface that nothing is bound to."""
    area = face_areas(surface.vertices, surface.faces).sum()
    points = surface.points(round(area / _EXTRA_SPACING**2) + 1)
    count = len(points.positions)
    width = 1.25 * WIDTH * np.sqrt(area / count)  # they lie less evenly than a tiling's
    fields = (
        points.positions - points.normals * (_INSET + _INSET_SHARE * width),
        facing_quats(points.normals),
        np.tile((width, width, _THICKNESS * width), (count, 1)),
        np.full(count, OPACITY),
        (points.colours[:, None] - 0.5) / DC,
    )
    return Splats(*(torch.from_numpy(field.astype(np.float32)) for field in fields))


def _density(template: Template, lattice: Lattice, colours: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(F,) Gaussians to an area of each face, against a plain one's. Nothing lies under a skirt."""
    topology = template.topology
    small = lattice.faces.reshape(len(areas), -1, 3)
    steps = np.abs(colours[small] - colours[np.roll(small, 1, 2)]).mean((1, 2, 3))
    contrast = steps * lattice.steps / np.sqrt(areas + 1e-7)
    corners = topology.faces.ravel()
    total, area = (topology.mean @ np.bincount(corners, values.repeat(3)) for values in (contrast * areas, areas))
    about = (total / (area + 1e-9))[topology.faces].mean(1)
    worth = salience(template.skeleton, template.vertices, topology.weights)[topology.faces].mean(1)
    return (1 + about / _BUSY).clip(max=_DENSEST) * worth * topology.exposed[topology.faces].any(1)


def _means(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(cells, column) for column in values.T], 1) / np.bincount(cells)[:, None]
