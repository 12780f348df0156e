"""What the body fit does where the pictures say little: posture and contact."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_t

from flex4d.avatar.pose.contact import Skin, add_contacts
from flex4d.avatar.pose.kinematics import Motion, Shape, keypoints_of, linearise
from flex4d.avatar.pose.mixture import DEGREES_OF_FREEDOM, Mixture
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.avatar.pose.posture import add_posture
from flex4d.avatar.pose.priors import add_priors
from flex4d.bodies.anatomy import MIRROR
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import ALL_JOINTS, JOINT, JOINTS
from flex4d.cameras import orbit_camera

POSE = 63  # numbers in a step of a person's pose

ALL = np.arange(len(JOINTS))


def template():
    return Shape.mean(load_body())


def posed(root=(0, 0, 0), **left):
    """One frame, from rotation vectors in degrees. A limb's joint is set on both sides."""
    angles = np.zeros((len(JOINTS), 3))
    for name, degrees in ({"shoulder": (0, 78, 0), "elbow": (0, 0, -15)} | left).items():
        angles[JOINT.get(f"right_{name}", 0)] = np.radians(degrees) * MIRROR
        angles[JOINT.get(name) or JOINT[f"left_{name}"]] = np.radians(degrees)
    return Motion(
        load_body(), np.array([[0, 0, 0.9]]), Rotation.from_rotvec([root], degrees=True).as_matrix(), angles[None, 1:]
    )


def fitted(motion, seen, depth_sigma, term):
    """The motion after a fit that starts at `motion`, whose `seen` joints a camera on -Y has measured."""
    shape = template()
    measured = keypoints_of(shape, motion)[:, seen]
    weights = np.tile(np.array([0.015, depth_sigma, 0.015]) ** -2, (len(motion), len(seen)))
    for _ in range(15):
        bones = motion.bones(shape.rest()[1])
        points, jacobian = linearise(shape, motion, bones, with_shape=False)
        system = NormalEquations(np.zeros((len(motion), POSE, POSE)), np.zeros((len(motion), POSE)), points, jacobian)
        errors = (points[:, seen] - measured).reshape(len(motion), -1)
        system.add(jacobian[:, seen].reshape(len(motion), -1, POSE), errors, weights)
        add_priors(system, motion, motion.pelvis)
        term(system, motion, bones)
        motion = motion.stepped(-np.linalg.solve(system.hessian, system.gradient[..., None])[..., 0])
    return motion


def posture(system, motion, bones):
    add_posture(system, motion, bones, 1)


def test_the_mixtures_gradient_is_that_of_scipys_density():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, 4, 6))
    mixture = Mixture(np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, 4)), roots @ roots.mT)
    parts = zip(mixture.shares, mixture.means, mixture.covariances, strict=True)
    components = [(share, multivariate_t(mean, covariance, DEGREES_OF_FREEDOM)) for share, mean, covariance in parts]

    def cost(points):
        return -np.log(sum(share * component.pdf(points) for share, component in components))

    point, steps = rng.normal(size=(1, 4)), 1e-5 * np.eye(4)
    gradient = mixture.normal_equations(point, mixture.responsibilities(point), 0)[1]
    np.testing.assert_allclose(gradient[0], (cost(point + steps) - cost(point - steps)) / 2e-5, rtol=1e-5)


def test_knees_and_neck_straighten_where_only_depth_bends_them():
    start = posed(hip=(-7, 0, 0), knee=(15, 0, 0), ankle=(-4, 0, 0), neck=(15, 0, 0), head=(-15, 0, 0))
    angles = np.degrees(fitted(start, ALL, 0.06, posture).angles[0, :, 0])
    assert angles[JOINT["left_knee"] - 1] < 9
    assert angles[JOINT["neck"] - 1] < 7


def test_under_a_bust_the_legs_stand_and_the_arms_hang():
    start = posed(shoulder=(0, 70, 0), elbow=(0, 0, -25), hip=(-15, -5, 0), knee=(15, 0, 0))
    seen = [JOINT[name] for name in ("chest", "neck", "head", "left_shoulder", "right_shoulder")]
    joints = keypoints_of(template(), fitted(start, seen, 0.02, posture))[0]
    for side in ("left", "right"):
        shoulder, wrist, hip, ankle = (joints[JOINT[f"{side}_{n}"]] for n in ("shoulder", "wrist", "hip", "ankle"))
        assert shoulder[2] - wrist[2] > 0.45
        assert hip[2] - ankle[2] > 0.79
        assert abs(ankle[1] - joints[JOINT["neck"], 1]) < 0.12


@pytest.mark.parametrize(
    "start",
    [
        posed((0, 180, 0), shoulder=(0, -65, 0), collar=(0, -20, 0)),
        posed((0, 90, 0)),
        posed((0, 130, 0), hip=(-60, -50, 0), knee=(90, 0, 0)),
        posed(hip=(-90, 0, 0), knee=(90, 0, 0)),
    ],
    ids=["handstand", "lying", "tumbling", "sitting"],
)
def test_a_pose_that_is_measured_survives_however_rare(start):
    moves = keypoints_of(template(), fitted(start, ALL, 0.03, posture)) - keypoints_of(template(), start)
    assert np.linalg.norm(moves[0, ALL], axis=1).mean() < 0.025


def palm_gap(motion):
    """Metres from the left knuckles to the trunk, in the first frame; negative inside it."""
    body = load_body()
    bones = motion.bones(body.joints)[0]
    trunk = body.share("shoulder", "elbow", "wrist") < 0.1
    skin = bones.skin(body.vertices, body.weights)[trunk]
    knuckle = bones.joints[ALL_JOINTS.index("left_middle1")]
    distance, nearest = KDTree(skin).query(knuckle)
    return distance * np.sign((knuckle - skin[nearest]) @ body.normals[trunk][nearest])


def touching(start):
    skin, times = Skin.bare(template()), np.arange(len(start)) / 15
    seen = [{"front": SimpleNamespace(camera=orbit_camera(0, 0, 3))}] * len(start)
    return fitted(start, ALL, 0.06, lambda *arguments: add_contacts(arguments[0], skin, *arguments[1:], times, seen, 1))


def before_the_belly(twist):
    angles = Rotation.from_euler("xy", [twist, 65], degrees=True).as_rotvec(degrees=True)
    motion = posed(shoulder=angles, elbow=(0, 0, -85))
    motion.angles[0, JOINT["right_shoulder"] - 1] = 0
    return motion


def test_a_still_hand_just_before_the_belly_lands_on_it():
    start = before_the_belly(52)
    assert palm_gap(start) > 0.07
    assert 0 < palm_gap(touching(start)) < 0.045


def test_a_hand_stays_off_the_body_if_it_is_far_or_moves():
    far, near = before_the_belly(10), before_the_belly(52)
    moving = near[[0, 0]]
    moving.angles[1, JOINT["left_elbow"] - 1, 2] += 0.15
    for start in (far, moving):
        assert palm_gap(touching(start)) == pytest.approx(palm_gap(start), abs=0.01)


def test_a_hand_inside_the_belly_comes_out():
    start = before_the_belly(80)
    assert palm_gap(start) < -0.02
    assert palm_gap(touching(start)) > -0.01
