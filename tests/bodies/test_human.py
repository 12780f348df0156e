import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from flex4d.bodies.human import STATURE, load_body
from flex4d.bodies.human.skeleton import JOINT, JOINTS
from flex4d.bodies.human.skirt import Skirt
from flex4d.training.synth.motion import random_pose


def posed(**angles):
    body, pose = load_body(), np.zeros((len(JOINTS), 3))
    for name, degrees in angles.items():
        pose[JOINT[name]] = degrees
    return body.pose(body.joints, Rotation.from_rotvec(pose, degrees=True).as_matrix(), body.joints[0])


def test_the_template_is_one_closed_life_sized_skin():
    body = load_body()
    mesh = trimesh.Trimesh(body.vertices, body.faces, process=False)
    assert mesh.is_watertight and mesh.euler_number == 2
    assert 0.05 < mesh.volume < 0.085  # about 50 to 85 kg
    np.testing.assert_allclose(mesh.bounds[:, 2], (0, STATURE), atol=0.01)


def test_the_template_is_the_one_that_the_surface_network_learnt():
    body = load_body()
    np.testing.assert_allclose(body.eye, (0.030, -0.124, 1.588), atol=0.003)
    np.testing.assert_allclose(body.joints[JOINT["left_wrist"]], (0.47, -0.18, 1.04), atol=0.01)


def test_no_rotation_is_a_t_pose_and_joints_bend_the_human_way():
    joints = posed().joints
    np.testing.assert_allclose(joints[JOINT["left_wrist"], 1:], joints[JOINT["left_shoulder"], 1:], atol=1e-5)
    np.testing.assert_allclose(joints[JOINT["right_ankle"], :2], joints[JOINT["right_hip"], :2], atol=1e-5)
    moves = posed(left_elbow=(0, 0, -90), right_knee=(90, 0, 0)).joints - joints
    assert moves[JOINT["left_wrist"], 1] < -0.2 and moves[JOINT["right_ankle"], 1] > 0.35


@pytest.mark.parametrize("stance", ["stand", "step", "wide"])
def test_a_skirt_goes_round_both_legs(stance):
    body = load_body()
    rotations = Rotation.from_rotvec(random_pose(np.random.default_rng(3), stance)).as_matrix()
    bones = body.pose(body.joints, rotations, body.joints[0])
    vertices = bones.skin(body.vertices, body.weights)
    cloth = Skirt(body, 0.4).drape(vertices, bones, 0)
    legs = vertices[(body.vertices[:, 2] > 0.5) & (body.vertices[:, 2] < 0.85)]
    assert (Delaunay(cloth).find_simplex(legs) >= 0).mean() > 0.97
    assert np.ptp(cloth[:, 0]) < np.ptp(vertices[body.vertices[:, 2] < 0.95, 0]) + 0.15
