"""Atlases of synthetic people: as a slightly wrong fit would take them from a few pictures, and as they are."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from flex4d.avatar.completion.atlas import Atlas
from flex4d.avatar.completion.network import MAX_LAYERS
from flex4d.avatar.perception.silhouette import nearest
from flex4d.avatar.surface.photo import ramp
from flex4d.bodies.human import load_body
from flex4d.bodies.human.model import BODY, HAIR, SKIRT
from flex4d.bodies.human.skeleton import JOINTS, PART
from flex4d.cameras import Camera, orbit_camera
from flex4d.meshes import rasterise, smooth, unit, vertex_normals
from flex4d.training.streaming import Shard
from flex4d.training.synth.motion import random_pose
from flex4d.training.synth.paint import LAYER, noise
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.touch import with_resting_hands

SHARD = 8
_DETAIL = 3  # colour samples along an edge
_PICTURE = 256  # pixels a side
_TOUCH_PROBABILITY = 0.25  # that a hand rests on the body
_OUTER_WEIGHT = 1000  # of a hat's points, against those of the head under it
_NO_SHELL_PROBABILITY = 0.25  # that the fit has no hair shell, so that the hair lies on the head and the back
# Radians by which the fit misses each joint: usually, and when it loses an arm.
_POSE_ERROR: dict[str, float | tuple] = {
    "pelvis": (0.008, 0.008, 0.08),
    "head": (0.05, 0.03, 0.13),
    "wrist": 0.25,
    "ankle": 0.1,
    "elbow": 0.05,
}
_OTHER_ERROR = 0.012
_LOST_ARM_ERROR = {"shoulder": 0.08, "elbow": 0.3}
_OCCLUSION = (0.072, 0.042)  # metres behind the nearest surface over which a point comes into view
_OUTLINE_REACH = 0.025  # metres outside the outline from which a point still takes its colour
# A seen colour is a fault if it is this many levels off, and came this many metres from another layer or its own.
_FAULT_LEVELS, _FAULT_REACH, _SMEAR_REACH = 24, 0.035, 0.09


class Sample(NamedTuple):
    """What one picture gave each point of a person's lattice."""

    colours: np.ndarray  # (N, 3)
    weights: np.ndarray  # (N,) how well each showed
    sources: np.ndarray  # (N,) the point that the colour really came from
    backdrop: np.ndarray  # (N,) the share of the colour that is the backdrop's


def draw_shard(seed: int, index: int) -> Shard:
    """`SHARD` examples of uint8 atlases: `observed`, the true `colours` and `layers`, and `faults` and `sources`.

    `faults` is 255 where the observed colour is not the surface's own, and `sources` is the layer that it came from.
    """
    rng = np.random.default_rng([seed, index])
    rows = []
    for _ in range(SHARD // 2):
        person = Person(rng, detail=_DETAIL)
        unwrapped = _Unwrapped(rng, person)
        light = Light(rng, rng.normal(0, 30) if rng.random() < 0.7 else None)
        other = rng.normal(0, 40) if rng.random() < 0.5 else rng.uniform(0, 360)
        first, second = take_samples(rng, person, light, [rng.normal(0, 20), other])
        rows += [unwrapped.example([first]), unwrapped.example([second, first] if rng.random() < 0.4 else [second])]
    return {"atlas": {name: np.stack([row[name] for row in rows]) for name in rows[0]}}


def take_samples(rng: np.random.Generator, person: Person, light: Light, azimuths: Sequence[float]) -> list[Sample]:
    """From pictures of one random pose, through a surface that is a little off."""
    body = load_body()
    rotations = Rotation.from_rotvec(random_pose(rng)).as_matrix()
    if rng.random() < _TOUCH_PROBABILITY:
        rotations = with_resting_hands(rng, rotations, person.rest, person.rest_joints)
    true = person.posed(body.pose(person.rest_joints, rotations, np.zeros(3))).vertices
    severity = rng.uniform(0.2, 1.5)
    errors = _POSE_ERROR | (_LOST_ARM_ERROR if rng.random() < 0.5 else {})
    sigmas = np.array([np.broadcast_to(errors.get(name.split("_")[-1], _OTHER_ERROR), 3) for name in JOINTS])
    rotations = rotations @ Rotation.from_rotvec(rng.normal(0, severity * sigmas)).as_matrix()
    fitted = person.posed(body.pose(person.rest_joints, rotations, np.zeros(3))).vertices
    normals = unit(smooth(vertex_normals(fitted, person.faces), person.neighbour_mean, 2))
    fitted = fitted + normals * (0.005 * severity * noise(rng, person.places, 0.25))[:, None]
    lit = light.on(person, true)
    return [_sample(rng, person, lit, true, fitted, normals, _camera(rng, true, azimuth)) for azimuth in azimuths]


def _camera(rng: np.random.Generator, vertices: np.ndarray, azimuth: float) -> Camera:
    """One that frames the whole person, or cuts off their feet, their legs, or all below their shoulders."""
    low, high = vertices.min(0), vertices.max(0)
    least, most = [(1.15, 1.15), (0.8, 1), (0.4, 0.7), (0.2, 0.35)][rng.choice(4, p=(0.72, 0.08, 0.11, 0.09))]
    height = rng.uniform(least, most) * (high - low).max()
    target = np.r_[vertices[vertices[:, 2] > high[2] - height, :2].mean(0), high[2] - rng.uniform(0.44, 0.51) * height]
    distance = max(height, 0.6) * rng.uniform(1.2, 3)
    return orbit_camera(
        azimuth, rng.normal(4, 10), distance, target, width=_PICTURE, focal=_PICTURE * distance / height
    )


def _sample(
    rng: np.random.Generator,
    person: Person,
    lit: np.ndarray,
    true: np.ndarray,
    fitted: np.ndarray,
    normals: np.ndarray,
    camera: Camera,
) -> Sample:
    lattice = person.lattice
    picture = rasterise(true, person.faces, camera, side="front")
    i, j = np.floor(picture.barycentrics[picture.mask, :2] * lattice.steps + 1 / 3).astype(int).clip(0).T
    shown = np.zeros(picture.face.shape, int)
    shown[picture.mask] = lattice.table[picture.face[picture.mask], i, np.minimum(j, lattice.steps - i)]
    outside, closest = ndimage.distance_transform_edt(~picture.mask, return_indices=True)
    inside = cv2.distanceTransform(picture.mask.view(np.uint8), cv2.DIST_L2, 3)

    projected = camera.project(fitted)
    pixels_per_metre = camera.fx / np.median(projected[:, 2])
    facing = (unit(camera.position - fitted) * normals).sum(1)
    points = lattice.spread(np.c_[projected, ramp(facing, 0.2, 1)])
    columns, rows = points[:, :2].astype(int).clip(0, _PICTURE - 1).T
    margin = np.ones((2 * int(rng.uniform(0, 0.014) * pixels_per_metre) + 1,) * 2, np.uint8)
    depth = cv2.erode(rasterise(fitted, person.faces, camera, side="front").depth.clip(max=1e6), margin)
    visible = ramp(nearest(depth, points) - points[:, 2], -_OCCLUSION[0], -_OCCLUSION[1])
    visible *= (np.abs(points[:, :2] - _PICTURE / 2) < _PICTURE / 2).all(1)
    visible *= outside[rows, columns] < _OUTLINE_REACH * pixels_per_metre

    # A matte that is too wide in places lets the backdrop in.
    fringe = (rng.uniform(-0.012, 0.008) + 0.005 * noise(rng, true, 0.2)) * pixels_per_metre
    sources = shown[closest[0], closest[1]][rows, columns]
    backdrop = (lattice.spread(fringe)[sources] - (inside - outside)[rows, columns]).clip(0, 1) * rng.uniform(0.4, 1)
    behind = (rng.uniform(20, 240) + rng.normal(0, 25, 3)).clip(0, 255)
    colours = lit[sources] + backdrop[:, None] * (behind - lit[sources])
    return Sample(colours, visible * points[:, 3], sources, backdrop)


def merged(samples: Sequence[Sample]) -> Sample:
    """Each point from the picture that shows it best."""
    best = np.argmax([sample.weights for sample in samples], 0)
    return Sample(*(np.array(field)[best, np.arange(len(best))] for field in zip(*samples, strict=True)))


class _Unwrapped:
    """One person in the atlas. Hats and hoods lie on the body's charts, as the fitted surface would grow into them."""

    def __init__(self, rng: np.random.Generator, person: Person) -> None:
        self._person = person
        lattice = person.lattice
        self._places = lattice.spread(person.places)
        pieces = lattice.spread(person.pieces).round()
        has_shell = rng.random() > _NO_SHELL_PROBABILITY
        is_outer = (pieces > HAIR) | ((pieces == HAIR) & (not has_shell))
        self._atlas = Atlas(self._places, np.where(is_outer, BODY, pieces))

        is_worn = ~np.isin(person.layers, (LAYER["none"], LAYER["object"]))
        self._weights = is_worn * np.where(is_outer, _OUTER_WEIGHT, 1)
        skirt = self._places[(pieces == SKIRT) & (self._weights > 0), 2]
        if len(skirt):
            heights = self._places[:, 2]
            self._weights[(pieces == BODY) & (heights > skirt.min() + 0.03) & (heights < skirt.max() - 0.05)] = 0
        self._is_hair = lattice.spread(person.parts == PART["hair"])
        self._albedo = self._atlas.mean(person.albedo, self._weights)[0]
        self._layers = self._commonest(person.layers, self._weights)

    def _commonest(self, layers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(np.bincount(layers, minlength=MAX_LAYERS))
        return used[self._atlas.mean(layers[:, None] == used, weights)[0].argmax(-1)].astype(np.uint8)

    def example(self, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
        person = self._person
        colours, weights, sources, backdrop = merged(samples)
        known = ramp(weights, 0.03, 0.3)
        source_albedo = person.albedo[sources]
        reach = np.where(person.layers[sources] == person.layers, _SMEAR_REACH, _FAULT_REACH)
        is_far = np.linalg.norm(self._places[sources] - self._places, axis=1) > reach
        faults = (is_far & (np.linalg.norm(source_albedo - person.albedo, axis=1) > _FAULT_LEVELS)) | (backdrop > 0.25)
        counts = self._weights * known
        # What was not seen should look as it would in the usual light of what was.
        light = (counts @ colours + 1) / (counts @ source_albedo + 1)
        return {
            "observed": self._atlas.observed(colours, known, self._is_hair[sources], self._weights),
            "colours": (self._albedo * light).clip(0, 255).astype(np.uint8),
            "layers": self._layers,
            "faults": (255 * self._atlas.mean(faults[:, None], counts)[0][..., 0]).astype(np.uint8),
            "sources": self._commonest(person.layers[sources], counts),
        }
