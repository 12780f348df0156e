import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from figures import SPEED, capture, psnr, trace
from scipy.ndimage import binary_dilation

from flex4d import InputError, fit
from flex4d.cameras import orbit_camera
from flex4d.fitting import plan, stage
from flex4d.fitting.data import load_frame
from flex4d.fitting.init.detail import detail_points
from flex4d.fitting.init.hull import hull_points
from flex4d.fitting.windows import split_clip
from flex4d.splats.raster import draw

UNSEEN = orbit_camera(50, 12, 3, width=64)


@pytest.fixture(autouse=True)
def small_plan(monkeypatch):
    monkeypatch.setitem(plan.PLANS, "standard", plan.Plan(steps=40, density=600, side=64, sh_degree=1, window=8))
    monkeypatch.setitem(plan.GPU_PLANS, "standard", replace(plan.PLANS["standard"], steps=80))
    monkeypatch.setattr(stage, "write_preview", lambda *_: None)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_new_views_and_times_between_frames_are_right_on_any_backdrop(tmp_path, device):
    actor = fit(capture(4), tmp_path, device=device, sh_degree=3)
    for time in (0, 1 / 15, 0.1, 0.2):
        ours, truth = draw(actor.at(time), UNSEEN), trace(UNSEEN, time)
        assert min(psnr(ours, truth, 0), psnr(ours, truth, 1)) > 28
        assert ours[~binary_dilation(truth[..., 3], iterations=2), 3].max() < 20
    manifest = json.loads((tmp_path / "actor.json").read_text())
    assert (manifest["frame_count"], manifest["fps"], manifest["generator"], actor.sh_degree) == (4, 15, None, 3)


def test_the_hull_has_the_surface_and_its_velocities():
    views = capture(3, count=16, size=128)
    points = hull_points({frame: load_frame(views, frame, 128) for frame in range(3)}, 1, views.times, 3000)
    still, moving = points.positions[:, 2] < 1, points.positions[:, 2] > 1.15
    outward = points.positions[still] - (0, 0, 0.6)
    assert np.median(np.linalg.norm(outward, axis=1)) == pytest.approx(0.45, abs=0.015)
    assert np.median((outward * points.normals[still]).sum(1)) > 0.42
    assert np.median(points.velocities[moving], 0) == pytest.approx(SPEED, abs=0.15)
    assert np.median(np.linalg.norm(points.velocities[still], axis=1)) < 0.05


def test_windows_join_without_a_seam_even_where_nobody_is(tmp_path):
    def slow(camera, time):
        return trace(camera, time / 3) * np.uint8(time < 1.45)

    views = capture(24, look=slow)
    assert len(split_clip(24, 8)) == 3
    actor = fit(views, tmp_path)
    scores = [psnr(draw(actor.at(time), UNSEEN), slow(UNSEEN, time)) for time in views.times[:21]]
    assert min(scores) > 28 and min(scores[6:10] + scores[14:18]) > np.median(scores) - 1.5
    assert draw(actor.at(views.times[23]), UNSEEN)[..., 3].max() < 30


def test_prefetching_overlaps_the_fit_and_changes_nothing(tmp_path, monkeypatch):
    plan.PLANS["standard"] = replace(plan.PLANS["standard"], steps=2)
    views, reporters = capture(18), set()
    fit(views, tmp_path / "in-turn")
    prepare, fit_window, is_ready = stage.prepare, stage.fit_window, [threading.Event() for _ in range(3)]

    def announced(views, window, *rest):
        start = prepare(views, window, *rest)
        is_ready[window.index].set()
        return start

    def after_the_next_is_ready(views, window, *rest):
        assert is_ready[2 if window.index == 0 else 1].wait(30)
        return fit_window(views, window, *rest)

    monkeypatch.setattr(stage, "_can_prefetch", lambda *_: True)
    monkeypatch.setattr(stage, "prepare", announced)
    monkeypatch.setattr(stage, "fit_window", after_the_next_is_ready)
    fit(views, tmp_path / "ahead", progress=lambda *_: reporters.add(threading.current_thread()))
    assert len({(tmp_path / name / "gaussians.safetensors").read_bytes() for name in ("in-turn", "ahead")}) == 1
    assert reporters == {threading.current_thread()}


@pytest.mark.parametrize("frames", [1, 31, 32, 33, 65, 1000])
def test_windows_share_out_every_frame_once(frames):
    windows = split_clip(frames, 32)
    assert [frame for window in windows for frame in window.own] == list(range(frames))
    assert max(len(window.fitted) for window in windows) <= 36


def test_the_actor_keeps_the_colours_of_the_real_camera(tmp_path):
    def darker(camera, time):
        return (trace(camera, time) * [0.8, 0.8, 0.8, 1]).astype(np.uint8)

    real, generated = capture(1), capture(1, look=darker)
    tracks = {label: replace(track, real=False) for label, track in generated.tracks.items()} | {
        "00": real.tracks["00"]
    }
    plan.PLANS["standard"] = replace(plan.PLANS["standard"], steps=150)
    actor = fit(replace(real, tracks=tracks), tmp_path, sh_degree=0)
    for camera in (real.camera("00", 0), UNSEEN):
        ours = draw(actor.at(0), camera)
        assert psnr(ours, trace(camera, 0)) > psnr(ours, darker(camera, 0)) + 2


def test_fine_detail_in_a_real_camera_gets_points_on_the_surface():
    def speckled(camera, time):
        picture = trace(camera, time)
        picture[:, :64, :3] = np.random.default_rng(0).integers(0, 256, (128, 64, 3))
        picture[:, 64:, :3] = 100
        return picture

    targets = load_frame(capture(1, count=16, size=128, look=speckled), 0, 128)
    points, _ = detail_points(hull_points({0: targets}, 0, [0], 3000), targets[0], 600, 500)
    low = points.positions[points.positions[:, 2] < 0.95]
    assert len(points.positions) > 200 and (points.positions[:, 0] < 0.1).mean() > 0.95
    assert (
        np.median(np.linalg.norm(low - (0, 0, 0.6), axis=1)) == pytest.approx(0.48, abs=0.04)
        and np.median(low[:, 1]) < -0.2
    )


def test_a_hole_in_a_real_matte_is_not_carved_through_the_generators_surface(tmp_path):
    def behind_a_ball(camera, time):
        picture = trace(camera, time)
        picture[34:44, 27:37] = 0
        return picture

    whole, holed = capture(1), capture(1, look=behind_a_ball)
    hull_points({0: load_frame(whole, 0, 64)}, 0, [0], 20_000).save(tmp_path / "points")
    tracks = {label: replace(track, real=False) for label, track in whole.tracks.items()} | {"00": holed.tracks["00"]}
    actor = fit(replace(whole, tracks=tracks, point_files=[tmp_path / "points"]), tmp_path / "actor")
    assert draw(actor.at(0), whole.camera("00", 0))[35:43, 28:36, 3].min() > 220


def test_views_that_cannot_be_fitted_are_refused(tmp_path):
    with pytest.raises(InputError, match="two or more"):
        fit(capture(1, count=1), tmp_path / "a")
    with pytest.raises(InputError, match="nothing in common"):
        fit(capture(1, look=lambda camera, time: trace(camera, time) * 0), tmp_path / "b")
