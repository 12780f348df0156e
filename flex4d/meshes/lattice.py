"""Texture without a UV map: colours on a regular lattice of points over each face."""

from functools import cached_property

import numpy as np
from scipy import sparse


class Lattice:
    """The points that cut every edge of a mesh into `steps` pieces. Neighbouring faces share theirs: no seams."""

    def __init__(self, faces: np.ndarray, vertex_count: int, steps: int) -> None:
        self.steps = steps
        i, j = np.nonzero(np.add.outer(np.arange(steps + 1), np.arange(steps + 1)) <= steps)
        barycentrics = np.stack([i, j, steps - i - j], 1)
        corners = faces.astype(np.int64)[:, None].repeat(len(barycentrics), 1)
        # A point's name is its (vertex, weight) pairs in order, so that two faces give a shared point the same one.
        names = np.sort(np.where(barycentrics > 0, corners * (steps + 1) + barycentrics, 0), axis=2)
        base = vertex_count * (steps + 1)
        inner = -1 - np.arange(names[..., 0].size).reshape(names.shape[:2])
        keys = np.where(names[..., 0] > 0, base * base - inner, names[..., 1] * base + names[..., 2])
        own = np.arange(vertex_count) * (steps + 1) + steps
        _, first, index = np.unique(np.r_[own, keys.ravel()], return_index=True, return_inverse=True)
        self.table = np.zeros((len(faces), steps + 1, steps + 1), np.int32)
        """The point at [face, weight of its first corner, weight of its second]."""
        self.table[:, i, j] = index[vertex_count:].reshape(keys.shape)
        pairs = np.r_[np.c_[np.zeros((vertex_count, 2), int), own], names.reshape(-1, 3)][first]
        columns, weights = np.divmod(pairs.ravel(), steps + 1)
        rows = np.arange(0, pairs.size + 1, 3)
        self._interpolation = sparse.csr_array((np.float32(weights / steps), columns, rows), (len(pairs), vertex_count))
        self._interpolation.eliminate_zeros()

    def __len__(self) -> int:
        return self._interpolation.shape[0]

    def spread(self, values: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """Vertex values (V, C) interpolated to the points, or to some of them: float32 (N, C)."""
        return (self._interpolation if points is None else self._interpolation[points]) @ np.asarray(values, np.float32)

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Point values (N, C) summed onto the vertices about them: the transpose of `spread`."""
        return self._interpolation.T @ np.asarray(values, np.float32)

    @cached_property
    def points_about(self) -> np.ndarray:
        """(V,) how many points each vertex stands for."""
        return self.gather(np.ones(len(self)))

    @cached_property
    def faces(self) -> np.ndarray:
        """The small triangles between the points, wound as the mesh is."""
        total = np.add.outer(np.arange(self.steps), np.arange(self.steps))
        t = self.table
        up = np.stack([t[:, 1:, :-1], t[:, :-1, 1:], t[:, :-1, :-1]], -1)[:, total < self.steps]
        down = np.stack([t[:, :-1, 1:], t[:, 1:, :-1], t[:, 1:, 1:]], -1)[:, total < self.steps - 1]
        return np.concatenate([up, down], 1).reshape(-1, 3)
