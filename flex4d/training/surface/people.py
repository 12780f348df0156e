"""Synthetic people to learn from: whole or cut off by the frame, and close-ups of their heads and hands."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import PATCH, Crop, crop_close_up, crop_subject
from flex4d.avatar.perception.framing import HANDS, HEAD, PERSON, Framing
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.human.skeleton import JOINT
from flex4d.cameras import Camera
from flex4d.cameras.camera import azimuth_of
from flex4d.meshes import unit
from flex4d.training.surface.examples import Lesson, Scene, Syllabus, camera_about, framed
from flex4d.training.synth.motion import random_hands, random_motion
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.touch import with_resting_hands

_MOCAP_PROBABILITY = 0.6  # that a pose is taken from a motion clip, if there are any
_RESTING_PROBABILITY = 0.25  # that an upright person has a hand on their body
_TUMBLE_PROBABILITY = 0.03  # that a pose is turned any way up
# Shares of a close-up's width by which the keypoints that aim it are out: each by itself, and all together.
_KEYPOINT_ERROR = 0.035
_AIM_ERRORS = {"head": 0.04, "left_hand": 0.1}

_SIDE_CUTS = (0.04, 0.07, 0.04)  # probabilities that the frame cuts the left, the top and the right


def _scenes(rng: np.random.Generator, motions: Sequence[MotionClip]) -> Iterator[Scene]:
    person = Person(rng, detail=4)
    while True:
        yield _random_scene(rng, person, motions)


def _random_scene(rng: np.random.Generator, person: Person, motions: Sequence[MotionClip]) -> Scene:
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
    light = Light(rng, front if rng.random() < 0.6 else None)
    return Scene(person, posed, light.on(person, posed.vertices), front, hands[0])


def _random_camera(
    rng: np.random.Generator, front: float, target: np.ndarray, field: float, pixels: float, nearest: float
) -> Camera:
    """A camera, more often in front, whose square picture of that many `pixels` is `field` metres wide at `target`."""
    azimuth = rng.normal(front, 35) if rng.random() < 0.45 else rng.uniform(0, 360)
    pitch = rng.normal(3, 9) if rng.random() < 0.8 else rng.uniform(-25, 50)
    return camera_about(rng, azimuth, pitch, target, field, pixels, nearest)


def _whole(rng: np.random.Generator, scene: Scene, framing: Framing) -> Crop | None:
    """From head to foot, or down to anywhere from the shins to the neck."""
    top, pelvis = scene.place(framing, "crown"), scene.place(framing, "pelvis")
    trunk = float(np.linalg.norm(top - pelvis))
    is_cut = rng.random() < 0.42
    shown = rng.uniform(0.35, 1.25) * trunk if is_cut and rng.random() < 0.8 else 2.2 * trunk
    target = top + (pelvis - top) * (shown / trunk / 2)
    camera = _random_camera(rng, scene.front, target, shown, rng.uniform(170, 400), 0.15 + 0.9 * shown)
    lower = camera.height if shown < 2 * trunk else None
    window = framed(rng, camera, scene.posed.vertices, (*_SIDE_CUTS, is_cut), lower)
    if window is None:
        return None
    spine = unit(scene.place(framing, "neck") - pelvis)
    picture = scene.filmed(rng, window)
    if spine[2] < 0.6 and rng.random() < 0.5:  # as it is read a second time, turned upright
        return crop_subject(picture, window, framing, unit(spine + rng.normal(0, 0.15, 3)))
    return crop_subject(picture, window, framing)


def _close_up(rng: np.random.Generator, scene: Scene, framing: Framing) -> Crop | None:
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
    window = camera.cropped(*start, *(camera.width - start - end))
    return crop_close_up(scene.filmed(rng, window), window, framing, camera, seen)


PEOPLE = Syllabus(
    _scenes,
    {
        "whole": Lesson(PERSON, _whole, views=3, share=0.5, loss_weight=1),
        "head": Lesson(HEAD, _close_up, views=1, share=0.2, loss_weight=0.5),
        "hand": Lesson(HANDS[0], _close_up, views=2, share=0.3, loss_weight=0.4),
    },
    poses=3,
)
