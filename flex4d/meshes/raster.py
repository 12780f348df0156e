"""Draw triangle meshes on the CPU.

Pixel centres lie at half-integers. A face with a corner behind the camera is left out. Faces wind anticlockwise
seen from outside, which matters only where `side` is given.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from flex4d.meshes import _kernels
from flex4d.meshes.lattice import Lattice

if TYPE_CHECKING:
    from flex4d.cameras import Camera

Side = Literal["both", "front", "back"]
_KEEP = {"both": 0, "front": 1, "back": -1}
_NO_TABLE = np.zeros((0, 0, 0), np.int32)


@dataclass(frozen=True)
class Fragments:
    """What each pixel's centre sees of a mesh."""

    face: np.ndarray  # (H, W) int32, -1 where there is nothing
    barycentrics: np.ndarray  # (H, W, 3) perspective-correct weights of the face's corners
    depth: np.ndarray  # (H, W) metres along the camera's axis, inf where there is nothing
    faces: np.ndarray  # (F, 3) the mesh's faces

    @property
    def mask(self) -> np.ndarray:
        return self.face >= 0

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Vertex attributes (V, ...) at every pixel: float32 (H, W, ...), zero where there is nothing."""
        flat = np.ascontiguousarray(values.reshape(len(values), -1), np.float32)
        pixels = _kernels.interpolate(self.face, self.barycentrics, self.faces, flat)
        return pixels.reshape(*self.face.shape, *values.shape[1:])


def rasterise(vertices: np.ndarray, faces: np.ndarray, camera: Camera, *, side: Side = "both") -> Fragments:
    """Find the nearest of the faces (F, 3) over world vertices (V, 3) at each pixel.

    `side` keeps only the faces that turn that side to the camera. "front" is quicker on a closed mesh.
    """
    screen, faces, box = _project(vertices, faces, camera)
    nearest, nearness = _kernels.scan(screen, faces, box, 1, _KEEP[side])
    size, window = (camera.height, camera.width), np.s_[box[1] : box[3], box[0] : box[2]]
    face, depth = np.full(size, -1, np.int32), np.full(size, np.inf, np.float32)
    face[window] = nearest
    np.divide(1, nearness, out=depth[window], where=nearest >= 0)
    weights = np.zeros((*size, 3), np.float32)
    _kernels.barycentrics(screen, faces, nearest, box, weights)
    return Fragments(face, weights, depth, faces)


def draw(
    vertices: np.ndarray,
    faces: np.ndarray,
    colours: np.ndarray,
    camera: Camera,
    *,
    lattice: Lattice | None = None,
    samples: int = 2,
    side: Side = "both",
) -> np.ndarray:
    """A straight-alpha uint8 (H, W, 4) picture of a mesh with vertex colours (V, 3) in 0..255.

    With a `lattice`, the colours are those of its points. Each pixel averages `samples`² places. Float32 vertices
    and colours and int32 faces are used without a copy.
    """
    table, count = (_NO_TABLE, len(vertices)) if lattice is None else (lattice.table, len(lattice))
    if colours.shape != (count, 3) or (lattice is not None and len(table) != len(faces)):
        raise ValueError(f"Expected colours of shape {(count, 3)} for this mesh, got {colours.shape}.")
    screen, faces, box = _project(vertices, faces, camera)
    nearest, _ = _kernels.scan(screen, faces, box, samples, _KEEP[side])
    picture = np.zeros((camera.height, camera.width, 4), np.uint8)
    _kernels.shade(screen, faces, np.ascontiguousarray(colours, np.float32), table, nearest, box, samples, picture)
    return picture


def _project(vertices: np.ndarray, faces: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray, tuple]:
    faces = np.ascontiguousarray(faces, np.int32)
    # The kernels do not check their indices. Read as unsigned, a negative one is too large as well.
    if faces.size and faces.view(np.uint32).max() >= len(vertices):
        raise ValueError(f"A face names a vertex outside 0..{len(vertices) - 1}.")
    vertices = np.ascontiguousarray(vertices, np.float32)
    if not np.isfinite(vertices).all():
        raise ValueError("A vertex is not finite.")
    matrix = np.ascontiguousarray(camera.K @ camera.world_to_camera[:3], np.float64)
    screen, box = _kernels.project(vertices, matrix, int(camera.width), int(camera.height))
    return screen, faces, box
