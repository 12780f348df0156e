"""Gaussians that are bound to a skinned surface, and posing them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.transform import Rotation

from flex4d.bodies.skinning import Bones
from flex4d.meshes import unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas
from flex4d.runtime.kernels import fast_math_kernel
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats

OPACITY = 0.99
"""Of every Gaussian but those of a soft edge. It is not learnt, so the surface stays closed where nothing was seen."""
_SURFACE_FIELDS = ("vertices", "faces", "weights")
_MOST_STRETCH = 2.0  # times its width at rest


class Placement(NamedTuple):
    """Where the surface takes each Gaussian in one pose."""

    origins: np.ndarray  # (N, 3) its anchor
    quats: np.ndarray  # (N, 4) wxyz, its turn from rest
    stretches: np.ndarray  # (N, 1) by which it grows to keep the surface covered


@dataclass(frozen=True, eq=False)
class BoundGaussians:
    vertices: np.ndarray  # (V, 3) the surface at rest
    faces: np.ndarray  # (F, 3)
    weights: np.ndarray  # (V, J) skinning weights
    anchors: np.ndarray  # (N,) the face that each Gaussian follows...
    barycentrics: np.ndarray  # (N, 3) ...and the point on it
    means: np.ndarray  # (N, 3) metres from that point, at rest
    quats: np.ndarray  # (N, 4) wxyz, at rest. The third axis is the normal.
    scales: np.ndarray  # (N, 3) metres
    colours: np.ndarray  # (N, 3) from 0 to 1
    opacities: np.ndarray  # (N,)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def scaled(self, factor: float) -> BoundGaussians:
        return replace(self, **{name: factor * getattr(self, name) for name in ("vertices", "means", "scales")})

    def select(self, rows: np.ndarray) -> BoundGaussians:
        return replace(self, **{name: array[rows] for name, array in self._columns().items()})

    def joined(self, other: BoundGaussians) -> BoundGaussians:
        """With more Gaussians of the same surface."""
        more = other._columns()
        return replace(self, **{name: np.concatenate([array, more[name]]) for name, array in self._columns().items()})

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in self.arrays().items() if name not in _SURFACE_FIELDS}

    @cached_property
    def interpolation(self) -> sparse.csr_array:
        """(N, V), which takes values from the vertices to the Gaussians."""
        starts = 3 * np.arange(len(self.anchors) + 1)
        matrix = sparse.csr_array(
            (self.barycentrics.ravel(), self.faces[self.anchors].ravel(), starts),
            (len(self.anchors), len(self.vertices)),
        )
        matrix.check_format()  # products do not check their indices
        return matrix

    @cached_property
    def origins(self) -> np.ndarray:
        """(N, 3) the points of the surface that the Gaussians follow, at rest."""
        return self.interpolation @ self.vertices

    @cached_property
    def normals(self) -> np.ndarray:
        """(N, 3) the surface's at each Gaussian, at rest."""
        return unit(self.interpolation @ vertex_normals(self.vertices, self.faces))

    @cached_property
    def _areas(self) -> np.ndarray:
        return vertex_areas(self.vertices, self.faces) + 1e-9

    def placed(self, bones: Bones, displacements: np.ndarray | float = 0) -> Placement:
        vertices = bones.skin(self.vertices + displacements, self.weights)
        turns = Rotation.from_matrix(bones.rotations).as_quat(scalar_first=True).astype(np.float32)
        # q and -q are one rotation, so each vertex blends those that agree with its main joint's.
        quats = unit((self.weights * np.sign(turns @ turns.T)[self._main_joints]) @ turns)
        stretches = np.sqrt(vertex_areas(vertices, self.faces) / self._areas).clip(1, _MOST_STRETCH)
        values = self.interpolation @ np.c_[vertices, stretches].astype(np.float32)
        main = self.interpolation.indices[self._main_corners]
        return Placement(values[:, :3], quats[main], values[:, 3:])

    @cached_property
    def _main_joints(self) -> np.ndarray:
        return self.weights.argmax(1)

    @cached_property
    def _main_corners(self) -> np.ndarray:
        return 3 * np.arange(len(self.anchors)) + self.barycentrics.argmax(1)

    def posed(self, bones: Bones, displacements: np.ndarray | float = 0, colours: np.ndarray | float = 0) -> Splats:
        """With a frame's residual: `displacements` (V, 3) at rest, and `colours` (N, 3) to add."""
        placed = self.placed(bones, displacements)
        means, quats = turned(placed.quats, self.means, self.quats)
        sh = ((self.colours + colours).clip(0, 1)[:, None] - 0.5) / DC
        columns = placed.origins + means, quats, self.scales * placed.stretches, self.opacities.copy(), sh
        return Splats(*(torch.from_numpy(np.asarray(field, np.float32)) for field in columns))


@fast_math_kernel
def turned(turns: np.ndarray, vectors: np.ndarray, quats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vectors (N, 3) and quaternions (N, 4), each after the rotation of a unit quaternion (N, 4)."""
    if not len(turns) == len(vectors) == len(quats):
        raise ValueError("the Gaussians' fields differ in length")
    moved, product = np.empty_like(vectors), np.empty_like(quats)
    for n in range(len(turns)):
        w, x, y, z = turns[n, 0], turns[n, 1], turns[n, 2], turns[n, 3]
        a, b, c = vectors[n, 0], vectors[n, 1], vectors[n, 2]
        tx, ty, tz = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
        moved[n, 0] = a + w * tx + y * tz - z * ty
        moved[n, 1] = b + w * ty + z * tx - x * tz
        moved[n, 2] = c + w * tz + x * ty - y * tx
        d, a, b, c = quats[n, 0], quats[n, 1], quats[n, 2], quats[n, 3]
        product[n, 0] = w * d - x * a - y * b - z * c
        product[n, 1] = w * a + x * d + y * c - z * b
        product[n, 2] = w * b - x * c + y * d + z * a
        product[n, 3] = w * c + x * b - y * a + z * d
    return moved, product


def normals_of(quats: np.ndarray) -> np.ndarray:
    """The third axes (N, 3) of rotations (N, 4)."""
    w, x, y, z = unit(quats).T
    return np.stack([2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)], 1)


def facing_quats(normals: np.ndarray) -> np.ndarray:
    """Rotations (N, 4) whose third axes are the unit normals (N, 3)."""
    x, y, z = normals.T
    return unit(np.stack([1 + z, 1e-9 - y, x, 0 * z], 1))
