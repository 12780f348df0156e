"""Triangle meshes: the rasteriser that the avatar and the synthetic people share."""

from flex4d.meshes.geometry import adjacency, neighbour_mean, smooth, tube_faces, unit, vertex_normals
from flex4d.meshes.lattice import Lattice
from flex4d.meshes.raster import Fragments, Painted, draw, rasterise

__all__ = [
    "Fragments",
    "Lattice",
    "Painted",
    "adjacency",
    "draw",
    "neighbour_mean",
    "rasterise",
    "smooth",
    "tube_faces",
    "unit",
    "vertex_normals",
]
