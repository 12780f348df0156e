from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import GRID, PATCH, crop_close_up
from flex4d.avatar.perception.framing import HANDS, HEAD, PERSON
from flex4d.avatar.perception.observation import CropObservation
from flex4d.avatar.pose.data_terms import add_network_term, no_residuals
from flex4d.avatar.pose.fingers import hand_poses
from flex4d.avatar.pose.kinematics import control_points
from flex4d.bodies.human import load_body
from flex4d.bodies.human.hands import RELAXED
from flex4d.bodies.human.skeleton import PART
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw


@pytest.mark.parametrize("framing", PERSON.close_ups, ids=lambda framing: framing.part)
@pytest.mark.parametrize("seed", range(3))
def test_a_close_up_holds_its_whole_part_upright_however_the_body_lies(framing, seed):
    body, rng = load_body(), np.random.default_rng(seed)
    turn = Rotation.from_euler("zy", [rng.uniform(-30, 30), rng.uniform(-180, 180)], degrees=True)
    size = rng.uniform(0.6, 1.1)
    vertices, joints = (size * turn.apply(points - body.joints[0]) for points in (body.vertices, body.joints))
    camera = orbit_camera(0, 0, 3, (0, 0, 0), width=900)
    is_own = body.parts == PART[framing.part]
    picture = draw(vertices, body.faces, np.where(is_own[:, None], (255, 0, 0), (0, 0, 255)), camera)
    keypoints = camera.project(body.keypoints(vertices, joints)) * (1, 1, camera.fx / 3)

    crop = crop_close_up(picture, camera, framing, camera, keypoints)
    red = (crop.patches[..., 0] > 200).sum() / crop.camera.fx**2
    assert red == pytest.approx((picture[..., 0] * (picture[..., 3] / 255) > 160).sum() / camera.fx**2, rel=0.25)
    bottom, top = crop.camera.project(body.keypoints(vertices, joints)[framing.indices(framing.upright)])
    assert bottom[1] - top[1] > 4 * abs(bottom[0] - top[0])
    # A right hand's mirror image must fall on the patches that a left hand does.
    columns = GRID - 1 - crop.places[:, 0] if framing.is_mirrored else crop.places[:, 0]
    assert columns.min() == (GRID - round(framing.tokens**0.5)) // 2


def test_a_crops_depths_say_how_the_head_turns_but_not_how_far_it_is():
    points = control_points(load_body()).rest.astype(float)
    camera = orbit_camera(20, 0, 30, (0, 0, 1.6), width=GRID * PATCH, focal=15_000)
    seen = camera.project(points[HEAD.keypoints])
    seen[:, 2] = (seen[:, 2] - 29.9) * camera.fx / 30
    observation = CropObservation(HEAD, camera, seen, np.ones((len(seen), 2)), *[np.zeros(0)] * 5)

    def terms(moved):
        sums = no_residuals(load_body())
        offset = add_network_term(sums, observation, moved, None)[0]
        away = np.tile(camera.forward, (len(points), 1))
        stiffness = np.einsum("pa,pab,pb->", away, sums[..., :3], away)
        return np.abs(sums[..., 3] @ camera.forward).sum(), 1 - np.sum(offset * away) ** 2 / stiffness

    shifted, left_over = terms(points + 0.05 * camera.forward)
    tilted, _ = terms(points + 0.2 * np.outer(points[:, 2] - 1.6, camera.forward))
    assert shifted < 0.05 * tilted and abs(left_over) < 0.01


def test_fingers_follow_clear_readings_and_relax_without_them():
    times = np.arange(90) / 15
    rng = np.random.default_rng(0)

    def seen(frame):
        fist = np.stack([0.9 + rng.normal(0, 0.08, 7), np.full(7, 0.06)])
        blind = np.stack([rng.random(7), np.full(7, 0.25)])
        readings = zip(HANDS, (fist if frame < 30 else blind, blind), strict=True)
        return [SimpleNamespace(close_ups=[SimpleNamespace(framing=f, hand=hand) for f, hand in readings])]

    poses = hand_poses(times, map(seen, range(len(times))))
    np.testing.assert_allclose(poses[:22, 0], 0.9, atol=0.12)
    assert np.abs(np.diff(poses[:22, 0], axis=0)).mean() < 0.04  # the readings jump by 0.09
    np.testing.assert_allclose(poses[-15:, 0], np.tile(RELAXED, (15, 1)), atol=0.03)
    np.testing.assert_allclose(poses[:, 1], np.tile(RELAXED, (90, 1)), atol=1e-6)
