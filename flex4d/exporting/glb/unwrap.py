"""UV unwrapping: cut a mesh into charts until each lies flat with little stretch, then pack them into a square."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import splu
from trimesh.graph import face_adjacency

from flex4d.meshes import smooth, unit
from flex4d.meshes.geometry import face_areas

_MOST_STRETCH = 1.9  # times its true length, or as much shrinking, beyond which a face is distorted
_MOST_DISTORTED = 0.04  # the share of a chart's area that may be distorted...
_MOST_FOLDED = 0.002  # ...and that may be turned over
_ARAP_ROUNDS = 10
_NORMAL_WEIGHTS = (2.0, 2.8, 2.0)  # against places, in a cut. Y's is the most, so that seams run down the sides
_SEAM_SMOOTHING = 6  # steps over the faces
_STRAIGHTENING = 2  # rounds
_LEAST_PIECE = 0.1  # of the largest: a smaller piece of a cut joins its neighbour
_GRID = 256  # cells along the square in which charts are packed. Each has a margin of one cell
_FIRST_FILL = 0.72  # the share of the square that the first try at packing covers
_SHRINK = 0.97  # of the charts, for the next try
_LEAST_AREA = 1e-12  # square metres


class Unwrapped(NamedTuple):
    """A mesh whose vertices are split along the seams. Its faces are in the same order."""

    sources: np.ndarray  # (U,) the vertex that each one copies
    faces: np.ndarray  # (F, 3)
    uvs: np.ndarray  # (U, 2) from 0 to 1, from the picture's top left


class _Chart(NamedTuple):
    rows: np.ndarray  # (F,) its faces in the mesh
    sources: np.ndarray  # (U,)
    faces: np.ndarray  # (F, 3) over its own vertices
    flat: np.ndarray  # (U, 2)


def unwrap(vertices: np.ndarray, faces: np.ndarray, regions: np.ndarray, densities: np.ndarray) -> Unwrapped:
    """No chart spans two `regions` (F,). Its texels to an area follow the mean of its faces' `densities` (F,)."""
    cutter = _Cutter(vertices.astype(float), faces)
    charts = [chart for rows in cutter.pieces(np.arange(len(faces)), regions) for chart in cutter.charts(rows)]
    scales = [np.sqrt(np.average(densities[chart.rows], weights=cutter.areas[chart.rows])) for chart in charts]
    uvs = _packed([chart._replace(flat=scale * chart.flat) for chart, scale in zip(charts, scales, strict=True)])
    split = np.empty_like(faces)
    start = 0
    for chart in charts:
        split[chart.rows] = start + chart.faces
        start += len(chart.sources)
    return Unwrapped(np.concatenate([chart.sources for chart in charts]), split, np.concatenate(uvs))


class _Cutter:
    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._vertices = vertices
        self._faces = faces
        self.areas = face_areas(vertices, faces) + _LEAST_AREA
        a, b, c = vertices[faces].swapaxes(0, 1)
        self._centres = (a + b + c) / 3
        self._normals = unit(np.cross(b - a, c - a))
        first, second = face_adjacency(faces).T
        gaps = np.linalg.norm(self._centres[first] - self._centres[second], axis=1) + 1e-9
        links = sparse.csr_array((gaps, (first, second)), (len(faces),) * 2)
        self._links = links + links.T

    def charts(self, rows: np.ndarray) -> Iterator[_Chart]:
        """Of a connected set of faces."""
        sources, corners = np.unique(self._faces[rows], return_inverse=True)
        faces = corners.reshape(-1, 3)
        flat = _flattened(self._vertices[sources], faces)
        if flat is not None:
            yield _Chart(rows, sources, faces, flat)
            return
        for piece in self.pieces(rows, self._sides(rows)):
            yield from self.charts(piece)

    def pieces(self, rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """Connected sets of faces. Each label keeps its larger ones, which grow over the crumbs."""
        links = self._links[rows][:, rows].tocoo()
        labels = _without_teeth(labels, links)
        is_inner = labels[links.row] == labels[links.col]
        inner = sparse.csr_array((links.data[is_inner], (links.row[is_inner], links.col[is_inner])), links.shape)
        pieces = connected_components(inner, directed=False)[1]
        areas = np.bincount(pieces, self.areas[rows])[pieces]
        largest = np.zeros(labels.max() + 1)
        np.maximum.at(largest, labels, areas)
        seeds = np.flatnonzero(areas >= _LEAST_PIECE * largest[labels])
        nearest = dijkstra(links, indices=seeds, min_only=True, return_predecessors=True)[2]
        pieces = np.where(nearest >= 0, pieces[nearest.clip(0)], pieces)
        return [rows[pieces == piece] for piece in np.unique(pieces)]

    def _sides(self, rows: np.ndarray) -> np.ndarray:
        """0 or 1 for each face. A tube is cut along its length, and a flatter piece across its middle."""
        shares = self.areas[rows] / self.areas[rows].sum()
        places = self._centres[rows] - shares @ self._centres[rows]
        places /= np.sqrt(shares @ np.square(places).sum(1)) + 1e-12
        links = (self._links[rows][:, rows] > 0) + sparse.eye_array(len(rows))
        mean = sparse.csr_array(sparse.diags_array(1 / links.sum(1)) @ links)
        steps = min(_SEAM_SMOOTHING, len(rows) // 8)
        features = smooth(np.c_[places, self._normals[rows] * _NORMAL_WEIGHTS], mean, steps)
        features -= shares @ features
        along = features @ np.linalg.eigh(features.T @ (shares[:, None] * features))[1][:, -1]
        sides = (along > 0).astype(int)
        sides[along.argsort()[[0, -1]]] = 0, 1
        return sides


def _without_teeth(labels: np.ndarray, links: sparse.coo_array) -> np.ndarray:
    """A face takes the label that two of its neighbours have, which straightens a seam. No label may die out."""
    for _ in range(_STRAIGHTENING):
        votes = sparse.csr_array((np.ones(links.nnz), (links.row, labels[links.col])), (len(labels), labels.max() + 1))
        faces, wanted = (votes > 1).nonzero()
        straighter = labels.copy()
        straighter[faces] = wanted
        if len(np.unique(straighter)) < len(np.unique(labels)):
            break
        labels = straighter
    return labels


def _flattened(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """(V, 2) metres, or None if the mesh is no disc, or would stretch, fold or overlap."""
    edges = np.c_[faces.ravel(), faces[:, [1, 2, 0]].ravel()]
    rim = edges[~np.isin(edges @ (len(vertices), 1), edges @ (1, len(vertices)))]
    euler_characteristic = len(vertices) - (len(edges) + len(rim)) // 2 + len(faces)
    if euler_characteristic != 1 or len(np.unique(rim)) != len(rim):
        return None
    # Each face's corners in a plane of its own, as complex numbers.
    a, b, c = vertices[faces].swapaxes(0, 1)
    areas = face_areas(vertices, faces) + _LEAST_AREA
    base = np.linalg.norm(b - a, axis=1) + np.sqrt(_LEAST_AREA)
    corners = np.c_[0 * base, base, (np.vecdot(c - a, b - a) + 2j * areas) / base]
    flat = corners[0][faces[0].argsort()]
    if len(faces) > 1:
        opposite = np.roll(corners, -1, 1) - np.roll(corners, 1, 1)
        entries = (-0.25j * opposite / areas[:, None]).ravel(), faces.ravel(), 3 * np.arange(len(faces) + 1)
        d_conjugate = sparse.csr_array(entries, (len(faces), len(vertices)))
        flat = _least_distorted(d_conjugate, areas, vertices)
        scale, shear = np.abs(d_conjugate.conj() @ flat), np.abs(d_conjugate @ flat)
        is_distorted = (scale + shear > _MOST_STRETCH) | (scale - shear < 1 / _MOST_STRETCH)
        shares = areas / areas.sum()
        if shares @ is_distorted > _MOST_DISTORTED or shares @ (shear > scale) > _MOST_FOLDED or _crosses(flat[rim]):
            return None
    return np.c_[flat.real, -flat.imag]  # a picture's rows run down


def _least_distorted(d_conjugate: sparse.csr_array, areas: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Complex (V,): a least-squares conformal map, made as rigid as possible. `d_conjugate` is each face's ∂/∂z̄."""
    d_plain = d_conjugate.conj()
    weigh = sparse.diags_array(areas)
    conformal = d_plain.T @ weigh @ d_conjugate
    first = np.linalg.norm(vertices - vertices.mean(0), axis=1).argmax()
    second = np.linalg.norm(vertices - vertices[first], axis=1).argmax()
    pins = np.eye(1, len(vertices), first)[0], np.eye(1, len(vertices), second)[0]
    flat = splu((conformal + sparse.diags_array(sum(pins))).tocsc()).solve(pins[1].astype(complex))
    dirichlet = splu((conformal + conformal.conj() + sparse.diags_array(pins[0])).tocsc())
    for _ in range(_ARAP_ROUNDS):
        turns = np.exp(1j * np.angle(d_plain @ flat))
        flat = dirichlet.solve(d_conjugate.T @ (areas * turns))
    return flat


def _crosses(segments: np.ndarray) -> bool:
    """Whether any two of the complex segments (N, 2) cross."""
    start, end = segments.T[..., None]
    left_of_start, left_of_end = (((points - start) * (end - start).conj()).imag for points in segments.T)
    straddles = left_of_start * left_of_end < -(_LEAST_AREA**2)
    return bool((straddles & straddles.T).any())


def _packed(charts: list[_Chart]) -> list[np.ndarray]:
    """Each chart's UVs. The largest goes first, as high in the square as it fits."""
    areas = np.array([face_areas(np.pad(chart.flat, ((0, 0), (0, 1))), chart.faces).sum() for chart in charts])
    order = np.argsort(-areas)
    scale = np.sqrt(_FIRST_FILL / areas.sum())
    grid = max(_GRID, 8 * int(np.sqrt(len(charts))))
    while True:
        taken = np.zeros((grid, grid), np.float32)
        placed = {}
        for index in order:
            cells = _place(grid * scale * charts[index].flat, charts[index].faces, taken)
            if cells is None:
                break
            placed[index] = cells / grid
        else:
            return [placed[index] for index in range(len(charts))]
        scale *= _SHRINK


def _place(points: np.ndarray, faces: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Points (U, 2) turned and moved to free cells, which are then marked as taken. None if there is no room."""
    angle = np.radians(cv2.minAreaRect(points.astype(np.float32))[2])
    points = points @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = points - points.min(0) + 1.5
    width, height = np.ceil(points.max(0) + 1.5).astype(int)
    if max(width, height) > len(taken):
        return None
    shape = np.zeros((height, width), np.float32)
    for corners in points[faces].astype(np.int32):
        cv2.fillConvexPoly(shape, corners, 1)
    shape = cv2.dilate(shape, None)
    choices = []
    for _ in range(4):
        free = np.argwhere(cv2.matchTemplate(taken, shape, cv2.TM_CCORR) < 0.5)
        if len(free):
            choices.append((free[0, 0] + len(shape), *free[0], shape, points))
        points = np.c_[points[:, 1], shape.shape[1] - points[:, 0]]
        shape = np.ascontiguousarray(np.rot90(shape))
    if not choices:
        return None
    bottom, top, left, shape, points = min(choices, key=lambda choice: choice[:3])
    taken[top:bottom, left : left + shape.shape[1]] += shape
    return points + np.array([left, top])
