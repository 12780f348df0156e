"""A furred animal as one mesh: the body, and slots for horns. Slots that it leaves empty shrink to a point."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from flex4d.bodies.quadruped import load_quadruped
from flex4d.bodies.skinning import Bones
from flex4d.meshes import Lattice, neighbour_mean
from flex4d.training.synth import horns
from flex4d.training.synth.breeds import random_breed, random_species
from flex4d.training.synth.coat import Coat
from flex4d.training.synth.fur import faceted, furred, load_pelt
from flex4d.training.synth.muzzle import paint_face
from flex4d.training.synth.paint import Canvas
from flex4d.training.synth.regions import Regions
from flex4d.training.synth.subject import Posed, Subject

_SLOT_SIZE = horns.RINGS * horns.AROUND
_CARTOON_PROBABILITY = 0.6  # that a stylised animal has exaggerated proportions
_FACETED_PROBABILITY = 0.6  # that a stylised animal is a low-polygon model


class _Mesh(NamedTuple):
    faces: np.ndarray
    mean: sparse.csr_array
    lattice: Lattice
    body_points: np.ndarray  # the lattice's index of each of the pelt's points


@cache
def _mesh(steps: int) -> _Mesh:
    body = load_quadruped()
    count = len(body.vertices) + horns.SLOTS * _SLOT_SIZE
    slots = [horns.FACES + start for start in range(len(body.vertices), count, _SLOT_SIZE)]
    faces = np.concatenate([body.faces, *slots]).astype(np.int32)
    lattice, own = Lattice(faces, count, steps), load_pelt(steps).lattice
    body_points = np.zeros(len(own), int)
    body_points[own.faces] = lattice.faces[: len(own.faces)]
    return _Mesh(faces, neighbour_mean(faces, count), lattice, body_points)


class Animal(Subject):
    """At the template's scale. The same generator state gives the same animal. `detail` is the lattice's steps."""

    def __init__(self, rng: np.random.Generator, detail: int = 4, species: str | None = None) -> None:
        body = load_quadruped()
        mesh = _mesh(detail)
        self.faces, self.neighbour_mean, self.lattice = mesh.faces, mesh.mean, mesh.lattice
        self.species = species or random_species(rng)
        self.breed = breed = random_breed(rng, self.species)
        self.caption = f"a {'stylised ' * breed.stylised}{breed.colour_name} {self.species}"
        is_cartoon = breed.stylised and rng.random() < _CARTOON_PROBABILITY
        self.shape = body.random_shape(rng, self.species, rng.uniform(1.3, 2) if is_cartoon else 1)
        self.bare, self.rest_joints = body.shaped(self.shape)
        regions = Regions(self.bare, self.rest_joints)
        self.furred = furred(rng, regions, breed)
        """The body's vertices at rest, on the outside of the fur."""

        pelt = load_pelt(detail)
        canvas = Canvas(pelt.lattice.spread(self.bare), pelt.spacing)
        Coat(rng, canvas, pelt, regions, breed).paint()
        with canvas.only(pelt.lattice.spread(regions.head) > 0.3) as head:
            paint_face(rng, head, regions, breed)
        if breed.stylised and rng.random() < _FACETED_PROBABILITY:
            self.furred, shades = faceted(rng, regions, pelt, self.furred)
            canvas.colours *= 1 + shades[:, None]

        grown = horns.random_horns(rng, regions, breed)
        self._horns = np.concatenate([np.zeros((0, 3)), *(horn.vertices for horn in grown)]).astype(np.float32)
        count = mesh.mean.shape[0]
        in_use = slice(len(self.bare), len(self.bare) + len(self._horns))
        head_joint = body.anatomy.joint["head"]
        self.rest = np.zeros((count, 3), np.float32)
        self.rest[: len(self.bare)] = body.vertices
        self.rest[in_use] = self._horns - self.rest_joints[head_joint] + body.joints[head_joint]
        self.parts = np.full(count, body.anatomy.part["object"])
        self.parts[: len(self.bare)] = body.parts

        colours = np.zeros((count, 3), np.float32)
        colours[in_use] = np.repeat(np.reshape([horn.colour for horn in grown], (-1, 3)), _SLOT_SIZE, 0)
        self.albedo = self.lattice.spread(colours)
        self.albedo[mesh.body_points] = canvas.colours.clip(0, 255)
        self.gloss = np.zeros(len(self.lattice), np.float32)
        self.gloss[mesh.body_points] = canvas.gloss

    def posed(self, bones: Bones) -> Posed:
        body = load_quadruped()
        on_head = np.zeros((len(self._horns), len(body.joints)), np.float32)
        on_head[:, body.anatomy.joint["head"]] = 1
        shown = bones.skin(np.concatenate([self.furred, self._horns]), np.concatenate([body.weights, on_head]))
        vertices = np.tile(bones.joints[0].astype(np.float32), (len(self.rest), 1))
        vertices[: len(shown)] = shown
        bare = bones.skin(self.bare, body.weights)
        return Posed(vertices, body.keypoints(bare, bones.joints, detailed=True))
