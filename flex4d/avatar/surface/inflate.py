"""Any subject: its silhouette blown up like a balloon, and carved by whatever shows it from other sides."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette, nearest
from flex4d.avatar.surface.back import with_plain_back
from flex4d.avatar.surface.balloon import Balloon
from flex4d.avatar.surface.hull import Hull
from flex4d.avatar.surface.keyframes import KeyFrames
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.painting import painted
from flex4d.avatar.surface.photo import Photo, painted_over
from flex4d.avatar.surface.side import Side
from flex4d.cameras import Camera
from flex4d.meshes import Lattice, rasterise, unit, vertex_normals
from flex4d.runtime.progress import Progress, silent
from flex4d.views import Views, motion

_CELLS = 128  # along the silhouette's longer side
_DEPTHS = 96  # samples along each ray at which the other cameras are asked
_NEAREST = 0.05  # metres from the camera
_FULLNESS = {"ball": 2**0.5}  # by kind: a disc swells to only 0.71 of a sphere's depth

type _Pairs = list[tuple[motion.Snapshot, motion.Snapshot]]


class Inflated:
    """The surface of each frame, from the camera that sees most of the subject.

    Other cameras carve and colour it. If there are none, the frames in which the subject has turned do so.
    """

    def __init__(
        self, views: Views, centres: np.ndarray, reach: float, detail: int, progress: Progress = silent
    ) -> None:
        self._views = views
        self._centres = centres
        self._reach = reach
        self._detail = detail
        frames = range(0, len(views) * (len(views.labels) > 1), len(views) // 4 + 1)
        # One order for the whole clip: a change of camera would make the surface jump.
        self._labels = sorted(views.labels, key=lambda label: -sum(self._area(label, frame) for frame in frames))
        is_alone = len(self._labels) == 1
        self._key_frames = KeyFrames(views.tracks[self._labels[0]], _CELLS, detail, progress) if is_alone else None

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
        if not photos:
            return None
        camera = photos[0].silhouette.camera
        depth = max(camera.project(self._centres[frame])[2], _NEAREST)
        keys, trusts = self._key_frames.sides(frame, depth) if self._key_frames else ([], np.zeros(0))
        if keys and (side := Side.of(photos[0], depth)):
            return self._turning(side, keys, trusts, pairs)
        balloon = Balloon.of(photos[0].silhouette)
        return self._blown_up(balloon, photos, self._centres[frame], pairs) if balloon else None

    def _blown_up(self, balloon: Balloon, photos: list[Photo], centre: np.ndarray, pairs: _Pairs) -> Surface:
        camera = photos[0].silhouette.camera
        depths = _upright_plane(camera, balloon.pixels, centre)
        depths, fullness = _carved(balloon, camera, depths, self._reach, [photo.silhouette for photo in photos[1:]])
        if len(photos) == 1:
            fullness = _FULLNESS.get(self._views.origin.subject or "", 1)
        vertices = balloon.placed(camera, depths, fullness)
        faces = balloon.faces
        lattice = Lattice(faces, len(vertices), self._detail)
        projections = [photo.project(vertices, faces, lattice) for photo in photos]
        colours = with_plain_back(photos[0], projections[0], vertices, lattice)
        if len(projections) > 1:
            colours = painted_over(colours, lattice, projections)
        # The back moves as the front does, which is all that its camera can see.
        front = replace(balloon, heights=-np.abs(balloon.heights)).placed(camera, depths, fullness)
        normals = np.where(balloon.heights[:, None] >= 0, -camera.forward, vertex_normals(vertices, faces))
        velocities = motion.velocities(front, normals, pairs)
        return Surface(vertices, faces, lattice, colours, velocities)

    def _turning(self, side: Side, keys: list[Side], trusts: np.ndarray, pairs: _Pairs) -> Surface:
        hull = Hull.of(side, keys, trusts)
        lattice = Lattice(hull.faces, len(hull.vertices), self._detail)
        camera = side.photo.silhouette.camera
        seen = camera.project(hull.vertices)
        depths = nearest(rasterise(hull.vertices, hull.faces, camera, side="front").depth, seen)
        front = camera.unproject(seen[:, :2], np.minimum(depths, seen[:, 2]))
        velocities = motion.velocities(front, np.broadcast_to(-camera.forward, front.shape), pairs)
        return Surface(hull.vertices, hull.faces, lattice, painted(hull, lattice, side, keys, trusts), velocities)


def _upright_plane(camera: Camera, pixels: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The pixels' depths on a plane through the centre that faces the camera: upright, unless it looks steeply down."""
    towards = unit(centre - camera.position)
    normal = towards * (1, 1, np.interp(abs(towards[2]), (0.5, 0.85), (0, 1)))
    rays = camera.unproject(pixels, np.ones(len(pixels))) - camera.position
    return ((centre - camera.position) @ normal / (rays @ normal).clip(0.1)).clip(_NEAREST)


def _carved(
    balloon: Balloon, camera: Camera, depths: np.ndarray, reach: float, others: Sequence[Silhouette]
) -> tuple[np.ndarray, np.ndarray | float]:
    """Each vertex's middle depth and fullness, after other silhouettes have said how much of its ray is subject."""
    if not others:
        return depths, 1
    along = (depths[:, None] + np.linspace(-reach, reach, _DEPTHS)).clip(_NEAREST)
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
