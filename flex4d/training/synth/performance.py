"""A synthetic subject in motion, ready to be filmed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.quadruped import load_quadruped
from flex4d.cameras import Camera
from flex4d.training.synth.animal import Animal
from flex4d.training.synth.gait import random_gait
from flex4d.training.synth.motion import pelvis_path, random_motion
from flex4d.training.synth.person import Person
from flex4d.training.synth.subject import Subject

_ANIMAL_SPAN = 2.0  # metres: the most that an animal's movements take up along any axis
_SHRINKAGES = np.linspace(1, 0.4, 16)  # of that span, to try in turn
_FRAMING_STRIDE = 5  # every so many vertices are kept in view
_MARGIN = 0.02  # of the picture, at each edge


@dataclass(frozen=True)
class Performance:
    subject: Subject
    kind: str
    caption: str
    vertices_at: Callable[[int], np.ndarray]
    """The subject's vertices in a frame, in the world."""


def person_performance(
    rng: np.random.Generator,
    motion_rng: np.random.Generator,
    detail: int,
    times: np.ndarray,
    motions: Sequence[MotionClip],
) -> Performance:
    person = Person(rng, detail)
    rotations = random_motion(motion_rng, times, motions)
    bones = load_body().pose(person.rest_joints, rotations, pelvis_path(person.rest_joints, rotations))
    return Performance(person, "person", person.look.caption, lambda frame: person.posed(bones[frame]).vertices)


def animal_performance(
    rng: np.random.Generator,
    motion_rng: np.random.Generator,
    detail: int,
    times: np.ndarray,
    species: str | None,
    cameras: Collection[Camera],
) -> Performance:
    """It moves on the spot, as on a treadmill, and is about as large as the cameras can keep in view."""
    animal = Animal(rng, detail, species)
    gait = random_gait(motion_rng, animal.species, animal.rest_joints, animal.bare, times)
    bones = load_quadruped().skeleton(animal.rest_joints).pose(gait.rotations, gait.pelvis - gait.travel)
    swept = np.concatenate([animal.posed(bones[i]).vertices[::_FRAMING_STRIDE].copy() for i in range(len(times))])
    centre = (swept.min(0) + swept.max(0)) / 2 * (1, 1, 0)
    scale = _scale_in_view(swept - centre, cameras)
    caption = f"{animal.caption.capitalize()}, {gait.action}."
    return Performance(
        animal, animal.species, caption, lambda frame: scale * (animal.posed(bones[frame]).vertices - centre)
    )


def _scale_in_view(points: np.ndarray, cameras: Collection[Camera]) -> float:
    """The largest scale at which every camera sees all the points. Close-up cameras may see them at none."""

    def sees(camera: Camera, scale: float) -> bool:
        shares = camera.project(scale * points)[:, :2] / (camera.width, camera.height)
        return bool((np.abs(shares - 0.5) < 0.5 - _MARGIN).all())

    scales = (_ANIMAL_SPAN / np.ptp(points, axis=0).max() * _SHRINKAGES).tolist()
    return float(next((scale for scale in scales if all(sees(camera, scale) for camera in cameras)), scales[0]))
