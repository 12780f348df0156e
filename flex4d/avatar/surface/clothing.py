"""The surface that is drawn: the fitted body, a skirt if one is worn, both moved out to meet the real silhouettes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from flex4d.avatar.perception.observations import Observation
from flex4d.avatar.perception.silhouette import nearest
from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.surface.limb_correction import limb_correction
from flex4d.bodies.human import Bones, load_body
from flex4d.bodies.human.skeleton import BODY_PARTS, PART
from flex4d.bodies.human.skirt import Skirt
from flex4d.meshes import adjacency, neighbour_mean, rasterise, smooth, unit, vertex_normals

_REACH = 0.11  # metres that cloth and hair may stand off the body. What lies farther out becomes a piece of its own.
_HIDDEN = 0.06  # a point this far outside a matte is taken to be hidden, not absent
_INERTIA = 0.012  # the data weight at which a vertex follows half of what is asked of it
_STIFFNESS = (24.0, 5.0, 0.8)  # squared edge lengths over which each round spreads its moves


@dataclass(frozen=True)
class _Residuals:
    """Vertices that should move by `amounts` metres along unit directions."""

    vertices: np.ndarray
    directions: np.ndarray
    amounts: np.ndarray


def find_hem(shape: Shape, frames: Iterable[tuple[Bones, list[Observation]]]) -> float | None:
    """The height on the template down to which a skirt or coat hides the legs; None if there is none."""
    body, step = load_body(), 0.02
    legs = np.flatnonzero((body.share("hip", "knee") > 0.5) & (body.vertices[:, 2] < 0.78))
    rows, votes = (body.vertices[legs, 2] / step).astype(int), np.zeros((2, 39))
    rest = shape.rest()[0][legs]
    for bones, observations in frames:
        vertices = bones.skin(rest, body.weights[legs])
        for observation in observations:
            parts = observation.parts_at(vertices)
            shown = observation.silhouette.knows(observation.silhouette.camera.project(vertices))
            bare = (parts == PART["torso"]) | np.isin(parts, body.parts[legs])
            votes += [np.bincount(rows, shown & vote, 39) for vote in (parts == PART["skirt"], bare)]
    gain = np.cumsum(((votes[0] - votes[1]) / (votes.sum(0) + 1))[::-1])[::-1]
    return max(float(gain.argmax() * step), 0.1) if gain.max() > 1.5 else None


class Clothing:
    def __init__(self, shape: Shape, hem: float | None) -> None:
        body = load_body()
        self._rest = shape.rest()[0]
        self.skirt = None if hem is None else Skirt(body, hem)
        self.faces, self.parts, count = body.faces, body.parts, len(body.vertices)
        covered = np.zeros(count, bool)
        if self.skirt:
            top, bottom, z = self.skirt.heights[0], self.skirt.heights[-1], body.vertices[:, 2]
            covered = (z > bottom + 0.03) & (z < top - 0.05) & (body.share("shoulder", "elbow", "wrist") < 0.1)
            self.faces = np.concatenate([body.faces, Skirt.faces + count])
            self.parts = np.r_[body.parts, np.full(len(self.skirt.rest), PART["skirt"])]
        self.exposed = np.r_[~covered, np.ones(len(self.parts) - count, bool)]
        """False for the body's vertices that lie under the skirt."""
        self.mean = neighbour_mean(self.faces, len(self.parts))
        links = adjacency(self.faces, len(self.parts)).astype(float)
        laplacian, identity = sparse.diags_array(links.sum(1)) - links, sparse.eye_array(len(self.parts))
        self._spreaders = [splu(sparse.csc_array(identity + s / 1.5 * laplacian), "MMD_AT_PLUS_A") for s in _STIFFNESS]
        # Moved in by more than its radius, a limb would turn inside out.
        normals = self._normals(body.vertices, body.faces, body.neighbour_mean)
        opposite = KDTree(np.c_[self._rest, -0.3 * normals]).query(np.c_[self._rest, 0.3 * normals])[1]
        radii = smooth(np.linalg.norm(self._rest[opposite] - self._rest, axis=1) / 2, body.neighbour_mean, 2)
        self._least = -np.r_[np.minimum(0.5 * radii, 0.04), np.full(len(self.parts) - count, 0.04)]
        self._most = np.where(np.isin(self.parts, [i for i, n in enumerate(BODY_PARTS) if "hand" in n]), 0.015, _REACH)
        self._offsets = np.zeros(len(self.parts))

    def learn(self, frames: Iterable[tuple[Bones, list[Observation]]]) -> None:
        """Keep what the silhouettes of many frames agree on, so that clothes hold their shape from every side."""
        total, data_weight = np.zeros((2, len(self.parts)))
        for bones, observations in frames:
            vertices = self.posed(bones)
            normals = self._normals(vertices, self.faces, self.mean)
            offsets, weights = self._swell(vertices, normals, observations, self._offsets, (0, 1))
            total, data_weight = total + weights * offsets, data_weight + weights
        total, data_weight = self._spreaders[2].solve(np.c_[total, data_weight]).T
        self._offsets = total / (data_weight + 0.03 * data_weight.mean() + 1e-9)

    def posed(self, bones: Bones) -> np.ndarray:
        """The bare body's vertices, then the skirt's."""
        vertices = bones.skin(self._rest, load_body().weights)
        return np.concatenate([vertices, self.skirt.drape(vertices, bones, 0.03)]) if self.skirt else vertices

    def fitted(self, bones: Bones, observations: list[Observation]) -> np.ndarray:
        """The surface of one frame."""
        vertices = self.posed(bones)
        normals = self._normals(vertices, self.faces, self.mean)
        for observation in observations:
            moves = limb_correction(vertices + normals * self._offsets[:, None], self.faces, self.parts, observation)
            vertices = vertices + self._spreaders[0].solve(moves) if moves.any() else vertices
        vertices = vertices + self._shift(vertices + normals * self._offsets[:, None], normals, observations)
        offsets = self._swell(vertices, normals, observations, self._offsets, (0, 1, 2))[0]
        return (vertices + normals * offsets[:, None]).astype(np.float32)

    @staticmethod
    def _normals(vertices: np.ndarray, faces: np.ndarray, mean: sparse.csr_array) -> np.ndarray:
        return unit(smooth(vertex_normals(vertices, faces), mean, 2))

    def _shift(self, vertices: np.ndarray, normals: np.ndarray, observations: list[Observation]) -> np.ndarray:
        """Smooth moves (V, 3) that put limbs where the skeleton could not quite."""
        sums = np.zeros((len(vertices), 3, 4))
        for residuals in (self._residuals(vertices, normals, observation) for observation in observations):
            wanted = np.c_[residuals.directions, residuals.amounts.clip(-0.04, 0.04)]
            sums[residuals.vertices] += residuals.directions[:, :, None] * wanted[:, None]
        sums = self._spreaders[0].solve(sums.reshape(-1, 12)).reshape(-1, 3, 4)
        return np.linalg.solve(sums[..., :3] + 0.015 * np.eye(3), sums[..., 3:])[..., 0]

    def _swell(
        self,
        vertices: np.ndarray,
        normals: np.ndarray,
        observations: list[Observation],
        offsets: np.ndarray,
        rounds: tuple,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Offsets along the normals, and how much data weight lay near each.

        They spread round a limb, so a sleeve that is wide as the camera sees it is as wide from the side.
        """
        data_weight = np.zeros(len(vertices))
        for spreader in (self._spreaders[index] for index in rounds):
            offsets = np.where(self.exposed, offsets, self._least)
            sums = np.zeros((len(vertices), 2))
            for residuals in (self._residuals(vertices + normals * offsets[:, None], normals, s) for s in observations):
                gain = (normals[residuals.vertices] * residuals.directions).sum(1).clip(0.3)
                sums[residuals.vertices] += np.c_[gain * residuals.amounts, gain**2]
            moves, data_weight = spreader.solve(sums).T
            offsets = (offsets + moves / (data_weight + _INERTIA)).clip(self._least, self._most)
        return np.where(self.exposed, offsets, self._least), data_weight

    def _residuals(self, vertices: np.ndarray, normals: np.ndarray, observation: Observation) -> _Residuals:
        """Rim vertices outside the matte go in. Those on the surface's own outline go out over what is uncovered."""
        silhouette, camera = observation.silhouette, observation.silhouette.camera
        drawn = rasterise(vertices, self.faces, camera, side="front").mask
        rim = np.flatnonzero(self.exposed & (np.abs((unit(vertices - camera.position) * normals).sum(1)) < 0.45))
        seen, axes = camera.project(vertices[rim]), camera.camera_to_world[:3, :2]
        metres, facing = seen[:, 2] / camera.fx, unit(normals[rim] @ axes)
        distance, outward = silhouette.at(seen)
        on_outline = ~nearest(drawn, seen[:, :2] + 1.3 * facing) & silhouette.knows(seen) & (distance <= 0)
        amounts, edge = np.zeros(len(rim)), np.flatnonzero(on_outline)

        rows, columns = np.nonzero(silhouette.mask & ~drawn)
        bare = np.c_[columns, rows] + 0.5
        bare = bare[observation.parts_at(camera.unproject(bare, np.ones(len(bare)))) != PART["object"]]
        if len(edge) and len(bare):
            owner = edge[KDTree(seen[edge, :2]).query(bare)[1]]
            np.maximum.at(amounts, owner, ((bare - seen[owner, :2]) * facing[owner]).sum(1) + 0.5)
            amounts = np.where(amounts * metres > 1.5 * _REACH, 0, np.minimum(amounts, 1 - 3 * distance))
        amounts = np.where(on_outline & (distance > -1.5), -distance, amounts)
        outside = (distance > 0) & (distance * metres < _HIDDEN) & ((facing * outward).sum(1) > 0)
        amounts, facing = np.where(outside, -distance, amounts), np.where(outside[:, None], outward, facing)
        used = outside | on_outline
        return _Residuals(rim[used], facing[used] @ axes.T, (amounts * metres)[used])
