"""Limbs stay out of the rest of the body, and a hand that may be resting on it is drawn onto it.

Each limb is a few probes along its bones. A probe's gap is its height over the nearest sample of the other parts' skin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.pose.data_terms import robust_weight
from flex4d.avatar.pose.kinematics import Motion, Shape, rotation_axes
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import Bones
from flex4d.meshes import unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas

_SAMPLES = 700  # of the skin, about 5 cm apart
_SAMPLE_REACH = 0.05  # metres along the skin, beyond which a sample does not speak for it
_DEPTH_SIGMA = 0.015  # metres by which a limb sinks in further than it may
_REST_GAP = 0.025  # metres from the skin to the middle of a hand that lies on it
_REST_SIGMA = 0.015  # metres
_REACH_ALONG = 0.1  # metres of gap along the line of sight at which a hand is unlikely to be resting...
_REACH_ACROSS = 0.03  # ...and across it, where the picture would show the gap
_REST_SPEED = 0.15  # m/s over the skin, likewise

_ARM, _LEG = ("upper_arm", "forearm", "hand"), ("thigh", "shin", "foot")
# A probe's bone, the joint that it lies towards and how far, its limb, and its least gap in metres. Flesh and cloth
# give way, so that is less than the limb's radius.
_PALM = ("wrist", "middle1", 0.8, _ARM, 0.012)
_LIMB_PROBES = {
    "human": (
        _PALM,
        ("wrist", "middle1", 0, _ARM, 0.018),
        ("elbow", "wrist", 0.5, _ARM, 0.025),
        ("elbow", "wrist", 0, _ARM, 0.01),
        ("knee", "ankle", 0, _LEG, 0.02),
        ("knee", "ankle", 0.5, _LEG, 0.02),
        ("ankle", "ankle", 0, _LEG, 0.02),
    ),
    "quadruped": (
        ("wrist", "forepaw", 0, _ARM, 0.015),
        ("wrist", "forepaw", 1, _ARM, 0.015),
        ("ankle", "hindpaw", 0, _LEG, 0.015),
        ("ankle", "hindpaw", 1, _LEG, 0.015),
    ),
}


class _Probes(NamedTuple):
    """The columns of a body's probes, on both sides."""

    starts: np.ndarray
    ends: np.ndarray
    shares: np.ndarray
    own_parts: np.ndarray
    least_gaps: np.ndarray
    is_palm: np.ndarray


@cache
def _probes(body: BodyModel) -> _Probes:
    names = body.skeleton(body.joints).names

    def row(side: str, probe: tuple) -> tuple:
        start, end, share, limb, gap = probe
        parts = [body.anatomy.part[f"{side}_{part}"] for part in limb]
        return names.index(f"{side}_{start}"), names.index(f"{side}_{end}"), share, parts, gap, probe == _PALM

    rows = [row(side, probe) for side in ("left", "right") for probe in _LIMB_PROBES[body.name]]
    return _Probes(*map(np.array, zip(*rows, strict=True)))


@dataclass(frozen=True)
class Skin:
    """Samples of a surface at rest."""

    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3)
    weights: np.ndarray  # (N, J) skinning weights
    parts: np.ndarray  # (N,) of the anatomy

    @classmethod
    def of(
        cls, body: BodyModel, vertices: np.ndarray, faces: np.ndarray, weights: np.ndarray, parts: np.ndarray
    ) -> Skin:
        """Evenly over a mesh's area, but for what is carried."""
        areas = np.cumsum(vertex_areas(vertices, faces) * (parts != body.anatomy.part["object"]))
        chosen = np.searchsorted(areas, (np.arange(_SAMPLES) + 0.5) * areas[-1] / _SAMPLES)
        return cls(vertices[chosen], vertex_normals(vertices, faces)[chosen], weights[chosen], parts[chosen])

    @classmethod
    def bare(cls, shape: Shape) -> Skin:
        body = shape.body
        return cls.of(body, shape.rest()[0], body.faces, body.weights, body.parts)


def add_contacts(
    system: NormalEquations,
    skin: Skin,
    motion: Motion,
    bones: Bones,
    times: np.ndarray,
    observations: Sequence[dict[str, Observation]],
    weight: float,
) -> None:
    body = motion.body
    starts, ends, shares, own_parts, least_gaps, is_palm = _probes(body)
    probes = bones.joints[:, starts] + shares[:, None] * (bones.joints[:, ends] - bones.joints[:, starts])
    maps = bones.blend(skin.weights)
    points = np.einsum("tnab,nb->tna", maps[..., :3], skin.points) + maps[..., 3]
    is_own = np.array([np.isin(skin.parts, parts) for parts in own_parts])
    distances = np.square(points).sum(-1)[:, None] - 2 * probes @ points.mT
    nearest = np.where(is_own, np.inf, distances).argmin(-1)
    frames = np.arange(len(motion))[:, None]
    normals = unit(np.einsum("tpab,tpb->tpa", maps[frames, nearest, :, :3], skin.normals[nearest]))
    offsets = probes - points[frames, nearest]
    gaps = (offsets * normals).sum(-1)
    is_over = np.exp(-(np.square(np.cross(offsets, normals) / _SAMPLE_REACH).sum(-1) ** 2))

    levers = np.cross(probes[:, :, None] - bones.joints[:, None, : len(body.anatomy.joints)], normals[:, :, None])
    follows = body.ancestors[starts] - skin.weights[nearest] @ body.ancestors
    turns = np.einsum("tpjx,tjxa->tpja", levers * follows[..., None], rotation_axes(motion, bones))
    jacobian = np.zeros((*gaps.shape, body.pose_size))
    jacobian[..., 3:] = turns.reshape(*gaps.shape, -1)

    sunk = gaps - least_gaps
    system.add(jacobian, sunk, weight * is_over * (sunk < 0) * robust_weight(sunk, _DEPTH_SIGMA))

    before, after = (frames - 1).clip(0), (frames + 1).clip(max=len(motion) - 1)
    slips = (probes[after[:, 0]] - points[after, nearest]) - (probes[before[:, 0]] - points[before, nearest])
    velocities = slips / (times[after] - times[before] + 1e-9)[..., None]
    lifts = (gaps - _REST_GAP).clip(0)
    resting = _resting(probes, lifts[..., None] * normals, velocities, observations)
    system.add(jacobian, lifts, weight * is_over * is_palm * (lifts > 0) * resting / _REST_SIGMA**2)


def _resting(
    probes: np.ndarray, lifts: np.ndarray, velocities: np.ndarray, observations: Sequence[dict[str, Observation]]
) -> np.ndarray:
    """(T, P) from 0 to 1: whether no camera would show that a probe is off the skin, or moving over it."""
    doubts = np.square(lifts / _REACH_ALONG).sum(-1)
    for frame, seen in enumerate(observations):
        for observation in seen.values():
            rays = unit(probes[frame] - observation.camera.position)
            doubts[frame] += np.square(np.cross(lifts[frame], rays) / _REACH_ACROSS).sum(-1)
            doubts[frame] += np.square(np.cross(velocities[frame], rays) / _REST_SPEED).sum(-1)
    return np.exp(-doubts)
