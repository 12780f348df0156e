"""Which way the body faces, when some readings take its back for its front."""

from dataclasses import replace

import numpy as np
import pytest
from proxy_scenes import views_of
from safetensors.numpy import save_file
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.framing import PERSON
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.pose.initialisation import initial_pose
from flex4d.avatar.pose.orientation import orient
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import PART
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw, smooth


def yawed(degrees):
    return Rotation.from_rotvec(np.outer(degrees, (0, 0, 1)), degrees=True).as_matrix()


def degrees_between(a, b):
    return np.degrees(Rotation.from_matrix(a @ b.swapaxes(-1, -2)).magnitude())


def oriented(times, truth, read, flow=0.8):
    """For one camera in front, whose noisy readings are `read` degrees."""
    read = read + np.random.default_rng(0).normal(0, 4, len(times))
    turns = flow * np.exp(1j * np.radians(np.diff(truth)))
    roots = np.stack([yawed(read), yawed(180 - read)], 1)
    return orient(times, turns, np.arange(len(times)), roots, np.full(len(times), 0.4))


@pytest.mark.parametrize("fps", [7.5, 15, 30])
def test_a_back_that_is_long_taken_for_a_front_is_reversed(fps):
    times = np.arange(0, 6, 1 / fps)
    truth = np.interp(times, [0.5, 2, 4.5, 5.5], [0, 180, 190, 360])
    flipped = (times > 2) & (times < 4.5)
    found = oriented(times, truth, np.where(flipped, 180 - truth, truth))
    np.testing.assert_array_equal(found.is_reversed, flipped)
    assert np.ptp(np.degrees(found.twists) - truth) < 30


@pytest.mark.parametrize("flow", [0, 0.8])
@pytest.mark.parametrize("fps", [7.5, 30])
@pytest.mark.parametrize("headings", [(0, 90, 0), (0, 600, 1200)], ids=["to profile and back", "a fast spin"])
def test_true_readings_are_left_alone(headings, fps, flow):
    times = np.arange(0, 2, 1 / fps)
    truth = np.interp(times, [0, 1, 2], headings)
    found = oriented(times, truth, truth, flow)
    assert found.is_trusted.all()
    assert not found.is_reversed[np.abs(np.cos(np.radians(truth))) > 0.2].any()


def test_an_outlier_is_not_trusted():
    times, is_outlier = np.arange(30) / 15, np.arange(30) == 12
    np.testing.assert_array_equal(oriented(times, 0 * times, 90.0 * is_outlier).is_trusted, ~is_outlier)


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0)], ids=["somersault", "cartwheel"])
def test_going_upside_down_is_no_flip(axis):
    times = np.arange(30) / 15
    roots = Rotation.from_rotvec(np.outer(180 * times, axis), degrees=True).as_matrix()
    reversals = np.diag([1, -1, 1]) @ roots @ np.diag([-1, 1, 1])
    found = orient(times, np.ones(29, complex), np.arange(30), np.stack([roots, reversals], 1), np.full(30, 0.4))
    assert found.is_trusted.all()
    assert not found.is_reversed.any()


def test_an_upside_down_reading_of_an_upright_body_is_not_trusted():
    is_wrong = np.arange(30) == 12
    roots = Rotation.from_rotvec(np.outer(np.pi * is_wrong, (0, 1, 0))).as_matrix()
    reversals = np.diag([1, -1, 1]) @ roots @ np.diag([-1, 1, 1])
    found = orient(np.arange(30) / 15, np.ones(29), np.arange(30), np.stack([roots, reversals], 1), np.full(30, 0.4))
    np.testing.assert_array_equal(found.is_trusted, ~is_wrong)


def rolled(degrees):
    return Rotation.from_rotvec(np.outer(degrees, (0, 1, 0)), degrees=True).as_matrix()


def filmed(folder, truth, read, rolls=0):
    """A mottled body at the `truth` headings, read at {azimuth: headings}. NaN is a frame that misses it.

    It is then turned by `rolls`, as in a cartwheel.
    """
    rolls = rolled(np.broadcast_to(rolls, len(truth)))
    body = load_body()
    noise = smooth(np.random.default_rng(0).normal(size=len(body.vertices)), body.neighbour_mean, 1)
    colours = (128 + 60 * noise / noise.std()).clip(0, 255)[:, None].repeat(3, 1)
    cameras = {str(azimuth): orbit_camera(azimuth, 0, 3, width=256) for azimuth in read}

    def placed(points, heading, frame):
        return (points - body.joints[0]) @ (rolls[frame] @ yawed([heading])[0]).T + (0, 0, 0.9)

    pictures = {
        k: [draw(placed(body.vertices, h, f), body.faces, colours, c) for f, h in enumerate(truth)]
        for k, c in cameras.items()
    }
    observations = Observations(views_of(pictures, cameras), PERSON, folder)
    matched = np.arange(0, len(body.vertices), 50)
    for (label, camera), headings in zip(cameras.items(), read.values(), strict=True):
        for frame, heading in enumerate(headings):
            arrays = {}
            if not np.isnan(heading):
                points = np.r_[body.keypoints(body.vertices, body.joints), body.vertices[matched]]
                seen = camera.project(placed(points, heading, frame))
                seen[:, 2] = (seen[:, 2] / seen[0, 2] - 1) * camera.fx
                keypoints, places = np.split(seen, [-len(matched)])
                whole = {
                    "camera": camera.numbers,
                    "keypoints": keypoints,
                    "sigma": np.full((len(keypoints), 2), 6.0),
                    "vertices": matched,
                    "places": places,
                    "match_sigma": np.ones(len(matched)),
                    "parts": np.full((4, 4), body.parts[body.landmarks["left_toes"]], np.int8),
                    "hand": np.zeros((2, 7)),
                }
                arrays = {"camera": camera.numbers, "alpha": pictures[label][frame][..., 3]}
                arrays |= {f"whole.{name}": array for name, array in whole.items()}
            save_file({k: np.ascontiguousarray(v) for k, v in arrays.items()}, observations._path((label, frame)))
    return observations


@pytest.mark.parametrize(
    ("way", "rolls"),
    [(1, 0), (-1, 0), (1, 90), (-1, 180), (1, np.linspace(0, 360, 25))],
    ids=["left", "right", "rolling on the floor", "on the hands", "in a cartwheel"],
)
def test_the_pictures_tell_a_whole_turn_from_a_turn_to_profile_and_back(tmp_path, way, rolls):
    truth = way * np.arange(0.0, 361, 15)
    is_back = np.cos(np.radians(truth)) < 0
    observations = filmed(tmp_path, truth, {0: np.where(is_back, 180 - truth, truth)}, rolls)
    assert degrees_between(initial_pose(observations).motion.root, rolled(rolls) @ yawed(truth)).max() < 15


def test_a_reversed_observation_is_corrected_throughout(tmp_path):
    body, truth = load_body(), np.full(5, 160.0)
    observations = filmed(tmp_path, truth, {0: [160, 160, 20, 160, 160]})
    for _ in range(2):  # a second pass must not undo the first
        assert all(initial_pose(observations).trusted)
    right, corrected = observations[1]["0"], observations[2]["0"]
    np.testing.assert_allclose(corrected.keypoints[:, 2], right.keypoints[:, 2], atol=1)
    # The wrong reading was projected from another body, so perspective moves its pixels a little.
    assert np.abs(corrected.keypoints - right.keypoints)[:, :2].mean() < 2
    posed = (body.vertices[corrected.vertices] - body.joints[0]) @ yawed([160])[0].T + (0, 0, 0.9)
    assert np.abs(corrected.camera.project(posed) - corrected.places)[:, :2].mean() < 3
    assert corrected.parts[0, 0] == body.parts[body.landmarks["right_toes"]]
    skirted = replace(right, parts=np.full((4, 4), PART["skirt"], np.int8))
    assert (skirted.reversed_in_depth().parts == PART["skirt"]).all()


def test_other_cameras_overrule_one_that_is_always_wrong(tmp_path):
    observations = filmed(tmp_path, [170], {0: [10], 120: [170], 240: [170]})
    assert degrees_between(initial_pose(observations).motion.root, yawed([170])).max() < 10
    assert observations.reversals == {("0", 0)}


def test_frames_that_miss_the_subject_turn_evenly(tmp_path):
    truth = np.arange(100.0, 261, 20)
    is_missed = np.abs(truth - 180) < 50
    initial = initial_pose(filmed(tmp_path, truth, {0: np.where(is_missed, np.nan, truth)}))
    assert [not labels for labels in initial.trusted] == is_missed.tolist()
    assert degrees_between(initial.motion.root, yawed(truth)).max() < 12


def test_one_picture_is_believed(tmp_path):
    initial = initial_pose(filmed(tmp_path, [200], {0: [200]}))
    assert initial.trusted == [{"0"}]
    assert degrees_between(initial.motion.root, yawed([200])).max() < 10
