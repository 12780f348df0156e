"""A silhouette blown up like a balloon, so that each part is about as deep as it is wide."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.cameras import Camera

_MIN_ALPHA = 80  # generous, so that a thin tail stays in one piece
_MAX_SNAP = 0.7  # pixels that a rim vertex may move to reach the outline


@dataclass(frozen=True)
class Balloon:
    """A closed mesh in a camera's pixels: a front and a back sheet, joined along the outline."""

    pixels: np.ndarray  # (V, 2)
    heights: np.ndarray  # (V,) pixels away from the camera, from the middle
    faces: np.ndarray
    cells: np.ndarray  # (H, W) bool: the pixels that it covers
    halves: np.ndarray  # (H, W) half its depth at each of them, in pixels

    @classmethod
    def of(cls, silhouette: Silhouette) -> Balloon | None:
        """With one cell for each of the silhouette's pixels; None if it has none."""
        cells = np.pad(silhouette.alpha > _MIN_ALPHA, 1)
        if not cells.any():
            return None
        cells_at_corner = np.sum([cells[:-1, :-1], cells[:-1, 1:], cells[1:, :-1], cells[1:, 1:]], 0)
        used = cells_at_corner > 0
        inner = cells_at_corner == 4
        front = used.cumsum(dtype=np.int32).reshape(used.shape) - 1
        back = np.where(inner, used.sum() + inner.cumsum().reshape(used.shape) - 1, front)
        rows, columns = np.nonzero(cells[1:-1, 1:-1])
        quads = [side[rows[:, None] + (0, 1, 1, 0), columns[:, None] + (0, 0, 1, 1)] for side in (front, back)]
        faces = np.concatenate([quads[0][:, (0, 1, 2, 0, 2, 3)], quads[1][:, (0, 2, 1, 0, 3, 2)]]).reshape(-1, 3)

        pixels = np.concatenate([np.argwhere(used), np.argwhere(inner)])[:, ::-1].astype(float)
        rim = front[used & ~inner]
        pixels[rim] = on_outline(pixels[rim], silhouette)
        # With -Δu = 2 inside and u = 0 on the outline, √u is a half circle across any long part.
        second = [sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in used.shape[::-1]]
        laplacian = sparse.csr_array(sparse.kronsum(*second))[inner.ravel()][:, inner.ravel()]
        half = np.sqrt(spsolve(laplacian, np.full(inner.sum(), 2.0))) if inner.any() else np.zeros(0)
        heights = np.zeros(len(pixels))
        heights[front[inner]], heights[back[inner]] = -half, half
        halves = np.zeros(cells[1:-1, 1:-1].shape, np.float32)
        halves[rows, columns] = heights[quads[1]].mean(1)
        return cls(pixels, heights, faces.astype(np.int32), cells[1:-1, 1:-1], halves)

    def placed(self, camera: Camera, depths: np.ndarray | float, fullness: np.ndarray | float = 1) -> np.ndarray:
        """World vertices, with the middle of each at a depth."""
        return camera.unproject(self.pixels, depths * (1 + fullness * self.heights / camera.fx)).astype(np.float32)


def on_outline(corners: np.ndarray, silhouette: Silhouette) -> np.ndarray:
    """The corners (N, 2) of a silhouette's outermost cells, moved to its outline."""
    distance, outward = silhouette.at(corners)
    return corners - outward * distance.clip(-_MAX_SNAP, _MAX_SNAP)[:, None]
