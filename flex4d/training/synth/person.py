"""A dressed person as one mesh: the body, a skirt and the extras. Pieces that they lack shrink to a point."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from flex4d.bodies.human import Bones, load_body
from flex4d.bodies.human.skeleton import JOINT, PART
from flex4d.bodies.human.skirt import AROUND, RINGS, Skirt
from flex4d.meshes import Fragments, Lattice, neighbour_mean
from flex4d.training.synth import extras
from flex4d.training.synth.build import random_body
from flex4d.training.synth.outfit import Outfit
from flex4d.training.synth.paint import fabric, strands
from flex4d.training.synth.wardrobe import Look, random_look


@dataclass(frozen=True)
class Posed:
    vertices: np.ndarray  # (V, 3)
    keypoints: np.ndarray  # (K, 3) of the body under the clothes


@cache
def _topology(steps: int) -> tuple[np.ndarray, sparse.csr_array, Lattice, np.ndarray]:
    """The faces, neighbours and lattice, and each lattice point's piece: 0 body, 1 skirt, then the extras."""
    pieces = [load_body().faces, Skirt.faces, *[extras.FACES] * extras.SLOTS]
    sizes = [int(faces.max()) + 1 for faces in pieces]
    faces = np.concatenate([f + start for f, start in zip(pieces, np.cumsum([0, *sizes[:-1]]), strict=True)])
    lattice = Lattice(faces, sum(sizes), steps)
    piece = lattice.spread(np.repeat(np.arange(len(pieces)), sizes)).round().astype(int)
    return faces.astype(np.int32), neighbour_mean(faces, sum(sizes)), lattice, piece


class Person:
    """The same generator state gives the same person. `detail` is the colour lattice's steps."""

    def __init__(self, rng: np.random.Generator, detail: int = 4, look: Look | None = None) -> None:
        body = load_body()
        self.look = look = look or random_look(rng)
        self.faces, self.neighbour_mean, self.lattice, piece = _topology(detail)
        self._bare, self.rest_joints, self.scale = random_body(rng, look)
        outfit = Outfit(rng, look)
        self._dressed = outfit.dress(rng, self._bare)
        self._skirt = Skirt(body, look.hem)
        self._flare = rng.uniform(-0.08, 0.25)
        angles = np.arange(AROUND) * 2 * np.pi / AROUND
        pleats = np.sin(rng.integers(6, 15) * angles + 2 * np.sin(angles + rng.uniform(0, 6)))
        self._pleats = np.outer(np.linspace(0, rng.uniform(0, 0.09), RINGS + 1), pleats)[..., None]
        self._extras = extras.random_extras(rng, look)

        padding = np.zeros(((extras.SLOTS - len(self._extras)) * extras.RINGS * extras.AROUND, 3))
        attached = [body.joints[JOINT[extra.joint]] + extra.vertices for extra in self._extras]
        self.rest = np.concatenate([body.vertices, self._skirt.rest, *attached, padding]).astype(np.float32)
        """(V, 3) each vertex's place on the template."""
        skin = np.where(outfit.regions(body.t_pose)["hair"], PART["hair"], body.parts)
        parts = [skin, np.full(len(self._skirt.rest), PART["skirt"])]
        parts += [np.full(len(v), PART[extra.part]) for v, extra in zip(attached, self._extras, strict=True)]
        self.parts = np.concatenate([*parts, np.zeros(len(padding), int)])
        """(V,) each vertex's index in `PARTS`."""

        points = self.lattice.spread(np.concatenate([body.t_pose, self.rest[len(body.vertices) :]]))
        self.albedo = np.zeros_like(points)
        """(N, 3) the unlit colour of each lattice point."""
        self.albedo[piece < 2] = outfit.paint(rng, points[piece < 2], piece[piece < 2] == 1)
        for slot, extra in enumerate(self._extras, 2):
            own = points[piece == slot]
            colours = fabric(rng, own, extra.cloth) if extra.cloth else strands(rng, own, look, outfit.hair_colour)
            self.albedo[piece == slot] = colours

    def posed(self, bones: Bones) -> Posed:
        body = load_body()
        skin = bones.skin(self._dressed, body.weights)
        vertices = np.tile(bones.joints[0].astype(np.float32), (len(self.rest), 1))
        vertices[: len(skin)] = skin
        start = len(skin) + len(self._skirt.rest)
        if self.look.has_skirt:
            rings = self._skirt.drape(skin, bones, self._flare, 0.02).reshape(RINGS + 1, AROUND, 3)
            vertices[len(skin) : start] = (rings + self._pleats * (rings - rings.mean(1, keepdims=True))).reshape(-1, 3)
        for extra in self._extras:
            joint = JOINT[extra.joint]
            points = self.scale * extra.vertices
            vertices[start : start + len(points)] = bones.joints[joint] + points @ bones.world[joint].T
            start += len(points)
        bare = bones.skin(self._bare, body.weights)
        return Posed(vertices, body.keypoints(bare, bones.joints))

    def parts_in(self, seen: Fragments) -> np.ndarray:
        """(H, W) int8: each pixel's index in `PARTS`, or -1 off the person."""
        corners = self.faces[seen.face, seen.barycentrics.argmax(-1)]
        return np.where(seen.mask, self.parts[corners], -1).astype(np.int8)
