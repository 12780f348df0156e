"""The volume of an animal's fur, and textures for it."""

from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from flex4d.bodies.quadruped import load_quadruped
from flex4d.meshes import Lattice, adjacency, smooth, unit
from flex4d.meshes.geometry import vertex_areas
from flex4d.training.synth.breeds import Breed
from flex4d.training.synth.paint import noise, ramp
from flex4d.training.synth.regions import Regions

Rng = np.random.Generator
CELL_SIZES = (0.045, 0.06, 0.085, 0.12)  # metres between spots
_FIELDS = 6  # of each texture, of which an animal wears a random blend
_FACET_COUNTS = (170, 340)


class Pelt:
    """Random textures on the template's lattice. They are slow to make, so all animals share them."""

    def __init__(self, steps: int) -> None:
        body = load_quadruped()
        self.lattice = Lattice(body.faces, len(body.vertices), steps)
        self._points = self.lattice.spread(body.vertices)
        links = adjacency(self.lattice.faces, len(self._points)).tocoo()
        edges = self._points[links.row] - self._points[links.col]
        self.spacing = (np.bincount(links.row, np.linalg.norm(edges, axis=1)) / np.bincount(links.row)).astype(
            np.float32
        )
        """(N,) metres between the points."""
        lie = self.lattice.spread(Regions(body.vertices, body.joints).lie)
        alignment = np.einsum("ec,ec->e", unit(edges), lie[links.row])
        along, about = (self._mean(links, weights) for weights in (alignment**8 + 1e-3, 1 + 0 * alignment))
        white = np.random.default_rng(0).standard_normal((len(self._points), _FIELDS), np.float32)
        locks = smooth(smooth(white[::-1], about, steps // 2), along, steps**2)
        curls = smooth(white, about, steps)
        # The slope of the curls along the hair, so that each has a lit side and a shaded one.
        slopes = sparse.csr_array((alignment, links.coords), links.shape)
        fields = {
            "hairs": smooth(white, along, 3),
            "locks": locks,
            "curls": curls + 0.6 * (slopes @ curls - slopes.sum(1)[:, None] * curls),
        }
        self._fields = {name: np.float32(field / field.std(0)) for name, field in fields.items()}

    @staticmethod
    def _mean(links: sparse.coo_array, weights: np.ndarray) -> sparse.csr_array:
        weights = 0.7 * weights / np.bincount(links.row, weights)[links.row]
        mean = sparse.csr_array((weights, links.coords), links.shape) + 0.3 * sparse.eye_array(links.shape[0])
        return mean.astype(np.float32)

    def texture(self, rng: Rng, name: str) -> np.ndarray:
        """(N,) of unit variance: "hairs", "locks" or "curls"."""
        return self._fields[name] @ unit(rng.standard_normal(_FIELDS, np.float32))

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """For each of `CELL_SIZES`, (2, N) the distances to the two nearest of some scattered points."""
        rng = np.random.default_rng(0)
        tables = []
        for size in CELL_SIZES:
            centres = self._points[rng.choice(len(self._points), int(12 / size**2), p=_odds(self.spacing**2))]
            crowded = np.zeros(len(centres), bool)
            for first, second in sorted(KDTree(centres).query_pairs(0.75 * size)):
                crowded[second] |= not crowded[first]
            tables.append(KDTree(centres[~crowded]).query(self._points, 2)[0].T.astype(np.float32))
        return tables

    @cached_property
    def facets(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each of `_FACET_COUNTS`, the facet of each vertex and of each point. They follow the surface's turns."""
        body = load_quadruped()
        odds = _odds(np.sqrt(vertex_areas(body.vertices, body.faces)))
        places = np.c_[body.vertices * (1, 0.7, 0.7), 0.06 * body.normals]
        rng = np.random.default_rng(0)
        trees = [KDTree(places[rng.choice(len(places), count, replace=False, p=odds)]) for count in _FACET_COUNTS]
        return [(tree.query(places)[1], tree.query(self.lattice.spread(places))[1]) for tree in trees]


def _odds(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(dtype=float)


@cache
def load_pelt(steps: int) -> Pelt:
    return Pelt(steps)


def mane(r: Regions) -> np.ndarray:
    """(V,) from 0 to 1 along the crest of the neck."""
    return ramp(r.dorsal, 0.6, 0.92) * ramp(r.neck + r.head - r.face - 2 * r.ear, 0.25, 0.7)


def lion_mane(r: Regions) -> np.ndarray:
    return ramp(r.neck + r.head - 1.3 * r.face - r.ear, 0.1, 0.7)


def fleece(r: Regions) -> np.ndarray:
    """(V,) 1 where fur grows long, and 0 on the face, ears and feet."""
    return (1 - r.face - r.ear - r.foot - 0.35 * (r.leg - r.foot)).clip(0)


def furred(rng: Rng, r: Regions, breed: Breed) -> np.ndarray:
    """The vertices (V, 3) on the outside of the fur."""
    uniform = rng.uniform
    long = fleece(r)
    depth = 0.018 * breed.fur**2 * long
    hanging = np.zeros_like(depth)
    if "wool" in breed:
        depth += uniform(0.005, 0.035) * long * (1 + 0.25 * noise(rng, r.vertices, 0.07))
    if "ruff" in breed:
        depth += uniform(0.01, 0.04) * lion_mane(r) * (1 - 0.4 * r.dorsal)
    if "lion_mane" in breed:
        depth += uniform(0.04, 0.09) * lion_mane(r)
    if "mane" in breed:
        depth += uniform(0.02, 0.07) * mane(r)
    if "feathering" in breed:
        hanging += uniform(0.02, 0.06) * ramp(-r.upward, 0.1, 0.8) * long
        depth += uniform(0, 0.025) * r.leg * ramp(r.normals[:, 1], 0.3, 0.9) * ramp(r.z, 0.04, 0.15)
    if "beard" in breed:
        hanging += uniform(0.03, 0.07) * ramp(r.distance(r.at["chin"] - 0.2 * r.head_length * r.forward), 0.035, 0.01)
    if "brush" in breed:
        depth += uniform(0.008, 0.035) * r.tail * np.sin(2.8 * r.along_tail.clip(0, 1))
    if "switch" in breed:
        depth += uniform(0.008, 0.025) * r.tail * ramp(r.along_tail, 0, 0.5)
        hanging += uniform(0, 0.07) * r.tail * ramp(r.along_tail, 0.1, 0.7) * ramp(-r.upward, 0, 0.8)
    if "tuft" in breed:
        depth += uniform(0.008, 0.02) * r.tail * ramp(r.along_tail, 0.65, 0.85)
    ragged = rng.standard_normal(len(depth), np.float32) * (0 if breed.stylised else uniform(0.08, 0.22))
    if "collar" in breed or "harness" in breed:
        depth *= 1 - r.neck * ramp(np.abs(r.along_neck), 0.05, 0.02)
    if not breed.stylised:
        depth *= (1 + 0.35 * noise(rng, r.vertices, (0.06, 0.09, 0.09), 12)).clip(0)
    vertices = r.vertices + (depth * (1 + ragged))[:, None] * r.normals
    vertices += (depth * ragged)[:, None] * r.lie
    vertices[:, 2] = (vertices[:, 2] - hanging * (1 + ragged)).clip(r.z.min())
    return vertices.astype(np.float32)


def faceted(rng: Rng, r: Regions, pelt: Pelt, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices of a low-polygon model, perhaps a boxy one, and (N,) how much lighter each point's facet is."""
    facets, point_facets = pelt.facets[rng.integers(len(_FACET_COUNTS))]
    radii = 0.12 * r.trunk + 0.07 * r.neck + 0.05 * (r.head - r.ear) + 0.02 * (r.leg + r.tail)
    corners = (1 / np.abs(r.normals).max(1).clip(0.5) - 1.15) * rng.uniform(-0.5, 0.8)
    vertices = vertices + (radii * corners * rng.integers(2))[:, None] * r.normals
    members = sparse.csr_array((1 / np.bincount(facets)[facets], (facets, np.arange(len(facets)))))
    planes = unit(members @ r.normals)
    centres, normals = (members @ vertices)[facets], planes[facets]
    heights = np.einsum("vc,vc->v", vertices - centres, normals).clip(-0.2 * radii, 0.2 * radii)
    shades = 0.18 * planes @ unit(rng.normal((0, 0, 1), 0.6)) + rng.normal(0, 0.045, len(planes))
    return (vertices - heights[:, None] * normals).astype(np.float32), shades[point_facets]
