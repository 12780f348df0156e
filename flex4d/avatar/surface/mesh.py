"""One frame's coloured surface, and what is made from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.camera import WORLD_TO_Y_UP
from flex4d.meshes import Lattice, Painted, unit, vertex_normals
from flex4d.storage.files import write_bytes
from flex4d.views import Points


@dataclass(frozen=True)
class Surface:
    """A closed mesh."""

    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray  # (F, 3) int32
    lattice: Lattice
    colours: np.ndarray  # (N, 3) float32 in 0..255, at the lattice's points
    velocities: np.ndarray  # (V, 3) metres a second
    exposed: np.ndarray  # (V,) False under a skirt

    def __add__(self, other: "Surface") -> "Surface":
        """Both as one mesh. Their lattices must have the same steps."""
        names = ("vertices", "colours", "velocities", "exposed")
        joined = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names}
        faces = np.concatenate([self.faces, other.faces + len(self.vertices)])
        return replace(self, faces=faces, lattice=self.lattice + other.lattice, **joined)

    def picture(self, camera: Camera) -> np.ndarray:
        return self._painted.draw(camera, side="front")

    @cached_property
    def _painted(self) -> Painted:
        return Painted(self.vertices, self.faces, self.colours, self.lattice)

    def points(self, count: int) -> Points:
        """At most `count` of the lattice's points, evenly over the exposed area."""
        a, b, c = self.vertices[self.faces].swapaxes(0, 1)
        face_areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
        areas = np.bincount(self.faces.ravel(), face_areas.repeat(3), len(self.vertices))
        shares = self.lattice.spread(areas * self.exposed / (self.lattice.points_about + 1e-9))
        cumulative = shares.cumsum(dtype=float)
        chosen = np.unique(np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1]))
        values = np.c_[self.vertices, self.velocities, vertex_normals(self.vertices, self.faces)]
        positions, velocities, normals = np.split(self.lattice.spread(values, chosen), 3, axis=1)
        return Points(positions, velocities, unit(normals), self.colours[chosen].clip(0, 255) / 255)

    def write_glb(self, path: Path) -> None:
        """With +Y up and linear vertex colours, as glTF has them."""
        import trimesh

        srgb = self.colours.clip(0, 255) / 255
        linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
        colours = (255 * linear).round().astype(np.uint8)
        vertices = self.lattice.spread(self.vertices @ WORLD_TO_Y_UP.T)
        mesh = trimesh.Trimesh(vertices, self.lattice.faces, vertex_colors=colours, process=False)
        write_bytes(path, mesh.export(file_type="glb"))
