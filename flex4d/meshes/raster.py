"""Draw triangle meshes on the CPU.

Pixel centres lie at half-integers. A face with a corner behind the camera is left out. Faces wind anticlockwise
seen from outside, which matters only where `side` is given.
"""

from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from flex4d.meshes import kernels
from flex4d.meshes.lattice import Lattice
from flex4d.runtime.simd import WIDTH

if TYPE_CHECKING:
    from flex4d.cameras import Camera

Side = Literal["both", "front", "back"]
_KEEP = {"both": 0, "front": 1, "back": -1}
_BAND_SAMPLES = 40_000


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
        pixels = kernels.interpolate(self.face, self.barycentrics, self.faces, flat)
        return pixels.reshape(*self.face.shape, *values.shape[1:])


def rasterise(vertices: np.ndarray, faces: np.ndarray, camera: Camera, *, side: Side = "both") -> Fragments:
    """Find the nearest of the faces (F, 3) over world vertices (V, 3) at each pixel.

    `side` keeps only the faces that turn that side to the camera. "front" is quicker on a closed mesh.
    """
    vertices, faces = _checked(vertices, faces)
    size = camera.height, camera.width
    face = np.full(size, -1, np.int32)
    depth = np.full(size, np.inf, np.float32)
    weights = np.zeros((*size, 3), np.float32)
    kernels.fragments(*_set_up(vertices, faces, camera, 1, side), face, weights, depth)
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

    With a `lattice`, the colours are those of its points. Each pixel averages `samples`² places.
    """
    return Painted(vertices, faces, colours, lattice).draw(camera, samples, side)


class Painted:
    """A coloured mesh, made ready once for `draw` from many cameras."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, colours: np.ndarray, lattice: Lattice | None) -> None:
        self._vertices, self._faces = _checked(vertices, faces)
        table = self._faces.take([2, 1, 0, 0], 1).reshape(-1, 2, 2) if lattice is None else lattice.table
        shape = len(vertices if lattice is None else lattice), 3
        if colours.shape != shape or len(table) != len(faces):
            raise ValueError(f"Expected colours of shape {shape} for this mesh, got {colours.shape}.")
        self._texels = kernels.texels_of(table, np.ascontiguousarray(colours, np.float32))

    def moved(self, vertices: np.ndarray) -> Painted:
        """The same colours on the mesh in another pose."""
        other = copy(self)
        other._vertices = _checked(vertices, self._faces)[0]
        return other

    def draw(self, camera: Camera, samples: int = 2, side: Side = "both") -> np.ndarray:
        if not 1 <= samples <= kernels.MAX_SAMPLES:
            raise ValueError(f"A pixel takes 1 to {kernels.MAX_SAMPLES} samples a side, not {samples}.")
        words = np.zeros((camera.height, camera.width), np.uint32)
        kernels.shade(*_set_up(self._vertices, self._faces, camera, samples, side), samples, self._texels, words)
        return words[..., None].view(np.uint8)


def _checked(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vertices, faces = np.ascontiguousarray(vertices, np.float32), np.ascontiguousarray(faces, np.int32)
    # The kernels do not check their indices. Read as unsigned, a negative one is too large as well.
    if faces.size and faces.view(np.uint32).max() >= len(vertices):
        raise ValueError(f"A face names a vertex outside 0..{len(vertices) - 1}.")
    if len(faces) > kernels.MAX_FACES:
        raise ValueError(f"A mesh can have {kernels.MAX_FACES:,} faces at most.")
    if not np.isfinite(vertices).all():
        raise ValueError("A vertex is not finite.")
    return vertices, faces


def _set_up(
    vertices: np.ndarray, faces: np.ndarray, camera: Camera, samples: int, side: Side
) -> tuple[np.ndarray, np.ndarray, tuple]:
    """The triangles to scan, a band to scan them in, and the box of pixels that they cover."""
    matrix = np.ascontiguousarray(camera.K @ camera.world_to_camera[:3], np.float64)
    screen, box = kernels.project(vertices, matrix, int(camera.width), int(camera.height))
    triangles = kernels.triangles_of(screen, faces, box, samples, _KEEP[side])
    stride = (box[2] - box[0]) * samples + WIDTH
    rows = max(_BAND_SAMPLES // (stride * samples), (box[3] - box[1]) // 16, 1)
    return triangles, np.empty((4, rows * samples, stride), np.float32), box
