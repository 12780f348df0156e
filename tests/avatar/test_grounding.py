"""The floor and the scale of a body whose true pose is known, in whole and cut pictures."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.pose.grounding import find_footing, scale_factor
from flex4d.avatar.pose.kinematics import Motion, Shape
from flex4d.avatar.pose.solver import FrameData
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT, JOINTS
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw

CAMERA = orbit_camera(0, 0, 3, (0, 0, 1), width=200, focal=240)
SITTING = {"hip": (-1.5, 0, 0), "knee": (1.5, 0, 0)}


def shape():
    return Shape.mean(load_body())


def skin(motion):
    rest, joints = shape().rest()
    return motion.bones(joints)[0].skin(rest, load_body().weights)


def posed(roll=0, bends=(), pelvis=None):
    """Resting on z = 0, unless the pelvis is given."""
    angles = np.zeros((len(JOINTS), 3))
    for name, angle in dict(bends).items():
        angles[[JOINT[f"left_{name}"], JOINT[f"right_{name}"]]] = angle
    root = Rotation.from_euler("y", roll, degrees=True).as_matrix()
    motion = Motion(load_body(), np.zeros((1, 3)), root[None], angles[None, 1:])
    motion.pelvis[:] = (0, 0, -skin(motion)[:, 2].min()) if pelvis is None else pelvis
    return motion


def frames(motion, bottom=None, is_desk=False, centre=(0, 0, 1)):
    """The picture ends, or a desk begins, at the height `bottom`."""
    vertices = skin(motion)
    picture, camera = draw(vertices, load_body().faces, np.full(vertices.shape, 200.0), CAMERA), CAMERA
    if bottom:
        row = round(CAMERA.project(np.array([0, 0, bottom]))[1])
        picture[row:] = 0
        if not is_desk:
            picture, camera = picture[:row], CAMERA.cropped(0, 0, CAMERA.width, row)
    observation = SimpleNamespace(silhouette=Silhouette.of(picture, camera, 200))
    return FrameData(np.zeros(1), [{"input": observation}], np.array([centre], float))


@pytest.mark.parametrize(("roll", "bends"), [(0, {}), (0, SITTING), (90, {"shoulder": (0, 0, 0)}), (180, {})])
def test_whatever_is_lowest_rests_on_the_floor(roll, bends):
    motion = posed(roll, bends)
    footing = find_footing(shape(), motion, frames(motion))
    assert footing.is_floor_seen and footing.floor == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("bottom", "is_desk"), [(1, False), (1.4, False), (1.05, True)])
def test_unseen_legs_stand_however_they_were_guessed(bottom, is_desk):
    true = posed()
    guess = posed(bends=SITTING, pelvis=true.pelvis)
    footing = find_footing(shape(), guess, frames(true, bottom, is_desk))
    assert not footing.is_floor_seen and footing.floor == pytest.approx(0, abs=0.04)


def test_the_depth_of_a_bust_does_not_hang_on_its_unseen_pelvis():
    true = posed()
    head = true.bones(shape().rest()[1]).joints[0, JOINT["head"]]
    lean = Rotation.from_euler("x", 30, degrees=True).as_matrix()
    guess = Motion(load_body(), head + (true.pelvis - head) @ lean.T, lean[None], true.angles)
    assert abs(guess.pelvis[0, 1]) > 0.25
    factor = scale_factor(shape(), guess, frames(true, 1.4, centre=head), CAMERA.position[None], False)
    assert 3 * factor == pytest.approx(3, abs=0.1)


def test_a_calibrated_worlds_floor_corrects_the_depth_only_if_it_is_one():
    def distance(floor):
        """The cameras converge 10 cm in front of the subject."""
        motion = posed()
        motion.pelvis[:, 2] += floor
        seen = frames(motion, centre=motion.pelvis[0] - (0, 0.1, 0))
        return 3 * scale_factor(shape(), motion, seen, CAMERA.position[None], False)

    assert distance(floor=0) == pytest.approx(3, abs=0.055)
    assert distance(floor=0.3) == pytest.approx(2.9, abs=0.005)


def test_a_camera_that_goes_round_sizes_the_body_so_that_it_stands_still():
    true = posed()[[0] * 8]
    true.pelvis[:, 2] += 0.04  # on a mat, so that the floor alone would make it 3% too large
    cameras = [orbit_camera(45 * step, 10, 3, (0, 0, 1), width=200, focal=240) for step in range(8)]
    vertices = skin(true)
    pictures = [draw(vertices, load_body().faces, np.full(vertices.shape, 200.0), camera) for camera in cameras]
    seen = [
        {"input": SimpleNamespace(silhouette=Silhouette.of(*pair, 200))} for pair in zip(pictures, cameras, strict=True)
    ]
    eyes = np.array([camera.position for camera in cameras])
    data = FrameData(np.arange(8) / 2, seen, eyes + 1.03 * (true.pelvis - eyes))
    assert scale_factor(shape(), true, data, eyes, True) == pytest.approx(1, abs=0.004)
