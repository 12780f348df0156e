import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from flex4d.bodies.human import STATURE, load_body
from flex4d.bodies.human.face import FEATURES
from flex4d.bodies.human.model import CHILD, TEN_YEARS
from flex4d.bodies.human.skeleton import ALL_JOINTS, FINGERS, JOINT, JOINTS
from flex4d.bodies.human.skirt import Skirt
from flex4d.training.synth.motion import random_pose

SIDES = ("left", "right")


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


def fingertips(hands):
    """(2, 5, 3) from the wrists, in the T-pose."""
    body = load_body()
    bones = body.pose(body.joints, np.tile(np.eye(3), (len(JOINTS), 1, 1)), body.joints[0], np.array(hands, float))
    ends = [body.weights[:, ALL_JOINTS.index(f"{side}_{finger}3")] ** 8 for side in SIDES for finger in FINGERS]
    tips = np.array([np.average(bones.skin(body.vertices, body.weights), 0, end) for end in ends]).reshape(2, 5, 3)
    return tips - bones.joints[[JOINT[f"{side}_wrist"] for side in SIDES], None]


def test_fingers_close_into_the_palm_and_each_hand_mirrors_the_other():
    flat, fist = fingertips([0] * 7), fingertips([1, 1, 1, 1, 1, 1, 0])
    assert (flat[0, 1:, 0] > 0.14).all() and (fist[0, 1:, 0] < 0.1).all()
    assert (fingertips([0.5] * 7)[0, 1:, 2] < flat[0, 1:, 2] - 0.03).all()  # palms face down
    np.testing.assert_allclose(fist[1] * (-1, 1, 1), fist[0], atol=0.003)
    spread = fingertips([0, 0, 0, 0, 0, 0, 1])
    assert np.ptp(spread[0, 1:, 1]) > np.ptp(flat[0, 1:, 1]) + 0.04


def test_the_faces_features_lie_on_its_skin():
    body = load_body()
    assert (
        np.linalg.norm(body.vertices[list(body.face_landmarks.values())] - [*FEATURES.values()], axis=1).max() < 0.013
    )
    head = np.flatnonzero(body.share("head") > 0.5)
    np.testing.assert_allclose(body.vertices[head[body.vertices[head, 1].argmin()]], FEATURES["nose_tip"], atol=0.004)


def test_a_child_is_fewer_heads_tall():
    body = load_body()

    def heads_tall(child):
        heights = body.shaped(child * np.eye(body.shape_count)[CHILD])[0][:, 2]
        return np.ptp(heights) / (heights.max() - heights[body.face_landmarks["chin"]])

    assert 7.2 < heads_tall(0) < 8.2 and 6 < heads_tall(TEN_YEARS) < 7.1
