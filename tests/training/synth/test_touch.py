import numpy as np
import pytest
from scipy.spatial import KDTree

from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINTS
from flex4d.training.synth.touch import with_resting_hands

T_POSE = np.tile(np.eye(3), (len(JOINTS), 1, 1))


@pytest.mark.parametrize(("site", "joint"), [("thigh", "hip"), ("chest", "chest"), ("cheek", "head")])
def test_both_hands_lie_on_the_part_that_is_named(site, joint):
    body = load_body()
    pose = with_resting_hands(np.random.default_rng(0), T_POSE, body.vertices, body.joints, site)
    vertices = body.pose(body.joints, pose, np.zeros(3)).skin(body.vertices, body.weights)
    part = KDTree(vertices[body.share(joint) > 0.3])
    for hand in ("left_wrist", "right_wrist"):
        assert np.median(part.query(vertices[body.share(hand) > 0.5])[0]) < 0.04


def test_a_standing_person_cannot_reach_their_lap():
    body = load_body()
    assert np.allclose(with_resting_hands(np.random.default_rng(0), T_POSE, body.vertices, body.joints, "lap"), T_POSE)
