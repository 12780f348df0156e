"""The part of an avatar's mesh that its Gaussians show, cut where they fade and closed there."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from flex4d.avatar.binding import BoundGaussians
from flex4d.meshes import adjacency, neighbour_mean, smooth, vertex_normals

_REACH = 3.5  # standard deviations within which a Gaussian covers a vertex
_NEIGHBOURS = 8  # Gaussians that are asked about each vertex
_SOLID = 0.3  # the opacity of overlapping discs at which the surface is cut
_LEAST_HOLE = 24  # vertices: a smaller patch without Gaussians is kept
_OUTLINE = 1.0  # standard deviations by which discs that are seen edge-on reach past their centres
_HEIGHT_SMOOTHING = 1  # steps over the surface


@dataclass(frozen=True, eq=False)
class ShownSurface:
    mix: sparse.csr_array
    """(S, V), which takes values from the avatar's vertices to these."""
    faces: np.ndarray  # (F, 3)
    is_cap: np.ndarray  # (F,) True for the faces that close a cut
    heights: np.ndarray  # (V,) metres by which the Gaussians' outline lies outside the avatar's mesh

    @classmethod
    def of(cls, gaussians: BoundGaussians) -> ShownSurface:
        mean = neighbour_mean(gaussians.faces, len(gaussians.vertices))
        return cls(*_cut(gaussians.faces, _opacities(gaussians) - _SOLID), _heights(gaussians, mean))

    def lifted(self, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
        """(S, 3) from the avatar's own mesh in any pose."""
        return self.mix @ (vertices + self.heights[:, None] * vertex_normals(vertices, faces))


def is_disc(gaussians: BoundGaussians) -> np.ndarray:
    """(N,) False for the round Gaussians that fill a body where it fades."""
    return np.ptp(gaussians.scales, axis=1) > 0


def _heights(gaussians: BoundGaussians, mean: sparse.csr_array) -> np.ndarray:
    heights = np.vecdot(gaussians.means, gaussians.normals) + _OUTLINE * gaussians.scales[:, :2].mean(1)
    weights = is_disc(gaussians) * gaussians.scales[:, :2].prod(1)
    sums = smooth(gaussians.interpolation.T @ np.c_[weights * heights, weights], mean, _HEIGHT_SMOOTHING)
    return sums[:, 0] / (sums[:, 1] + 1e-9)


def _opacities(gaussians: BoundGaussians) -> np.ndarray:
    """(V,) that of the Gaussians about each vertex."""
    discs = gaussians.select(is_disc(gaussians))
    gaps, near = KDTree(discs.origins).query(gaussians.vertices, range(1, min(_NEIGHBOURS, len(discs.anchors)) + 1))
    is_near = gaps < _REACH * discs.scales[near].max(2)
    opacities = (is_near * discs.opacities[near]).sum(1) / is_near.sum(1).clip(1)
    faint = np.flatnonzero(opacities <= _SOLID)
    patches = connected_components(adjacency(gaussians.faces, len(opacities))[faint][:, faint])[1]
    opacities[faint[np.bincount(patches)[patches] < _LEAST_HOLE]] = 1
    return opacities


def _cut(faces: np.ndarray, field: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The `mix`, `faces` and `is_cap` of where a field (V,) is positive, with a fan over each loop of the cut."""
    count = len(field)
    is_in = field > 0
    crossed = faces[is_in[faces].any(1) & ~is_in[faces].all(1)]
    is_tip_in = is_in[crossed].sum(1) == 1
    tips = (is_in[crossed] == is_tip_in[:, None]).argmax(1)  # the corner that is alone on its side
    tip, after, before = np.take_along_axis(crossed, (tips[:, None] + np.arange(3)) % 3, 1).T
    edges, numbers = np.unique(np.sort(np.r_[np.c_[tip, after], np.c_[tip, before]]), axis=0, return_inverse=True)
    leaving, returning = count + numbers.reshape(2, -1)
    along = (field[edges[:, :1]] / (field[edges[:, :1]] - field[edges[:, 1:]])).clip(0.05, 0.95)
    entries = np.c_[1 - along, along].ravel(), edges.ravel(), 2 * np.arange(len(edges) + 1)
    crossings = sparse.csr_array(entries, (len(edges), count))
    kept = np.r_[
        faces[is_in[faces].all(1)],
        np.c_[tip, leaving, returning][is_tip_in],
        np.c_[leaving, after, before][~is_tip_in],
        np.c_[leaving, before, returning][~is_tip_in],
    ]

    rim = np.where(is_tip_in[:, None], np.c_[returning, leaving], np.c_[leaving, returning])
    links = sparse.csr_array((np.ones(len(rim)), tuple((rim - count).T)), (len(edges),) * 2)
    loop_count, loops = connected_components(links, directed=False)
    shares = 1 / np.bincount(loops)[loops]
    middles = sparse.csr_array((shares, (loops, np.arange(len(edges)))), (loop_count, len(edges))) @ crossings
    caps = np.c_[rim, count + len(edges) + loops[rim[:, 0] - count]]

    used, corners = np.unique(np.r_[kept, caps], return_inverse=True)
    mix = sparse.vstack([sparse.eye_array(count), crossings, middles], "csr", np.float32)[used]
    return mix, corners.reshape(-1, 3).astype(np.int32), np.arange(len(kept) + len(caps)) >= len(kept)
