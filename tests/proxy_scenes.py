"""Small scenes with known answers, for the proxy generator's tests."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.human import load_body
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw
from flex4d.training.synth.motion import pelvis_path, random_pose, through
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.wardrobe import Cloth, random_look
from flex4d.views import Track, Views

FPS = 10


def camera_at(azimuth, size=256):
    return orbit_camera(azimuth, 5, 3, width=size)


def views_of(pictures, cameras):
    """From {label: [picture]} and {label: camera}."""
    tracks = {label: Track([cameras[label]] * len(p), p.__getitem__, True) for label, p in pictures.items()}
    return Views(tracks, [frame / FPS for frame in range(len(next(iter(pictures.values()))))], FPS)


def iou(a, b):
    a, b = a[..., 3] > 127, b[..., 3] > 127
    return (a & b).sum() / (a | b).sum()


class Dancer:
    """A pale person with black hair and a red top, who moves between two poses while turning by `turn` degrees."""

    def __init__(self, frames, turn=0, top="sweater", prop=None, movement=0.5):
        rng = np.random.default_rng(11)
        plain = {"hat": None, "prop": prop, "glasses": None, "beard": None, "loose": False, "accessory": None}
        look = replace(
            random_look(rng),
            **plain,
            figure="adult",
            skin="pale",
            hair="short",
            hair_colour="black",
            top=top,
            top_cloth=Cloth("red", "plain", "white"),
            bottom=None if top == "dress" else "trousers",
            bottom_cloth=Cloth("blue", "plain", "white"),
            hem=0.45,
        )
        self.person, self.light, beats = Person(rng, 3, look), Light(rng, 0), np.linspace(0, movement, frames)
        rotations = through(np.array([random_pose(rng, "stand"), random_pose(rng, "wide")]), beats)
        turns = Rotation.from_rotvec(np.outer(np.linspace(0, turn, frames), (0, 0, 1)), degrees=True)
        rotations[:, 0] = turns.as_matrix() @ rotations[:, 0]
        joints = self.person.rest_joints
        bones = load_body().pose(joints, rotations, pelvis_path(joints, rotations) * (0, 0, 1))
        self.posed = [self.person.posed(bones[frame]) for frame in range(frames)]

    def picture(self, camera, frame):
        vertices, person = self.posed[frame].vertices, self.person
        return draw(vertices, person.faces, self.light.on(person, vertices), camera, lattice=person.lattice)

    def views(self, azimuths):
        cameras = {str(azimuth): camera_at(azimuth, 384) for azimuth in azimuths}
        return views_of({k: [self.picture(c, f) for f in range(len(self.posed))] for k, c in cameras.items()}, cameras)
