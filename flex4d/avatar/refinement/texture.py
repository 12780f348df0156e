"""The surface's colours, from the pictures that saw each part best."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from flex4d.avatar.completion.fill import fill_unseen
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.avatar.surface.photo import Photo, ramp
from flex4d.bodies.anatomy import Anatomy
from flex4d.meshes import Lattice, smooth

_SLACK = 0.012  # metres by which the fit may misplace the edge of a limb
_OWN_SHAPE = 0.04  # metres off the body from which the surface may be anything, such as a thing that is carried
_ODD_TONE = 45  # levels by which a picture differs from the others when it counts half
_SHARPNESS = 24  # the power of a picture's merit that is its weight
_WORN_OVER = {"hair": ("torso", "head", "upper_arm"), "skirt": ("torso", "thigh", "shin")}


class TextureSample(NamedTuple):
    """What one picture showed of the surface."""

    label: str
    points: np.ndarray  # (N, 4) uint8: each point's colour, and how well it showed
    tones: np.ndarray  # (V, 3) the mean colour about each vertex
    weights: np.ndarray  # (V,)
    is_hair: np.ndarray  # (V,)


def texture_sample(
    template: Template, lattice: Lattice, vertices: np.ndarray, label: str, photo: Photo, observation: Observation
) -> TextureSample:
    topology = template.topology
    anatomy = topology.body.anatomy
    projection = photo.project(vertices, topology.faces, lattice, _SLACK)
    parts = observation.parts_at(vertices)
    may_show = np.maximum(_may_show(anatomy)[topology.parts, parts], template.offsets > _OWN_SHAPE)
    visible = projection.visible * lattice.spread(smooth(may_show, topology.mean, 1) ** 3)
    share = lattice.gather(visible)
    tone = lattice.gather(projection.colours * visible[:, None]) / (share[:, None] + 1e-6)
    weight = ramp(topology.mean @ projection.facing, 0.2, 1) * share / lattice.points_about
    fine = np.c_[projection.colours, 255 * visible].round().astype(np.uint8)
    return TextureSample(label, fine, tone, weight, np.take(anatomy.parts, parts) == "hair")


def blend_texture(
    topology: Topology, lattice: Lattice, samples: Iterable[TextureSample]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The lattice's colours (N, 3), completed where no picture shows them, and each camera's gain (3,)."""
    labels, pictures, *coarse = zip(*samples, strict=True)
    tones, weights, hair = (np.array(column) for column in coarse)
    usual = _weighted_median(tones, weights[..., None] ** 2)
    cameras = np.array(labels)
    camera_gains = {name: _gain(tones[cameras == name], weights[cameras == name], usual) for name in set(labels)}
    gains = np.array([camera_gains[label] for label in labels])
    # Averaging frames that are a little out of line would blur a pattern, so each region takes its best few.
    # A frame that disagrees with the others there, as where a hand passed unnoticed, is not among them.
    deviations = np.square(tones * gains[:, None] - usual).sum(-1)
    merits = smooth((weights / (1 + deviations / _ODD_TONE**2)).T, topology.mean, 4).T
    blends = (merits / (merits.max(0) + 1e-9)) ** _SHARPNESS + 1e-3 * merits
    total = np.zeros((len(lattice), 3), np.float32)
    blended, known = np.zeros((2, len(lattice)), np.float32)
    for picture, gain, *shares in zip(pictures, gains, blends, weights, strict=True):
        blend, weight = lattice.spread(np.transpose(shares)).T * (picture[:, 3] / np.float32(255))
        total += picture[:, :3] * gain * blend[:, None]
        blended += blend
        known = np.maximum(known, weight)
    is_hair = lattice.spread((hair * weights).sum(0) / (weights.sum(0) + 1e-6))
    seen = total / (blended[:, None] + 1e-12)
    return fill_unseen(topology, lattice, seen, ramp(known, 0.03, 0.3), is_hair), camera_gains


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    order = values.argsort(0)
    cumulative = np.take_along_axis(np.broadcast_to(weights, values.shape), order, 0).cumsum(0)
    middle = (cumulative >= cumulative[-1] / 2).argmax(0)[None]
    return np.take_along_axis(values, np.take_along_axis(order, middle, 0), 0)[0]


def _gain(tones: np.ndarray, weights: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The factor (3,) that brings one camera's exposure to that of all."""
    return ((weights.sum(0) @ usual + 1) / (np.einsum("kv,kvc->c", weights, tones) + 1)).astype(np.float32)


@cache
def _may_show(anatomy: Anatomy) -> np.ndarray:
    """[part, what the network sees there]: 1 if the two can be the same thing."""
    allowed = np.eye(len(anatomy.parts), dtype=np.float32)
    allowed[anatomy.part_of_joint[1:], anatomy.part_of_joint[anatomy.parents[1:]]] = 1
    for worn in _WORN_OVER.keys() & anatomy.part.keys():
        allowed[anatomy.part[worn]] += [part.endswith(_WORN_OVER[worn]) for part in anatomy.parts]
    allowed = np.maximum(allowed, allowed.T)
    allowed[anatomy.part["object"]] = 1  # the network has seen few kinds
    return allowed
