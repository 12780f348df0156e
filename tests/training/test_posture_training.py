import numpy as np
import pytest
from scipy.stats import multivariate_t

from flex4d.avatar.pose.mixture import DEGREES_OF_FREEDOM
from flex4d.avatar.pose.posture import read_mixtures
from flex4d.bodies.human.bvh import MotionClip
from flex4d.errors import InputError
from flex4d.training import posture
from flex4d.training.synth.motion import random_pose, through


def test_a_known_mixture_is_recovered():
    rng = np.random.default_rng(0)
    slanted = np.array([[1, 0.8], [0.8, 1]])
    left = multivariate_t((-8, 0), slanted, DEGREES_OF_FREEDOM).rvs(9000, rng)
    right = multivariate_t((8, 2), np.eye(2), DEGREES_OF_FREEDOM).rvs(3000, rng)
    found = posture.learn_mixture(rng, np.r_[left, right], 2, np.zeros(2))
    order = found.means[:, 0].argsort()
    np.testing.assert_allclose(found.shares[order], (0.75, 0.25), atol=0.02)
    np.testing.assert_allclose(found.means[order], [(-8, 0), (8, 2)], atol=0.1)
    np.testing.assert_allclose(found.covariances[order[0]], slanted, atol=0.2)


def test_a_prior_learnt_from_seated_people_sits(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    clip = MotionClip(through(np.array([random_pose(rng, "sit") for _ in range(5)]), np.linspace(0, 4, 30)), 3)
    (tmp_path / "seated.bvh").touch()
    monkeypatch.setattr(posture, "read_captures", lambda paths: [clip])
    stance = read_mixtures(posture.train_posture(tmp_path, tmp_path / "out"))["stance"]
    left_knee, right_knee = np.degrees(stance.means[0, [15, 24]])
    assert 55 < left_knee < 115 and abs(left_knee - right_knee) < 1


def test_the_animals_prior_needs_no_captures_and_mostly_stands(tmp_path, monkeypatch):
    monkeypatch.setattr(posture, "_ANIMALS", 30)
    mixtures = read_mixtures(posture.train_posture(None, tmp_path, kind="animal"))
    assert set(mixtures) == {"stance", "head", "tail"} and mixtures["stance"].means[0, 2] > 0.8
    with pytest.raises(InputError, match="--motion"):
        posture.train_posture(None, tmp_path)
