import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.human.captures import calibrated
from flex4d.bodies.human.skeleton import JOINT, JOINTS, PARENTS
from flex4d.bodies.skinning import relative_to


def performance(bias):
    """Standing for 20 frames, and then with both thighs level. `bias` is each bone's false pitch, in degrees."""
    pitches = np.zeros((30, len(JOINTS)))
    pitches[20:, [JOINT["left_hip"], JOINT["right_hip"]]] = -90
    for name, degrees in bias.items():
        pitches[:, JOINT[name]] += degrees
    return relative_to(PARENTS, Rotation.from_rotvec(pitches[..., None] * (1, 0, 0), degrees=True).as_matrix())


def pitch(clip, name):
    return Rotation.from_matrix(clip.rotations[:, JOINT[name]]).as_rotvec(degrees=True)[:, 0]


def test_each_performer_stands_straight_and_still_sits_down():
    crouched = performance({"left_hip": -8, "right_hip": -8, "left_knee": 16, "right_knee": 16, "head": 20})
    first, second = calibrated([MotionClip(crouched, 3, b"a"), MotionClip(performance({"head": -15}), 3, b"b")])
    for clip in (first, second):
        assert np.abs(pitch(clip, "head")).max() < 0.1
        assert pitch(clip, "left_knee")[:20].max() < 5
        assert np.abs(pitch(clip, "right_knee")[20:] - 90).max() < 5


def test_a_performer_who_never_stands_is_not_straightened():
    (seated,) = calibrated([MotionClip(performance({"head": 20})[20:], 3)])
    assert np.allclose(pitch(seated, "head"), 20) and np.allclose(pitch(seated, "left_knee"), 90)
