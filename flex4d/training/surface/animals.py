"""Synthetic animals to learn from: mostly from the side or the front, and often from above, as people film them."""

from collections.abc import Iterator, Sequence

import numpy as np

from flex4d.avatar.perception.crop import Crop, crop_subject
from flex4d.avatar.perception.framing import ANIMAL, Framing
from flex4d.bodies.human.bvh import MotionClip
from flex4d.cameras import Camera
from flex4d.cameras.camera import azimuth_of
from flex4d.training.surface.examples import Lesson, Scene, Syllabus, camera_about, framed
from flex4d.training.synth.animal import Animal
from flex4d.training.synth.gait import random_gait
from flex4d.training.synth.scene import Light

_SIDE_PROBABILITY = 0.55  # that the camera is about beside the animal, rather than anywhere round it
_LEVEL_PROBABILITY = 0.65  # that it is about level with the animal, rather than looking down
_CLOSE_PROBABILITY = 0.1  # that the frame holds only the head and part of the trunk
_CUTS = (0.07, 0.03, 0.07, 0.1)  # probabilities that the frame cuts the left, the top, the right and the bottom


def _scenes(rng: np.random.Generator, motions: Sequence[MotionClip]) -> Iterator[Scene]:
    animal = Animal(rng, detail=3)
    skeleton = ANIMAL.body.skeleton(animal.rest_joints)
    while True:
        gait = random_gait(rng, animal.species, animal.rest_joints, animal.bare, np.zeros(1))
        posed = animal.posed(skeleton.pose(gait.rotations[0], gait.pelvis[0]))
        front = azimuth_of(-gait.rotations[0, 0, :, 1], np.zeros(3))
        yield Scene(animal, posed, Light(rng).on(animal, posed.vertices), front)


def _whole(rng: np.random.Generator, scene: Scene, framing: Framing) -> Crop | None:
    vertices = scene.posed.vertices
    low, high = vertices.min(0), vertices.max(0)
    length = float(np.linalg.norm(high - low))
    is_beside = rng.random() < _SIDE_PROBABILITY
    azimuth = scene.front + (rng.choice([-1, 1]) * rng.normal(70, 30) if is_beside else rng.uniform(0, 360))
    pitch = rng.normal(7, 9) if rng.random() < _LEVEL_PROBABILITY else rng.uniform(5, 55)
    pixels = rng.uniform(170, 380)
    window: Camera | None
    if rng.random() < _CLOSE_PROBABILITY:
        target = (scene.place(framing, "head") + scene.place(framing, "chest")) / 2
        window = camera_about(rng, azimuth, pitch, target, rng.uniform(0.45, 0.75) * length, pixels, 0.7 * length)
    else:
        camera = camera_about(rng, azimuth, pitch, (low + high) / 2, length, pixels, 0.9 * length)
        window = framed(rng, camera, vertices, _CUTS)
    return crop_subject(scene.filmed(rng, window), window, framing) if window else None


ANIMALS = Syllabus(_scenes, {"whole": Lesson(ANIMAL, _whole, views=1, share=1, loss_weight=1)}, poses=4)
