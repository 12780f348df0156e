"""Labelled crops of synthetic people: whole or cut off by the frame, and close-ups of their heads and hands."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH, Crop, crop_close_up, crop_subject
from flex4d.avatar.perception.framing import HANDS, HEAD, WHOLE, Framing
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.human.skeleton import JOINT
from flex4d.cameras import Camera, orbit_camera
from flex4d.cameras.camera import azimuth_of
from flex4d.meshes import Painted, rasterise, unit
from flex4d.training.streaming import Shard
from flex4d.training.surface.defects import with_defects
from flex4d.training.synth.motion import random_hands, random_motion
from flex4d.training.synth.person import Person, Posed
from flex4d.training.synth.scene import Light
from flex4d.training.synth.touch import with_resting_hands

KINDS = {"whole": WHOLE, "head": HEAD, "hand": HANDS[0]}
_VIEWS = {"whole": 3, "head": 1, "hand": 2}  # of each pose
_POSES = 3  # of each person
SHARD = _POSES * sum(_VIEWS.values())
_MOCAP_PROBABILITY = 0.6  # that a pose is taken from a motion clip, if there are any
_RESTING_PROBABILITY = 0.25  # that an upright person has a hand on their body
_TUMBLE_PROBABILITY = 0.03  # that a pose is turned any way up
_FARTHEST = 70  # patches from the crop's middle, to which the label of a keypoint that is out of sight is held
# Shares of a close-up's width by which the keypoints that aim it are out: each by itself, and all together.
_KEYPOINT_ERROR = 0.035
_AIM_ERRORS = {"head": 0.04, "left_hand": 0.1}

Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Scene:
    person: Person
    posed: Posed
    painted: Painted
    hands: np.ndarray
    front: float  # the azimuth that the person faces

    def filmed(self, rng: np.random.Generator, camera: Camera) -> np.ndarray:
        return with_defects(rng, self.painted.draw(camera, 2, "front"))

    def place(self, name: str) -> np.ndarray:
        return self.posed.keypoints[load_body().keypoint_names.index(name)]


def draw_shard(seed: int, motions: Sequence[MotionClip], index: int) -> Shard:
    """One person's examples of each kind: a crop's patches and places, and what the network should say of them."""
    rng = np.random.default_rng([seed, index])
    person = Person(rng, detail=4)
    found: dict[str, list[Example]] = {kind: [] for kind in KINDS}
    while wanted := [kind for kind, rows in found.items() if len(rows) < _POSES * _VIEWS[kind]]:
        scene = _random_scene(rng, person, motions)
        for kind in wanted:
            framing = KINDS[kind]
            tries = (_close_up(rng, scene, framing) if framing.part else _whole(rng, scene) for _ in range(6))
            examples = (_example(scene, crop) for crop in tries if crop)
            # A hand is often hidden. Some such examples teach the network to say so, and the rest would be wasted.
            useful = (row for row in examples if np.isin(row["parts"], framing.parts).sum() > 40 or rng.random() < 0.3)
            found[kind] += islice(useful, min(_VIEWS[kind], _POSES * _VIEWS[kind] - len(found[kind])))
    return {kind: {name: np.stack([row[name] for row in rows]) for name in rows[0]} for kind, rows in found.items()}


def _random_scene(rng: np.random.Generator, person: Person, motions: Sequence[MotionClip]) -> _Scene:
    rotations = random_motion(rng, np.zeros(1), motions if rng.random() < _MOCAP_PROBABILITY else ())[0]
    loose = [JOINT[name] for name in ("head", "left_wrist", "right_wrist")]  # captures are poor in these
    rotations[loose] = (
        rotations[loose] @ Rotation.from_rotvec(rng.normal(0, [[0.08], [0.2], [0.2]], (3, 3))).as_matrix()
    )
    if rotations[0, 2, 2] > 0.7 and rng.random() < _RESTING_PROBABILITY:
        rotations = with_resting_hands(rng, rotations, person.dressed, person.rest_joints)
    if rng.random() < _TUMBLE_PROBABILITY:
        rotations[0] = Rotation.random(rng=rng).as_matrix()
    hands = random_hands(rng)
    posed = person.posed(load_body().pose(person.rest_joints, rotations, np.zeros(3), hands))
    front = azimuth_of(-rotations[0, :, 1], np.zeros(3))
    colours = Light(rng, front if rng.random() < 0.6 else None).on(person, posed.vertices)
    return _Scene(person, posed, Painted(posed.vertices, person.faces, colours, person.lattice), hands, front)


def _random_camera(
    rng: np.random.Generator, front: float, target: np.ndarray, field: float, pixels: float, nearest: float
) -> Camera:
    """A camera, more often in front, whose square picture of that many `pixels` is `field` metres wide at `target`."""
    distance = float(np.exp(rng.uniform(np.log(nearest), np.log(4 * nearest + 1))))
    azimuth = rng.normal(front, 35) if rng.random() < 0.45 else rng.uniform(0, 360)
    pitch = rng.normal(3, 9) if rng.random() < 0.8 else rng.uniform(-25, 50)
    return orbit_camera(azimuth, pitch, distance, target, width=round(pixels), focal=pixels * distance / field)


def _whole(rng: np.random.Generator, scene: _Scene) -> Crop | None:
    """From head to foot, or down to anywhere from the shins to the neck."""
    vertices = scene.posed.vertices
    top, pelvis = scene.place("crown"), scene.place("pelvis")
    trunk = float(np.linalg.norm(top - pelvis))
    is_cut = rng.random() < 0.42
    shown = rng.uniform(0.35, 1.25) * trunk if is_cut and rng.random() < 0.8 else 2.2 * trunk
    target = top + (pelvis - top) * (shown / trunk / 2)
    camera = _random_camera(rng, scene.front, target, shown, rng.uniform(170, 400), 0.15 + 0.9 * shown)
    pixels = camera.project(vertices)
    pixels = pixels[pixels[:, 2] > 0.1, :2].clip(-0.45 * camera.width, 1.45 * camera.width)
    low, high = pixels.min(0), pixels.max(0)
    cut = rng.uniform(0.02, [[0.3, 0.15], [0.3, 0.3]]) * (high - low)
    cut = np.where(rng.random((2, 2)) < [[0.04, 0.07], [0.04, is_cut]], cut, -40)
    left, upper = (low + cut[0]).astype(int)
    right, lower = (high - cut[1]).astype(int)
    if shown < 2 * trunk:
        lower = camera.height
    if min(right - left, lower - upper) < 20:
        return None
    camera = camera.cropped(left, upper, right - left, lower - upper)
    spine = unit(scene.place("neck") - pelvis)
    picture = scene.filmed(rng, camera)
    if spine[2] < 0.6 and rng.random() < 0.5:  # as it is read a second time, turned upright
        return crop_subject(picture, camera, unit(spine + rng.normal(0, 0.15, 3)))
    return crop_subject(picture, camera)


def _close_up(rng: np.random.Generator, scene: _Scene, framing: Framing) -> Crop | None:
    points = scene.posed.keypoints
    field = framing.field_of(points)
    target = points[framing.indices(framing.centred_on)].mean(0)
    pixels = np.exp(rng.uniform(np.log(0.27), np.log(1.6))) * PATCH * framing.tokens**0.5
    camera = _random_camera(rng, scene.front, target, 1.9 * field, 1.9 * pixels, rng.choice([0.4, 1.2]) * field / 0.3)
    seen = camera.project(points)
    seen[:, 2] *= pixels / field
    seen += rng.normal(0, _KEYPOINT_ERROR * pixels * rng.uniform(0.3, 1.5), seen.shape)
    seen[:, :2] += rng.laplace(0, _AIM_ERRORS[framing.part or ""] * pixels, 2)
    start, end = np.where(rng.random((2, 2)) < 0.04, rng.uniform(0.2, 0.45, (2, 2)) * camera.width, 0).astype(int)
    framed = camera.cropped(*start, *(camera.width - start - end))
    return crop_close_up(scene.filmed(rng, framed), framed, framing, camera, seen)


def _example(scene: _Scene, seen: Crop) -> Example:
    def cells(values: np.ndarray) -> np.ndarray:
        grid = values.reshape(size, CELLS, size, CELLS, *values.shape[2:])
        rows = grid[seen.places[:, 1] - first, :, seen.places[:, 0] - first]
        return rows.reshape(len(seen.places), CELLS**2, *values.shape[2:])

    first = int(seen.places.min())
    size = int(seen.places.max()) + 1 - first
    window = seen.camera.cropped(first * PATCH, first * PATCH, size * PATCH, size * PATCH)
    person = scene.person
    fragments = rasterise(scene.posed.vertices, person.faces, window.resized(size * CELLS, size * CELLS), side="front")
    parts = np.where(seen.shown, cells(person.parts_in(fragments)), -1)
    depths = cells(np.where(fragments.mask, fragments.depth, 0))
    keypoints = seen.camera.project(scene.posed.keypoints[seen.framing.keypoints])
    is_own = np.isin(parts, seen.framing.parts)
    middle = depths[is_own].mean() if is_own.any() else keypoints[:, 2].mean()
    patches_per_metre = seen.camera.fx / middle / PATCH
    keypoints = np.c_[keypoints[:, :2] / PATCH, (keypoints[:, 2] - middle) * patches_per_metre]
    return {
        "patches": seen.patches,
        "places": seen.places,
        "parts": parts.astype(np.int8),
        "rest": (cells(fragments.interpolate(person.rest)) - seen.framing.origin).astype(np.float16),
        "depth": ((depths - middle) * patches_per_metre * is_own).astype(np.float16),
        "keypoints": keypoints.clip(GRID / 2 - _FARTHEST, GRID / 2 + _FARTHEST).astype(np.float32),
        "hand": scene.hands[0].astype(np.float32),
        "metres_per_patch": np.array(1 / patches_per_metre, np.float32),
    }
