"""Remeshing for baking the body. A vertex is a row of numbers that starts with its position."""

import heapq
from collections import defaultdict
from collections.abc import Callable

import numpy as np

Face = tuple[int, int, int]
_MIN_NORMAL_COSINE = 0.5  # a collapse may turn a face by less than 60 degrees


def boundary_loops(faces: np.ndarray) -> list[list[int]]:
    """The rim of each hole, in the order that faces across the hole must follow."""
    edges = {(a, b) for face in faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True)}
    following = {b: a for a, b in edges if (b, a) not in edges}
    loops = []
    while following:
        loop = [min(following)]
        while (step := following.pop(loop[-1])) != loop[0]:
            loop.append(step)
        loops.append(loop)
    return loops


class EditableMesh:
    """A triangle mesh that can be edited one edge at a time."""

    def __init__(self, rows: np.ndarray, faces: np.ndarray) -> None:
        self.rows = list(rows)
        self.vertex_faces: dict[int, set[Face]] = defaultdict(set)
        for face in faces.tolist():
            self._add(tuple(face))

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        used, faces = np.unique(sorted(set().union(*self.vertex_faces.values())), return_inverse=True)
        return np.array(self.rows)[used], faces.reshape(-1, 3)

    def cap(self, loop: list[int], tip: np.ndarray | None = None) -> None:
        """Close a hole: flat, or with a dome that reaches `tip`."""
        rim = np.array([self.rows[i] for i in loop])
        centre = rim.mean(0)
        if tip is None:
            tip = centre
        else:
            for width, reach in ((0.95, 0.4), (0.8, 0.75), (0.5, 0.95)):
                ring = [self._append(row) for row in centre + width * (rim - centre) + reach * (tip - centre)]
                for i in range(len(loop)):
                    self._add((loop[i - 1], loop[i], ring[i]))
                    self._add((loop[i - 1], ring[i], ring[i - 1]))
                loop = ring
        apex = self._append(tip)
        for i in range(len(loop)):
            self._add((loop[i - 1], loop[i], apex))

    def collapse_short_edges(self, shortest: Callable[[np.ndarray], float]) -> None:
        """Merge vertices that lie closer than `shortest(position)`, unless that would fold or pinch the surface."""
        queue = [(self._length(a, b), a, b) for a, b in self._edges()]
        heapq.heapify(queue)
        while queue:
            length, a, b = heapq.heappop(queue)
            if length >= shortest(self.rows[a][:3]) or len(self.vertex_faces[a] & self.vertex_faces[b]) != 2:
                continue
            if len(self._neighbours(a) & self._neighbours(b)) != 4:  # a, b and the two corners opposite
                continue
            cosine, removed, kept = max((self._least_cosine(a, b), a, b), (self._least_cosine(b, a), b, a))
            if cosine > _MIN_NORMAL_COSINE:
                for face in list(self.vertex_faces[removed]):
                    self._remove(face)
                    if kept not in face:
                        self._add(_swap(face, removed, kept))
                for other in self._neighbours(kept) - {kept}:
                    heapq.heappush(queue, (self._length(kept, other), kept, other))

    def split_long_edges(self, longest: float) -> None:
        while True:
            longest_first = sorted((-self._length(a, b), a, b) for a, b in self._edges())
            long = [(a, b) for negated, a, b in longest_first if -negated > longest]
            if not long:
                return
            for a, b in long:
                middle = self._append((self.rows[a] + self.rows[b]) / 2)
                for face in self.vertex_faces[a] & self.vertex_faces[b]:
                    self._remove(face)
                    self._add(_swap(face, a, middle))
                    self._add(_swap(face, b, middle))

    def _least_cosine(self, removed: int, kept: int) -> float:
        """How well the faces about `removed` keep their normals when it moves onto `kept`."""
        faces = [face for face in self.vertex_faces[removed] if kept not in face]
        corners = np.array([[self.rows[i][:3] for i in face + _swap(face, removed, kept)] for face in faces])
        a, b, c = corners.reshape(-1, 2, 3, 3).transpose(2, 0, 1, 3)
        normals = np.cross(b - a, c - a)
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-20
        return float(normals.prod(1).sum(-1).min())

    def _edges(self) -> list[tuple[int, int]]:
        return [(a, b) for a in list(self.vertex_faces) for b in self._neighbours(a) if a < b]

    def _neighbours(self, vertex: int) -> set[int]:
        return set().union(*self.vertex_faces[vertex])

    def _length(self, a: int, b: int) -> float:
        return float(np.linalg.norm(self.rows[a][:3] - self.rows[b][:3]))

    def _append(self, row: np.ndarray) -> int:
        self.rows.append(row)
        return len(self.rows) - 1

    def _add(self, face: Face) -> None:
        for vertex in face:
            self.vertex_faces[vertex].add(face)

    def _remove(self, face: Face) -> None:
        for vertex in face:
            self.vertex_faces[vertex].remove(face)


def _swap(face: Face, old: int, new: int) -> Face:
    a, b, c = (new if vertex == old else vertex for vertex in face)
    return a, b, c
