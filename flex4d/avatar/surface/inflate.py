"""Any subject: its silhouette blown up like a balloon, so that each part is about as deep as it is wide."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.photo import Photo, painted_over
from flex4d.cameras import Camera
from flex4d.meshes import Lattice, unit, vertex_normals
from flex4d.views import Views, motion

_CELLS = 128  # along the silhouette's longer side
_DEPTHS = 96  # samples along each ray at which the other cameras are asked
_MIN_ALPHA = 80  # generous, so that a thin tail stays in one piece
_MAX_SNAP = 0.7  # pixels that a rim vertex may move to reach the outline
_FULLNESS = {"ball": 2**0.5}  # by kind: a disc swells to only 0.71 of a sphere's depth


@dataclass(frozen=True)
class Balloon:
    """A closed mesh in a camera's pixels: a front and a back sheet, joined along the outline."""

    pixels: np.ndarray  # (V, 2)
    heights: np.ndarray  # (V,) pixels away from the camera, from the middle
    faces: np.ndarray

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
        distance, outward = silhouette.at(pixels[rim])
        pixels[rim] -= outward * distance.clip(-_MAX_SNAP, _MAX_SNAP)[:, None]
        # With -Δu = 2 inside and u = 0 on the outline, √u is a half circle across any long part.
        second = [sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in used.shape[::-1]]
        laplacian = sparse.csr_array(sparse.kronsum(*second))[inner.ravel()][:, inner.ravel()]
        half = np.sqrt(spsolve(laplacian, np.full(inner.sum(), 2.0))) if inner.any() else np.zeros(0)
        heights = np.zeros(len(pixels))
        heights[front[inner]], heights[back[inner]] = -half, half
        return cls(pixels, heights, faces.astype(np.int32))

    def placed(self, camera: Camera, depths: np.ndarray | float, fullness: np.ndarray | float = 1) -> np.ndarray:
        """World vertices, with the middle of each at a depth."""
        return camera.unproject(self.pixels, depths * (1 + fullness * self.heights / camera.fx)).astype(np.float32)


class Inflated:
    """The surface of each frame, from the camera that sees most of the subject. Other cameras carve and colour it."""

    def __init__(self, views: Views, centres: np.ndarray, reach: float, detail: int) -> None:
        self._views = views
        self._centres = centres
        self._reach = reach
        self._detail = detail
        frames = range(0, len(views) * (len(views.labels) > 1), len(views) // 4 + 1)
        # One order for the whole clip: a change of camera would make the surface jump.
        self._labels = sorted(views.labels, key=lambda label: -sum(self._area(label, frame) for frame in frames))

    def _area(self, label: str, frame: int) -> float:
        camera = self._views.camera(label, frame)
        metres_per_pixel = camera.project(self._centres[frame])[2] / camera.fx
        return cv2.countNonZero(self._views.picture(label, frame)[..., 3]) * metres_per_pixel**2

    def _snapshot(self, label: str, frame: int) -> motion.Snapshot:
        views = self._views
        return motion.Snapshot(views.camera(label, frame), views.picture(label, frame), views.times[frame])

    def surface(self, frame: int) -> Surface | None:
        """None where no camera shows the subject."""
        photos, pairs = [], []
        neighbour = frame + 1 if frame + 1 < len(self._views) else frame - 1
        for label in self._labels:
            now = self._snapshot(label, frame)
            silhouette = Silhouette.of(now.picture, now.camera, _CELLS)
            if not silhouette:
                continue
            photos.append(Photo.of(now.picture, now.camera, silhouette, _CELLS * self._detail))
            if neighbour >= 0:
                pairs.append((now, self._snapshot(label, neighbour)))
        balloon = Balloon.of(photos[0].silhouette) if photos else None
        if not balloon:
            return None
        camera = photos[0].silhouette.camera
        depths = _upright_plane(camera, balloon.pixels, self._centres[frame])
        depths, fullness = _carved(balloon, camera, depths, self._reach, [photo.silhouette for photo in photos[1:]])
        if len(photos) == 1:
            fullness = _FULLNESS.get(self._views.origin.subject or "", 1)
        vertices = balloon.placed(camera, depths, fullness)
        faces = balloon.faces
        lattice = Lattice(faces, len(vertices), self._detail)
        projections = [photo.project(vertices, faces, lattice) for photo in photos]
        colours = (
            painted_over(projections[0].colours, lattice, projections)
            if len(projections) > 1
            else projections[0].colours
        )
        # The back moves as the front does, which is all that its camera can see.
        front = Balloon(balloon.pixels, -np.abs(balloon.heights), faces).placed(camera, depths, fullness)
        normals = np.where(balloon.heights[:, None] >= 0, -camera.forward, vertex_normals(vertices, faces))
        velocities = motion.velocities(front, normals, pairs)
        return Surface(vertices, faces, lattice, colours, velocities)


def _upright_plane(camera: Camera, pixels: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The pixels' depths on a plane through the centre that faces the camera: upright, unless it looks steeply down."""
    towards = unit(centre - camera.position)
    normal = towards * (1, 1, np.interp(abs(towards[2]), (0.5, 0.85), (0, 1)))
    rays = camera.unproject(pixels, np.ones(len(pixels))) - camera.position
    return ((centre - camera.position) @ normal / (rays @ normal).clip(0.1)).clip(0.05)


def _carved(
    balloon: Balloon, camera: Camera, depths: np.ndarray, reach: float, others: Sequence[Silhouette]
) -> tuple[np.ndarray, np.ndarray | float]:
    """Each vertex's middle depth and fullness, after other silhouettes have said how much of its ray is subject."""
    if not others:
        return depths, 1
    along = (depths[:, None] + np.linspace(-reach, reach, _DEPTHS)).clip(0.05)
    points = camera.unproject(balloon.pixels[:, None], along).reshape(-1, 3)
    inside = np.all([other.at(other.camera.project(points))[0] < 1 for other in others], 0).reshape(along.shape)
    counts = inside.sum(1)
    bounded = (counts > 0) & ~inside[:, 0] & ~inside[:, -1]
    # Smoothed over the picture, which also carries the answer to the rays that got none.
    shifts = bounded * ((along * inside).sum(1) / counts.clip(1) - depths)
    halves = counts * reach / _DEPTHS * camera.fx / depths
    fullness = bounded * ((halves / np.abs(balloon.heights).clip(1)).clip(0.5, 1.5) - 1)
    columns, rows = balloon.pixels.round().astype(int).clip(0, (camera.width, camera.height)).T
    grid = np.zeros((camera.height + 1, camera.width + 1, 3), np.float32)
    grid[rows, columns] = np.c_[shifts, fullness, bounded]
    blurred = cv2.GaussianBlur(grid, (0, 0), 1.5) + 0.02 * cv2.GaussianBlur(grid, (0, 0), 8)
    shifts, fullness, weight = blurred[rows, columns].T
    return depths + shifts / (weight + 1e-3), 1 + fullness / (weight + 1e-3)
