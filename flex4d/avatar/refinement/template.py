"""The closed surface that the avatar's Gaussians lie on: the body, any skirt, hair and props, with learnt offsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.refinement.clothing import Clothing, load_clothing
from flex4d.bodies.human import load_body
from flex4d.bodies.human.hair import Cut, Hair
from flex4d.bodies.human.model import BODY, FIRST_PROP, HAIR, SKIRT
from flex4d.bodies.human.skeleton import PART
from flex4d.bodies.human.skirt import Skirt
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import Bones, Skeleton
from flex4d.meshes import neighbour_mean, smooth, unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas

_FLARE = 0.03  # metres by which a skirt widens for each metre that it falls
_HEM_WIDTH = 0.1  # metres
_MOST_INSET = 0.04  # metres
_HEM_STEP, _HEM_ROWS = 0.02, 39  # metres, and how many such rows the legs have
_LOWEST_HEM = 0.1  # metres
_LEAST_SKIRT_ROWS = 1.5
_SCALP_GAP = 0.025  # metres from the hair's inner sheet within which the body is under it
# The offsets' standard deviations, in metres: of a skirt or a prop, of the hair's outer sheet, and of its inner one.
_LOOSE_SIGMA, _HAIR_SIGMA, _LINING_SIGMA = 0.023, 0.02, 0.002


class Prop(NamedTuple):
    """A rigid thing that one joint carries."""

    joint: int
    vertices: np.ndarray  # (V, 3) from that joint, at rest
    faces: np.ndarray


class _Piece(NamedTuple):
    """What one of the surface's meshes adds to each of `Topology`'s arrays."""

    faces: np.ndarray
    pieces: np.ndarray
    places: np.ndarray
    parts: np.ndarray
    weights: np.ndarray
    sigmas: np.ndarray

    @classmethod
    def of(
        cls,
        piece: int,
        part: int,
        faces: np.ndarray,
        places: np.ndarray,
        weights: np.ndarray,
        sigmas: np.ndarray | float,
    ) -> _Piece:
        count = len(places)
        return cls(faces, np.full(count, piece), places, np.full(count, part), weights, np.full(count, sigmas))


@dataclass(frozen=True, eq=False)
class Topology:
    """What stays the same while the surface is fitted. The body's vertices come first."""

    body: BodyModel
    skirt: Skirt | None
    hair: Hair | None
    props: Sequence[Prop]
    faces: np.ndarray  # (F, 3)
    pieces: np.ndarray  # (V,) BODY, SKIRT, HAIR, or from FIRST_PROP on
    places: np.ndarray  # (V, 3) on the T-posed template; a prop's are from its joint
    parts: np.ndarray  # (V,) of the anatomy
    weights: np.ndarray  # (V, J) skinning weights
    exposed: np.ndarray  # (V,) False for what the skirt or the hair hides
    normals: np.ndarray  # (V, 3) smooth ones at rest, along which the offsets go
    least_offsets: np.ndarray  # (V,) moved in by more, a limb would turn inside out
    clothing: Clothing  # what is expected of the offsets
    areas: np.ndarray  # (V,) square metres
    mean: sparse.csr_array  # (V, V) averages each vertex with its neighbours

    @classmethod
    def of(cls, shape: Shape, hem: float | None, props: Sequence[Prop] = (), cut: Cut | None = None) -> Topology:
        """`hem` is the height on the body model down to which a skirt hangs. `cut` is that of hair that hangs."""
        body = shape.body
        part = body.anatomy.part
        count = len(body.vertices)
        skirt = None if hem is None else Skirt(load_body(), hem)
        hair = None if cut is None else Hair(load_body(), cut)
        vertices = _bare(shape, skirt, hair, props)
        exposed = np.ones(len(vertices), bool)
        clothing = load_clothing(body)
        meshes = [_Piece(body.faces, np.full(count, BODY), body.t_pose, body.parts, body.weights, clothing.sigmas)]
        if skirt:
            heights, is_arm = body.vertices[:, 2], body.share("shoulder", "elbow", "wrist") >= 0.1
            exposed[:count] = (heights <= skirt.heights[-1] + 0.03) | (heights >= skirt.heights[0] - 0.05) | is_arm
            nearest = KDTree(vertices[:count][~is_arm]).query(vertices[count:][: len(skirt.rest)])[1]
            cloth = smooth(body.weights[~is_arm][nearest], neighbour_mean(Skirt.faces, len(skirt.rest)), 30)
            meshes.append(_Piece.of(SKIRT, part["skirt"], Skirt.faces, skirt.rest, cloth, _LOOSE_SIGMA))
        if hair:
            sigmas = np.where(Hair.is_outer, _HAIR_SIGMA, _LINING_SIGMA)
            meshes.append(_Piece.of(HAIR, part["hair"], Hair.faces, hair.rest, hair.weights, sigmas))
        for piece, prop in enumerate(props, FIRST_PROP):
            rigid = np.eye(len(body.joints))[[prop.joint] * len(prop.vertices)]
            meshes.append(_Piece.of(piece, part["object"], prop.faces, prop.vertices, rigid, _LOOSE_SIGMA))
        starts = np.cumsum([0, *(len(mesh.parts) for mesh in meshes[:-1])]).tolist()
        meshes = [mesh._replace(faces=mesh.faces + start) for mesh, start in zip(meshes, starts, strict=True)]
        faces, pieces, places, parts, weights, sigmas = map(np.concatenate, zip(*meshes, strict=True))

        mean = neighbour_mean(faces, len(vertices))
        normals = unit(smooth(vertex_normals(vertices, faces), mean, 4))
        opposite = KDTree(np.c_[vertices, -0.3 * normals]).query(np.c_[vertices, 0.3 * normals])[1]
        radii = smooth(np.linalg.norm(vertices[opposite] - vertices, axis=1) / 2, mean, 2)
        least = -np.minimum(0.5 * radii, _MOST_INSET)
        if skirt:  # its hem moves out and down, whereas the faces that close it would turn the normals there inwards
            own = pieces == SKIRT
            droop = (1 - (places[own, 2] - skirt.heights[-1]) / _HEM_WIDTH).clip(0)
            normals[own] = unit(vertex_normals(vertices[own], Skirt.outer_faces) - np.outer(droop, (0, 0, 1)))
            least[own] = -_MOST_INSET
        if hair:
            inner = np.flatnonzero(pieces == HAIR)[~Hair.is_outer]
            gaps, nearest = KDTree(places[inner]).query(body.vertices)
            exposed[pieces == HAIR] = ~Hair.is_on_scalp
            is_scalp = np.flatnonzero(~exposed[inner[nearest]] & (gaps < _SCALP_GAP))
            exposed[is_scalp] = False
            least[is_scalp] = least[inner] = 0
        return cls(
            body=body,
            skirt=skirt,
            hair=hair,
            props=props,
            faces=faces,
            pieces=pieces,
            places=places.astype(np.float32),
            parts=parts,
            weights=weights.astype(np.float32),
            exposed=exposed,
            normals=normals,
            least_offsets=least,
            clothing=clothing.extended(sigmas[count:]),
            areas=vertex_areas(vertices, faces),
            mean=mean,
        )

    def is_of(self, *parts: str) -> np.ndarray:
        """(V,) whether each vertex belongs to one of the named parts."""
        return np.isin(self.body.anatomy.parts, parts)[self.parts]


def find_hem(shape: Shape, frames: Iterable[tuple[Bones, Iterable[Observation]]]) -> float | None:
    """The height on the body model down to which a skirt or coat hides the legs; None if there is none."""
    body = load_body()
    legs = np.flatnonzero((body.share("hip", "knee") > 0.5) & (body.vertices[:, 2] < _HEM_ROWS * _HEM_STEP))
    rows = (body.vertices[legs, 2] / _HEM_STEP).astype(int)
    votes = np.zeros((2, _HEM_ROWS))
    rest = shape.rest()[0][legs]
    for bones, observations in frames:
        vertices = bones.skin(rest, body.weights[legs])
        for observation in observations:
            parts = observation.parts_at(vertices)
            shown = observation.silhouette.knows(observation.silhouette.camera.project(vertices))
            bare = (parts == PART["torso"]) | np.isin(parts, body.parts[legs])
            votes += [np.bincount(rows, shown & vote, _HEM_ROWS) for vote in (parts == PART["skirt"], bare)]
    gain = np.cumsum(((votes[0] - votes[1]) / (votes.sum(0) + 1))[::-1])[::-1]
    return max(float(gain.argmax() * _HEM_STEP), _LOWEST_HEM) if gain.max() > _LEAST_SKIRT_ROWS else None


def _bare(shape: Shape, skirt: Skirt | None, hair: Hair | None, props: Sequence[Prop]) -> np.ndarray:
    vertices, joints = shape.rest()
    at_rest = np.tile(np.eye(3), (len(joints), 1, 1))
    cloth = [skirt.drape(vertices, Bones(at_rest, at_rest, 0 * joints, joints), _FLARE)] if skirt else []
    shell = [hair.drape(vertices)] if hair else []
    return np.concatenate([vertices, *cloth, *shell, *(joints[prop.joint] + prop.vertices for prop in props)])


@dataclass(frozen=True, eq=False)
class Template:
    topology: Topology
    shape: Shape
    offsets: np.ndarray  # (V,) metres along the normals

    @classmethod
    def expected(cls, topology: Topology, shape: Shape) -> Template:
        """The surface in the mean of all clothes."""
        return cls(topology, shape, topology.clothing.mean.astype(float))

    @cached_property
    def joints(self) -> np.ndarray:
        return self.shape.rest()[1]

    @property
    def skeleton(self) -> Skeleton:
        return self.shape.body.skeleton(self.joints)

    @cached_property
    def bare(self) -> np.ndarray:
        """(V, 3) at rest, without the offsets."""
        return _bare(self.shape, self.topology.skirt, self.topology.hair, self.topology.props)

    @cached_property
    def vertices(self) -> np.ndarray:
        """(V, 3) at rest."""
        topology = self.topology
        offsets = np.where(topology.exposed, self.offsets, topology.least_offsets)
        vertices = (self.bare + offsets[:, None] * topology.normals).astype(np.float32)
        if topology.hair:  # it lies on the clothes
            shell = topology.pieces == HAIR
            is_worn = ~topology.is_of("head")
            vertices[shell] += topology.hair.drape(np.where(is_worn[:, None], vertices, self.bare)) - self.bare[shell]
        return vertices

    def posed(self, bones: Bones) -> tuple[np.ndarray, np.ndarray]:
        """The vertices (V, 3) in one pose, and the linear maps (V, 3, 3) that take directions there from rest."""
        maps = bones.blend(self.topology.weights)
        vertices = np.einsum("vab,vb->va", maps[..., :3], self.vertices) + maps[..., 3]
        if skirt := self.topology.skirt:  # it hangs about both legs, which skinning cannot show
            bare = np.einsum("vab,vb->va", maps[..., :3], self.bare) + maps[..., 3]
            cloth = self.topology.is_of("skirt")
            vertices[cloth] += skirt.drape(bare, bones, _FLARE) - bare[cloth]
        return vertices, maps[..., :3]

    def stepped(self, bone_step: np.ndarray, offset_step: np.ndarray) -> Template:
        shape = replace(self.shape, bone_offsets=self.shape.bone_offsets + bone_step)
        return Template(self.topology, shape, np.maximum(self.offsets + offset_step, self.topology.least_offsets))

    def scaled(self, factor: float) -> Template:
        props = [prop._replace(vertices=prop.vertices * np.float32(factor)) for prop in self.topology.props]
        return Template(replace(self.topology, props=props), self.shape.scaled(factor), self.offsets * factor)
