"""An avatar as a game character: a textured mesh in a T-pose, with skinning weights and morph targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.model import Avatar
from flex4d.avatar.salience import salience
from flex4d.bodies.skinning import Skeleton
from flex4d.exporting.glb.bake import bake
from flex4d.exporting.glb.surface import ShownSurface
from flex4d.exporting.glb.unwrap import Unwrapped, unwrap
from flex4d.media.pictures import spread_frames
from flex4d.meshes import unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas
from flex4d.runtime.progress import Progress, track
from flex4d.splats.harmonics import DC

INFLUENCES = 4
"""Joints that a vertex follows."""
_SAMPLED_FRAMES = 64  # from which the rest shape and the morph targets are learnt
_COLOUR_FRAMES = 24  # whose colours the texture averages
_TOLERANCE = 0.001  # of the subject's length: the RMS error at which there are enough morph targets
_DAMPING = 0.01  # keeps the inverse of a vertex's skinning finite where a joint folds it flat
_TEXELS = 40  # for each Gaussian, at least
_TEXTURE_SIDES = (512, 1024, 2048)
_CAP_DENSITY = 0.1  # of texels, against a plain part's
_REGION_ROOTS = ("head", "shoulder", "wrist", "hip", "ankle", "tail1", "ear")  # the joints at which seams ring the body


class Character(NamedTuple):
    """In the world's axes. The vertices are those of `unwrapped`."""

    skeleton: Skeleton
    """At rest in the T-pose, so that no joint is turned."""
    unwrapped: Unwrapped
    vertices: np.ndarray  # (U, 3)
    normals: np.ndarray  # (U, 3)
    weights: np.ndarray  # (U, J) with at most `INFLUENCES` in a row
    targets: np.ndarray  # (K, U, 3) morph targets
    texture: np.ndarray  # (side, side, 3) uint8 sRGB
    rotations: np.ndarray  # (T, J, 3) rotation vectors, relative to the parents
    pelvis: np.ndarray  # (T, 3)
    target_weights: np.ndarray  # (T, K) from 0 to 1


def character_of(avatar: Avatar, times: Sequence[float], most_targets: int, progress: Progress) -> Character:
    """With its motion at the avatar's `times`."""
    progress("Baking the texture", 0, 0)
    surface = ShownSurface.of(avatar.gaussians)
    skin = _Skin.of(avatar, surface)
    unwrapped = _unwrapped(avatar, surface, skin.vertices)
    gaussians = replace(avatar.gaussians, colours=_mean_colours(avatar, times))
    side = next((side for side in _TEXTURE_SIDES if side**2 >= _TEXELS * len(gaussians.anchors)), _TEXTURE_SIDES[-1])
    texture = bake(gaussians, surface, unwrapped, side)
    progress("Baking the texture", 1, 1)

    sampled = np.array([skin.correction(times[frame]) for frame in spread_frames(len(times), _SAMPLED_FRAMES)])
    mean = sampled.mean(0)
    areas = vertex_areas(skin.vertices, surface.faces)
    tolerance = _TOLERANCE * np.ptp(avatar.gaussians.vertices, axis=0).max()
    targets = _principal_shapes(sampled - mean, areas / areas.sum(), tolerance)[: most_targets // 2]
    projection = targets * (areas / areas.sum())[:, None]
    rotations, pelvis, amounts = [], [], []
    for time in track(times, "Export glb", progress):
        local, root = avatar.pose(time)
        rotations.append(Rotation.from_matrix(local).as_rotvec())
        pelvis.append(root)
        amounts.append(np.tensordot(projection, skin.correction(time) - mean, 2) if len(targets) else np.zeros(0))
    ranges = np.abs(amounts).max(0)
    # Blender holds a target's weight within 0 and 1, so each shape is stored in both directions.
    targets = np.concatenate([ranges[:, None, None] * targets, -ranges[:, None, None] * targets])
    target_weights = np.c_[amounts / ranges, amounts / -ranges].clip(0)

    vertices = skin.vertices + mean
    split = unwrapped.sources
    normals = unit(vertex_normals(vertices, surface.faces) + np.array([0, 0, 1e-6]))
    return Character(
        skeleton=skin.skeleton,
        unwrapped=unwrapped,
        vertices=vertices[split],
        normals=normals[split],
        weights=skin.weights[split],
        targets=targets[:, split],
        texture=texture,
        rotations=np.array(rotations),
        pelvis=np.array(pelvis),
        target_weights=target_weights,
    )


@dataclass(frozen=True, eq=False)
class _Skin:
    """The shown surface, bound anew in the T-pose."""

    avatar: Avatar
    surface: ShownSurface
    skeleton: Skeleton
    vertices: np.ndarray  # (S, 3)
    weights: np.ndarray  # (S, J)

    @classmethod
    def of(cls, avatar: Avatar, surface: ShownSurface) -> _Skin:
        gaussians = avatar.gaussians
        unturned = np.tile(np.eye(3), (len(avatar.skeleton.names), 1, 1))
        t_pose = avatar.skeleton.pose(unturned, avatar.skeleton.joints[0])
        vertices = surface.lifted(t_pose.skin(gaussians.vertices, gaussians.weights), gaussians.faces)
        weights = surface.mix @ gaussians.weights
        np.put_along_axis(weights, weights.argsort(1)[:, :-INFLUENCES], 0, 1)
        skeleton = replace(avatar.skeleton, joints=t_pose.joints, to_t_pose=unturned)
        return cls(avatar, surface, skeleton, vertices, weights / weights.sum(1, keepdims=True))

    def correction(self, time: float) -> np.ndarray:
        """(S, 3) the moves in the T-pose after which skinning gives the avatar's own surface at a time."""
        bones = self.skeleton.pose(*self.avatar.pose(time))
        wanted = self.surface.lifted(self.avatar.vertices(time), self.avatar.gaussians.faces)
        misses = wanted - bones.skin(self.vertices, self.weights)
        maps = bones.blend(self.weights)[..., :3]
        damped = maps.mT @ maps + _DAMPING * np.eye(3, dtype=np.float32)
        return np.linalg.solve(damped, maps.mT @ misses[..., None])[..., 0]


def _principal_shapes(moves: np.ndarray, shares: np.ndarray, tolerance: float) -> np.ndarray:
    """The fewest shapes (K, S, 3) that leave of each frame's moves (T, S, 3) an RMS below `tolerance`.

    They are orthonormal under the vertices' `shares` (S,) of the area.
    """
    rows = (moves * np.sqrt(shares)[:, None]).reshape(len(moves), -1)
    energies, mixes = np.linalg.eigh(rows @ rows.T)
    is_needed = (energies * np.square(mixes)).cumsum(1).max(0) > tolerance**2
    return np.tensordot((mixes[:, is_needed] / np.sqrt(energies[is_needed])).T[::-1], moves, 1)


def _mean_colours(avatar: Avatar, times: Sequence[float]) -> np.ndarray:
    frames = spread_frames(len(times), _COLOUR_FRAMES)
    count = len(avatar.gaussians.anchors)
    return DC * np.mean([avatar.at(times[frame]).sh[:count, 0].numpy() for frame in frames], 0) + 0.5


def _unwrapped(avatar: Avatar, surface: ShownSurface, t_pose: np.ndarray) -> Unwrapped:
    """With seams about the limbs, and the most texels on the face and hands."""
    skeleton, gaussians = avatar.skeleton, avatar.gaussians
    roots = np.zeros(len(skeleton.names), int)
    for joint, name in enumerate(skeleton.names[1:], 1):
        roots[joint] = joint if name.split("_")[-1] in _REGION_ROOTS else roots[skeleton.parents[joint]]
    shares = surface.mix @ gaussians.weights @ np.eye(len(roots), dtype=np.float32)[roots]
    regions = np.where(surface.is_cap, len(roots), shares[surface.faces].sum(1).argmax(1))
    densities = (surface.mix @ salience(skeleton, gaussians.vertices, gaussians.weights))[surface.faces].mean(1)
    return unwrap(t_pose, surface.faces, regions, np.where(surface.is_cap, _CAP_DENSITY, densities))
