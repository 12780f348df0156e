"""One frame's coloured surface, and what is made from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flex4d.cameras import Camera
from flex4d.meshes import Lattice, Painted, unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas
from flex4d.views import Points


@dataclass(frozen=True)
class Surface:
    """A closed mesh."""

    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray  # (F, 3) int32
    lattice: Lattice
    colours: np.ndarray  # (N, 3) float32 in 0..255, at the lattice's points
    velocities: np.ndarray  # (V, 3) metres a second

    def picture(self, camera: Camera) -> np.ndarray:
        return self._painted.draw(camera, side="front")

    @cached_property
    def _painted(self) -> Painted:
        return Painted(self.vertices, self.faces, self.colours, self.lattice)

    def points(self, count: int) -> Points:
        """At most `count` of the lattice's points, evenly over its area."""
        areas = vertex_areas(self.vertices, self.faces)
        shares = self.lattice.spread(areas / (self.lattice.points_about + 1e-9))
        cumulative = shares.cumsum(dtype=float)
        chosen = np.unique(np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1]))
        values = np.c_[self.vertices, self.velocities, vertex_normals(self.vertices, self.faces)]
        positions, velocities, normals = np.split(self.lattice.spread(values, chosen), 3, axis=1)
        return Points(positions, velocities, unit(normals), self.colours[chosen].clip(0, 255) / 255)
