"""What a synthetic person and a synthetic animal have in common."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from flex4d.meshes import Fragments, Lattice


@dataclass(frozen=True)
class Posed:
    vertices: np.ndarray  # (V, 3)
    keypoints: np.ndarray  # (K, 3) of the body under the clothes or the fur


class Subject:
    """A painted mesh with labelled parts."""

    faces: np.ndarray  # (F, 3)
    neighbour_mean: sparse.csr_array  # (V, V)
    lattice: Lattice
    albedo: np.ndarray  # (N, 3) the unlit colour of each lattice point
    gloss: np.ndarray  # (N,) from matt, 0, to 1
    rest: np.ndarray  # (V, 3) each vertex's place on the template
    parts: np.ndarray  # (V,) each vertex's index in the anatomy's parts

    def parts_in(self, seen: Fragments) -> np.ndarray:
        """(H, W) int8: each pixel's index in the anatomy's parts, or -1 off the subject."""
        corners = self.faces[seen.face, seen.barycentrics.argmax(-1)]
        return np.where(seen.mask, self.parts[corners], -1).astype(np.int8)
