"""A dressed person as one mesh: the body, a skirt, hair and the extras. Pieces that they lack shrink to a point."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from flex4d.bodies.human import Bones, load_body
from flex4d.bodies.human.hair import Hair
from flex4d.bodies.human.model import BODY, FIRST_PROP, HAIR, SKIRT
from flex4d.bodies.human.skeleton import JOINT, PART
from flex4d.bodies.human.skirt import AROUND, RINGS, Skirt
from flex4d.meshes import Lattice, neighbour_mean, smooth, unit, vertex_normals
from flex4d.training.synth import extras
from flex4d.training.synth.build import random_body
from flex4d.training.synth.drape import dress, on_tiptoe
from flex4d.training.synth.hairdo import Hairdo
from flex4d.training.synth.outfit import Outfit
from flex4d.training.synth.paint import LAYER, Canvas, noise
from flex4d.training.synth.skin import paint_skin
from flex4d.training.synth.subject import Posed, Subject
from flex4d.training.synth.trim import add_trim
from flex4d.training.synth.wardrobe import Look, random_look


class _Mesh(NamedTuple):
    faces: np.ndarray
    mean: sparse.csr_array
    lattice: Lattice
    pieces: np.ndarray  # (V,)
    point_pieces: np.ndarray  # (N,)
    spacing: np.ndarray  # (N,) metres between the lattice's points


@cache
def _mesh(steps: int) -> _Mesh:
    body = load_body()
    groups = [body.faces, Skirt.faces, Hair.faces, *[extras.FACES] * extras.SLOTS]
    sizes = [int(faces.max()) + 1 for faces in groups]
    faces = np.concatenate([f + start for f, start in zip(groups, np.cumsum([0, *sizes[:-1]]), strict=True)])
    lattice = Lattice(faces, sum(sizes), steps)
    pieces = np.repeat(np.arange(len(groups)), sizes)
    lengths = np.linalg.norm(body.vertices[body.faces] - body.vertices[np.roll(body.faces, 1, 1)], axis=2)
    edges = np.full(sum(sizes), lengths.max() / 2)
    edges[: sizes[0]] = np.bincount(body.faces.ravel(), lengths.ravel()) / np.bincount(body.faces.ravel())
    point_pieces = lattice.spread(pieces).round().astype(np.int8)
    mean = neighbour_mean(faces, sum(sizes))
    return _Mesh(faces.astype(np.int32), mean, lattice, pieces, point_pieces, lattice.spread(edges / steps))


class Person(Subject):
    """The same generator state gives the same person. `detail` is the colour lattice's steps."""

    def __init__(self, rng: np.random.Generator, detail: int = 4, look: Look | None = None) -> None:
        body = load_body()
        self.look = look = look or random_look(rng)
        mesh = _mesh(detail)
        self.faces, self.neighbour_mean, self.lattice = mesh.faces, mesh.mean, mesh.lattice
        self.pieces = mesh.pieces
        """(V,) `BODY`, `SKIRT`, `HAIR`, or from `FIRST_PROP` on."""
        self.bare, self.rest_joints, self.scale = random_body(rng, look)
        if look.shoes and look.footwear == "high heels":
            self.bare = on_tiptoe(self.bare, self.rest_joints)
        outfit = Outfit(rng, look)
        hairdo = Hairdo(rng, outfit)
        self.dressed = dress(rng, outfit, self.bare, hairdo.thickness(body.t_pose))
        """The body's vertices at rest, on the surface of the clothes."""
        self._skirt = Skirt(body, look.hem)
        self._flare = rng.uniform(-0.08, 0.25)
        angles = np.arange(AROUND) * 2 * np.pi / AROUND
        pleats = np.sin(rng.integers(6, 15) * angles + 2 * np.sin(angles + rng.uniform(0, 6)))
        self._pleats = np.outer(np.linspace(0, rng.uniform(0, 0.09), RINGS + 1), pleats)[..., None]

        self.rest = np.zeros((len(self.pieces), 3), np.float32)
        self.parts = np.zeros(len(self.pieces), int)
        self._label(BODY, body.vertices, np.where(hairdo.scalp(body.t_pose) > 0, PART["hair"], body.parts))
        self._label(SKIRT, self._skirt.rest, PART["skirt"])
        self._skinned = {BODY: (self.dressed, body.weights)}
        if hairdo.cut:
            self._add_hair(rng, Hair(body, hairdo.cut))
        worn = dict(enumerate(extras.random_extras(rng, outfit, hairdo), FIRST_PROP))
        for piece, extra in worn.items():
            self._add_extra(piece, extra)
        self.places = np.concatenate([body.t_pose, self.rest[len(body.vertices) :]])
        """(V, 3) as `rest`, but with the body in its T-pose."""

        canvas = Canvas(self.lattice.spread(self.places), mesh.spacing)
        _paint(rng, canvas, mesh.point_pieces, outfit, hairdo, worn)
        self.albedo = canvas.colours.clip(0, 255)
        self.layers = canvas.layers
        """(N,) each lattice point's index in `LAYERS`."""
        self.gloss = canvas.gloss

    def _label(self, piece: int, rest: np.ndarray, parts: np.ndarray | int) -> None:
        self.rest[self.pieces == piece] = rest
        self.parts[self.pieces == piece] = parts

    def _add_hair(self, rng: np.random.Generator, hair: Hair) -> None:
        vertices = hair.drape(self.dressed)
        clumps = noise(rng, hair.rest, (0.02, 0.02, rng.choice([0.03, 0.2])))
        normals = unit(smooth(vertex_normals(vertices, Hair.faces), neighbour_mean(Hair.faces, len(vertices)), 1))
        roughness = 0 if self.look.hat else rng.uniform(0.03, 0.14) * hair.cut.volume
        self._skinned[HAIR] = vertices + normals * roughness * (clumps[:, None] + 1), hair.weights
        self._label(HAIR, hair.rest, PART["hair"])

    def _add_extra(self, piece: int, extra: extras.Extra) -> None:
        body = load_body()
        joint = JOINT[extra.joint]
        if extra.part == "object":
            rest = body.joints[joint] + extra.vertices
            vertices = self.rest_joints[joint] + self.scale * extra.vertices @ body.to_t_pose[joint]
        else:  # it grows and moves with the skin about it
            rest = extra.vertices
            near = body.weights[:, joint] > 0.5 * body.weights[:, joint].max()
            template, own = body.vertices[near], self.bare[near]
            vertices = own.mean(0) + (rest - template.mean(0)) * own.std(0) / template.std(0)
        self._skinned[piece] = vertices, np.eye(len(body.joints), dtype=np.float32)[[joint] * len(vertices)]
        self._label(piece, rest, PART[extra.part])

    def posed(self, bones: Bones) -> Posed:
        body = load_body()
        vertices = np.tile(bones.joints[0].astype(np.float32), (len(self.rest), 1))
        for piece, (rest, weights) in (self._skinned | {BODY: (self.dressed, body.weights)}).items():
            vertices[self.pieces == piece] = bones.skin(rest, weights)
        if self.look.has_skirt:
            rings = self._skirt.drape(vertices, bones, self._flare, 0.02).reshape(RINGS + 1, AROUND, 3)
            pleated = rings + self._pleats * (rings - rings.mean(1, keepdims=True))
            vertices[self.pieces == SKIRT] = pleated.reshape(-1, 3)
        bare = bones.skin(self.bare, body.weights)
        return Posed(vertices, body.keypoints(bare, bones.joints, detailed=True))


def _paint(
    rng: np.random.Generator,
    canvas: Canvas,
    pieces: np.ndarray,
    outfit: Outfit,
    hairdo: Hairdo,
    worn: dict[int, extras.Extra],
) -> None:
    with canvas.only(pieces == BODY) as body:
        body.layers[:] = LAYER["skin"]
        paint_skin(rng, body, outfit.look, hairdo.colour)
        with body.only((body.z < 1.5) & (body.side < 0.7)) as clothed:
            outfit.paint(clothed)
        with body.only(body.z > 1.44) as head:
            hairdo.paint_scalp(rng, head)
    if outfit.look.has_skirt:
        with canvas.only(pieces == SKIRT) as skirt:
            outfit.paint_skirt(skirt)
    add_trim(rng, canvas, outfit)
    if hairdo.cut:
        with canvas.only(pieces == HAIR) as shell:
            hairdo.paint_shell(shell)
    for piece, extra in worn.items():
        with canvas.only(pieces == piece) as own:
            own.paint(1, extra.colour, extra.layer, gloss=extra.gloss)
