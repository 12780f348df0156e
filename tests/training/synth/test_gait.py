import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.bodies.quadruped import SPECIES, load_quadruped
from flex4d.bodies.quadruped.skeleton import ANATOMY
from flex4d.training.synth.gait import random_gait


def moving(species, times, action=None, seed=0):
    """The gait, the joints (T, J, 3) and the skin (T, V, 3)."""
    body = load_quadruped()
    vertices, joints = body.shaped(body.species_shape(species))
    gait = random_gait(np.random.default_rng(seed), species, joints, vertices, times, action)
    bones = body.skeleton(joints).pose(gait.rotations, gait.pelvis)
    return gait, bones.joints, bones.skin(vertices, body.weights)


def soles(skin):
    body = load_quadruped()
    return skin[:, [body.landmarks[name] for name in body.soles]]


@pytest.mark.parametrize("species", SPECIES)
def test_poses_are_within_the_limits_and_on_the_floor(species):
    for seed in range(4):
        gait, _, skin = moving(species, [0.0], seed=[seed, *species.encode()])
        turns = Rotation.from_matrix(gait.rotations[0]).as_rotvec()
        assert (turns > ANATOMY.lowest - 1e-6).all() and (turns < ANATOMY.highest + 1e-6).all()
        assert skin[..., 2].min() > -0.03
        if gait.action in ("walking", "standing", "sitting", "lying", "grazing"):
            assert skin[..., 2].min() < 0.02


@pytest.mark.parametrize("species", ["cat", "horse", "bear"])
def test_planted_paws_stay_still_while_the_body_walks_on(species):
    gait, _, skin = moving(species, np.arange(60) / 60, "walking")
    paws = soles(skin)
    speeds = np.linalg.norm(np.diff(paws[..., :2], axis=0), axis=2) / np.linalg.norm(gait.pelvis[-1, :2]) * 59
    assert gait.pelvis[-1, 1] < -0.4
    assert (np.quantile(speeds, 0.4, axis=0) < 0.1).all() and (speeds.max(0) > 2).all()
    assert (np.sort(paws[..., 2], axis=1)[:, 1] < 0.04).all()  # two paws are always down


@pytest.mark.parametrize(("action", "partner"), [("trotting", "right"), ("pacing", "left")])
def test_a_trot_pairs_diagonal_legs_and_a_pace_those_of_one_side(action, partner):
    _, joints, _ = moving("camel", np.arange(40) / 30, action)
    fore, hind = (
        joints[:, ANATOMY.joint[name], 1] - joints[:, 0, 1] for name in ("left_forepaw", f"{partner}_hindpaw")
    )
    assert np.corrcoef(fore, hind)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("species", "action", "landmark"),
    [("horse", "grazing", "nose"), ("dog", "lying", "belly"), ("cow", "lying", "belly")],
)
def test_what_should_be_near_the_floor_is(species, action, landmark):
    index = load_quadruped().landmarks[landmark]
    standing, lowered = (moving(species, [0.0], name)[2][0, index, 2] for name in ("standing", action))
    assert lowered < 0.35 * standing


def test_a_sitting_dog_has_low_hips_and_all_four_paws_down():
    _, joints, skin = moving("dog", [0.0], "sitting")
    assert joints[0, ANATOMY.joint["left_hip"], 2] < 0.5 * joints[0, ANATOMY.joint["left_shoulder"], 2]
    assert soles(skin)[..., 2].max() < 0.05
