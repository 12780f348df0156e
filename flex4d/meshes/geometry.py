"""Normals, areas, neighbours and smoothing."""

import numpy as np
from scipy import sparse

from flex4d.meshes import kernels

_LEAST_AREA = 2e-5  # square metres that a vertex stands for; less would make a field needlessly stiff there


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Unit normals (V, 3), weighted by the faces' areas."""
    return kernels.normals_of(np.ascontiguousarray(vertices, np.float32), np.ascontiguousarray(faces, np.int32))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., 3) scaled to length 1; zero stays zero."""
    return vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + 1e-20)


def adjacency(faces: np.ndarray, count: int) -> sparse.csr_array:
    """(V, V) with 1 where an edge joins two vertices."""
    edges = sparse.csr_array((np.ones(faces.size), (faces.ravel(), faces[:, [1, 2, 0]].ravel())), (count, count))
    return ((edges + edges.T) > 0).astype(np.float32)


def neighbour_mean(faces: np.ndarray, count: int) -> sparse.csr_array:
    """The (V, V) matrix that replaces each vertex's value by the mean of itself and its neighbours."""
    links = adjacency(faces, count) + sparse.eye_array(count, dtype=np.float32)
    return sparse.csr_array(sparse.diags_array(1 / links.sum(1)) @ links)


def smooth(values: np.ndarray, mean: sparse.csr_array, steps: int) -> np.ndarray:
    """Vertex values after `steps` rounds of `neighbour_mean`."""
    for _ in range(steps):
        values = mean @ values
    return values


def tube_faces(rings: int, around: int) -> np.ndarray:
    """Faces over `rings` × `around` vertices: rings from the top down, each anticlockwise seen from above."""
    a = np.arange(rings * around).reshape(rings, around)
    b = np.roll(a, -1, 1)
    return np.stack([a[:-1], a[1:], b[1:], a[:-1], b[1:], b[:-1]], -1).reshape(-1, 3).astype(np.int32)


def face_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = np.ascontiguousarray(vertices.T).take(faces.T, 1).swapaxes(0, 1)  # each coordinate in a row of its own
    (ux, uy, uz), (vx, vy, vz) = b - a, c - a
    return np.sqrt((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2) / 2


def vertex_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V,) a third of the area of the faces about each vertex."""
    return np.bincount(faces.ravel(), face_areas(vertices, faces).repeat(3), len(vertices)) / 3


def cotangent_laplacian(vertices: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    """(V, V), for which x L x is the integral of x's squared gradient. Slivers' weights are kept within bounds."""
    corners = vertices[faces]
    u, v = np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners
    cotangents = (u * v).sum(-1) / (np.linalg.norm(np.cross(u, v), axis=-1) + 1e-12)
    ends = np.roll(faces, -1, 1).ravel(), np.roll(faces, 1, 1).ravel()
    weights = sparse.csr_array((cotangents.clip(0.05, 5).ravel() / 2, ends), (len(vertices),) * 2)
    weights = weights + weights.T
    return sparse.csr_array(sparse.diags_array(weights.sum(1)) - weights)


def matern_precision(vertices: np.ndarray, faces: np.ndarray, length: float) -> sparse.csr_array:
    """The inverse covariance (V, V) of a smooth random field of unit variance that varies over `length` metres."""
    areas = vertex_areas(vertices, faces).clip(_LEAST_AREA)
    operator = sparse.diags_array(areas / length**2) + cotangent_laplacian(vertices, faces)
    return sparse.csr_array(operator @ sparse.diags_array(length**2 / (4 * np.pi * areas)) @ operator)
