"""Reading only some frames, and what fills in the others."""

import cv2
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.schedule import frames_to_read
from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.refinement.bundle import factorised
from flex4d.avatar.refinement.patch_flow import patch_flow, pyramid
from flex4d.bodies.human import load_body
from flex4d.cameras import orbit_camera
from flex4d.views import Track, Views

FPS = 30


def waving(angles):
    """A figure with one arm at each of those angles, or nobody at a NaN."""

    def picture(frame):
        pixels = np.zeros((128, 128, 4), np.uint8)
        if np.isfinite(angles[frame]):
            hand = np.array([64, 40]) + 45 * np.array([np.sin(angles[frame]), np.cos(angles[frame])])
            cv2.line(pixels, (64, 20), (64, 110), (255,) * 4, 16)
            cv2.line(pixels, (64, 40), hand.astype(int).tolist(), (255,) * 4, 7)
        return pixels

    track = Track([orbit_camera(0, 0, 3, width=128)] * len(angles), picture, True)
    return Views({"0": track}, [frame / FPS for frame in range(len(angles))], FPS)


def test_a_calm_second_is_read_at_the_usual_rate_and_a_lively_one_at_twice_that():
    read = np.array(frames_to_read(waving(np.r_[np.ones(30), 1.5 + np.sin(np.arange(31) * 0.6)]), 7.5, 4))
    assert (read[0], read[-1]) == (0, 60)
    assert 7 <= (read < 30).sum() <= 8 and 13 <= (read > 30).sum() <= 15


@pytest.mark.parametrize(("frames", "count"), [(1, 1), (12, 12), (30, 12)])
def test_a_short_clip_is_read_more_often(frames, count):
    assert len(frames_to_read(waving(np.ones(frames)), 7.5, 12)) == count


def test_frames_without_the_subject_leave_no_gap_in_the_readings():
    read = frames_to_read(waving(np.r_[np.full(20, np.nan), np.ones(20)]), 7.5, 2)
    assert np.diff(read).max() <= 5


def test_a_spin_is_resampled_through_whole_turns():
    def spin(times):
        root = Rotation.from_rotvec(np.outer(7 * times, (0, 0, 1))).as_matrix()
        return Motion(
            load_body(), np.outer(times**2, (1, 0, 2)), root, np.sin(5 * times)[:, None, None] + np.zeros((19, 3))
        )

    times = np.arange(61) / FPS
    read = times[[*range(0, 30, 4), *range(30, 61, 2)]]
    found, true = spin(read).resampled(read, times), spin(times)
    for name, values in true.arrays().items():
        np.testing.assert_allclose(found.arrays()[name], values, atol=0.01)


@pytest.mark.parametrize("shift", [(0, 0), (0.3, -0.6), (-5.5, 4.25)])
def test_patches_find_a_shift_whatever_the_brightness(shift):
    rng = np.random.default_rng(0)
    texture = sum(sigma * cv2.GaussianBlur(rng.normal(0, 40, (150, 120)), (0, 0), sigma) for sigma in (1.5, 5))
    moved = cv2.warpAffine(texture, np.c_[np.eye(2), shift], (120, 150), flags=cv2.INTER_LANCZOS4)
    source, target = (pyramid(grey.round().astype(np.uint8)) for grey in (texture + 110, moved + 130))
    errors = patch_flow(source, target, rng.uniform(30, 90, (200, 2))) - shift
    assert np.quantile(np.abs(errors), 0.95) < 0.15
    assert np.isfinite(patch_flow(source, target, np.array([(0, 0), (120, 150), (-1e6, 1e6)]))).all()


@pytest.mark.parametrize("shape", [(60,), (60, 0), (60, 3), (60, 7)])
def test_a_factorisation_solves_any_number_of_right_sides(shape):
    rng = np.random.default_rng(0)
    root = sparse.random_array((60, 60), density=0.05, rng=rng)
    matrix, right = root @ root.T + 0.1 * sparse.eye_array(60), rng.normal(size=shape)
    np.testing.assert_allclose(matrix @ factorised(matrix)(right), right, atol=1e-9)
