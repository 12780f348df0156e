"""Catmull-Clark subdivision of a closed mesh of quads, as a matrix."""

import numpy as np
from scipy import sparse


def _mean_of(groups: np.ndarray, members: np.ndarray) -> sparse.csr_array:
    """The matrix that gives each group the mean of its members."""
    groups, members = (indices.ravel() for indices in np.broadcast_arrays(groups, members))
    return sparse.csr_array((1 / np.bincount(groups)[groups], (groups, members)))


def subdivide(quads: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix that takes values at the corners to the finer mesh's, and its quads. The corners stay first."""
    count = quads.max() + 1
    following = np.roll(quads, -1, 1)
    edges = np.unique(np.minimum(quads, following) * count + np.maximum(quads, following), return_inverse=True)[1]
    faces = np.arange(len(quads))[:, None]
    centres = _mean_of(faces, quads)
    on_edges = (_mean_of(edges, quads) + _mean_of(edges, faces) @ centres) / 2
    share = sparse.diags_array(1 / np.bincount(quads.ravel()))
    around = _mean_of(quads, faces) @ centres + _mean_of(quads, following)
    corners = sparse.eye_array(count) + share @ (around - 2 * sparse.eye_array(count))
    middles = np.broadcast_to(count + edges.max() + 1 + faces, quads.shape)
    finer = np.stack([quads, count + edges, middles, count + np.roll(edges, 1, 1)], -1)
    return sparse.csr_array(sparse.vstack([corners, on_edges, centres])), finer.reshape(-1, 4)


def triangulate(quads: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Cut each quad along its shorter diagonal. Near ties go to the first corner's, so that rounding decides none."""
    first, second = (np.linalg.norm(vertices[quads[:, i]] - vertices[quads[:, i + 2]], axis=1) for i in (0, 1))
    turned = np.where((second < 0.95 * first)[:, None], np.roll(quads, 1, 1), quads)
    return turned[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.int32)
