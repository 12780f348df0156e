from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.framing import PERSON
from flex4d.avatar.pose.initialisation import _pose_from
from flex4d.avatar.pose.kinematics import Motion, Shape, keypoints_of
from flex4d.bodies.anatomy import MIRROR
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT, JOINTS
from flex4d.cameras import orbit_camera

CAMERA = orbit_camera(20, 10, 4)


def star(roll):
    """Keypoints (K, 3) with straight arms over the head and the legs apart, turned as in a cartwheel."""
    angles = np.zeros((1, len(JOINTS), 3))
    for name, degrees in (("shoulder", -70), ("hip", -25)):
        angles[0, [JOINT[f"left_{name}"], JOINT[f"right_{name}"]]] = np.radians([0, degrees, 0]) * [(1, 1, 1), MIRROR]
    root = Rotation.from_rotvec([[0, roll, 0]], degrees=True).as_matrix()
    return keypoints(Motion(load_body(), np.array([[0, 0, 1.0]]), root, angles[:, 1:]))


def keypoints(motion):
    return keypoints_of(Shape.mean(load_body()), motion)[0]


def first_pose(points, sigma):
    seen = CAMERA.project(points)
    seen[:, 2] = (seen[:, 2] / seen[0, 2] - 1) * CAMERA.fx
    observation = SimpleNamespace(framing=PERSON, camera=CAMERA, keypoints=seen, sigma=np.tile(sigma, (2, 1)).T)
    return Motion(load_body(), *(value[None] for value in _pose_from(observation)))


@pytest.mark.parametrize("roll", [0, 90, 180, 250])
def test_noise_does_not_wring_the_straight_limbs_of_a_cartwheel(roll):
    truth, rng = star(roll), np.random.default_rng(roll)
    for _ in range(8):
        found = first_pose(truth + rng.normal(0, 0.015, truth.shape), np.full(len(truth), 2.0))
        joints = keypoints(found)[: len(JOINTS)]
        assert np.linalg.norm(joints - joints[0] - (truth - truth[0])[: len(JOINTS)], axis=1).max() < 0.2
        assert np.abs(found.angles[0, JOINT["left_hip"] - 1, 2]) < np.radians(45)


def test_an_arm_that_is_only_guessed_hangs():
    truth = star(0)
    sigma = np.full(len(truth), 2.0)
    sigma[[JOINT["left_elbow"], JOINT["left_wrist"]]] = 40
    heights = keypoints(first_pose(truth, sigma))[:, 2]
    assert heights[JOINT["left_wrist"]] < heights[JOINT["left_shoulder"]] - 0.4
    assert heights[JOINT["right_wrist"]] > heights[JOINT["right_shoulder"]] + 0.4
