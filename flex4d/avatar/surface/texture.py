"""A person's colours: this frame's where a camera sees them, and otherwise those of the frames that saw them best."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flex4d.avatar.completion.fill import fill_unseen, weighted_median
from flex4d.avatar.perception.observations import Observation
from flex4d.avatar.surface.clothing import Clothing
from flex4d.avatar.surface.photo import Photo, painted_over, ramp
from flex4d.bodies.human.skeleton import PART, PARTS
from flex4d.meshes import Lattice, smooth

FrameViews = dict[str, tuple[Photo, Observation]]
"""One frame as each camera saw it."""

_SLACK = 0.02  # metres by which the fit may misplace the edge of a limb


class TextureSample(NamedTuple):
    """What one picture showed of the surface."""

    label: str
    points: np.ndarray  # (N, 4) uint8: each point's colour, and how well it showed
    tones: np.ndarray  # (V, 3) the mean colour about each vertex
    weights: np.ndarray  # (V,)
    is_hair: np.ndarray  # (V,)


def texture_samples(
    clothing: Clothing, lattice: Lattice, vertices: np.ndarray, frame_views: FrameViews
) -> list[TextureSample]:
    samples = []
    for label, (photo, observation) in frame_views.items():
        projection, parts = photo.project(vertices, clothing.faces, lattice, _SLACK), observation.parts_at(vertices)
        visible = projection.visible * lattice.spread(smooth(_MAY_SHOW[clothing.parts, parts], clothing.mean, 1) ** 3)
        share = lattice.gather(visible)
        tone = lattice.gather(projection.colours * visible[:, None]) / (share[:, None] + 1e-6)
        weight = ramp(clothing.mean @ projection.facing, 0.2, 1) * share / lattice.points_about
        fine = np.c_[projection.colours, 255 * visible].round().astype(np.uint8)
        samples.append(TextureSample(label, fine, tone, weight, parts == PART["hair"]))
    return samples


class Texture:
    def __init__(self, clothing: Clothing, lattice: Lattice, samples: Iterable[TextureSample]) -> None:
        """Remember each point's colour from some frames, and invent the rest."""
        self._clothing, self.lattice = clothing, lattice
        labels, pictures, *coarse = zip(*samples, strict=True)
        tones, weights, hair = (np.array(column) for column in coarse)

        usual, cameras = weighted_median(tones, weights[..., None] ** 2), np.array(labels)
        self._gains = {name: _gain(tones[cameras == name], weights[cameras == name], usual) for name in set(labels)}
        gains = np.array([self._gains[label] for label in labels])
        # Averaging frames that are a little out of line would blur a pattern, so each region takes its best few.
        # A frame that disagrees with the others there, as where a hand passed unnoticed, is not among them.
        oddness = np.square(tones * gains[:, None] - usual).sum(-1)
        merits = smooth((weights / (1 + oddness / 45**2)).T, clothing.mean, 4).T
        says = (merits / (merits.max(0) + 1e-9)) ** 24 + 1e-3 * merits
        total, (say, known) = np.zeros((len(lattice), 3), np.float32), np.zeros((2, len(lattice)), np.float32)
        for picture, gain, *shares in zip(pictures, gains, says, weights, strict=True):
            own_say, own_weight = lattice.spread(np.transpose(shares)).T * (picture[:, 3] / np.float32(255))
            total += picture[:, :3] * gain * own_say[:, None]
            say, known = say + own_say, np.maximum(known, own_weight)
        is_hair = lattice.spread((hair * weights).sum(0) / (weights.sum(0) + 1e-6))
        self._remembered = fill_unseen(
            clothing, lattice, total / (say[:, None] + 1e-12), ramp(known, 0.03, 0.3), is_hair
        )

    def colours(self, vertices: np.ndarray, frame_views: FrameViews) -> np.ndarray:
        """The lattice's colours (N, 3) in one frame."""
        projections = []
        for label, (photo, _) in frame_views.items():
            projection = photo.project(vertices, self._clothing.faces, self.lattice)
            projections.append(replace(projection, colours=projection.colours * self._gains.get(label, 1)))
        return painted_over(self._remembered, self.lattice, projections)


def _gain(tones: np.ndarray, weights: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The factor (3,) that brings one camera's exposure to that of all."""
    return ((weights.sum(0) @ usual + 1) / (np.einsum("kv,kvc->c", weights, tones) + 1)).astype(np.float32)


def _may_show() -> np.ndarray:
    """[part, what the network sees there]: 1 if the two can be the same thing."""
    allowed = np.eye(len(PARTS), dtype=np.float32)
    pairs = [("torso", "head"), ("torso", "hair"), ("head", "hair"), ("torso", "skirt")]
    for side in ("left_", "right_"):
        for limb in (("upper_arm", "forearm", "hand"), ("thigh", "shin", "foot")):
            pairs += pairwise(["torso", *(side + part for part in limb)])
        pairs += [("skirt", side + "thigh"), ("skirt", side + "shin"), ("hair", side + "upper_arm")]
    for a, b in pairs:
        allowed[PART[a], PART[b]] = allowed[PART[b], PART[a]] = 1
    return allowed


_MAY_SHOW = _may_show()
