import json
from contextlib import suppress

import av
import numpy as np
import pytest
import torch
from sounds import pitches, samples_of, with_tone
from splat_samples import random_gaussians, random_splats, save_actor
from tool_samples import BLUE, GREEN, RED, blobs, damaged, figure, on_white, psnr, run, where

from flex4d.cameras import orbit_camera
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.media.pictures import read_picture
from flex4d.media.soundtrack import Soundtrack
from flex4d.media.video import Video
from flex4d.rendering.scene import Compositor, Scene, pose_on_device
from flex4d.rendering.shots import Timing, follow_path, orbit
from flex4d.rendering.stage import render, write_preview
from flex4d.splats.actor import Actor
from flex4d.splats.formats import write_splats
from flex4d.splats.raster import draw
from flex4d.splats.splats import join
from flex4d.storage.files import read_json
from flex4d.storage.keys import file_digest
from flex4d.views import Origin, open_views

YELLOW = (1, 1, 0)
FRONT = [1, 0, 0, 0, 0, 0, -1, -3, 0, 1, 0, 0.9, 0, 0, 0, 1]  # on −Y, with OpenGL's axes


@pytest.fixture
def actor(tmp_path):
    return figure(tmp_path / "actor", frames=10)


def camera_path(folder, count=5, times=None, **fields):
    entries = [{"camera_to_world": FRONT, "fov": 50, "aspect": 1.5} for _ in range(count)]
    for entry, time in zip(entries, times or (), strict=False):
        entry["render_time"] = time
    settings = {"render_width": 96, "render_height": 64, "fps": 10, "seconds": count / 10, "camera_path": entries}
    (folder / "path.json").write_text(json.dumps(settings | fields))
    return folder / "path.json"


def pictures(folder):
    return [read_picture(path) for path in sorted(folder.glob("*.png"))]


@pytest.mark.parametrize("frames", [1, 3])
def test_the_preview_turns_once_from_the_front(tmp_path, frames):
    write_preview(figure(tmp_path, frames), tmp_path / "preview.mp4")
    video = Video(tmp_path / "preview.mp4")
    front, side, back, other = (video.read(len(video) * quarter // 4) for quarter in range(4))
    assert len(video) / video.fps > 3.5 and where(front, RED)[1] < where(front, GREEN)[1] < where(front, BLUE)[1]
    assert where(side, GREEN)[0] < 200 and where(back, GREEN) is None and where(other, GREEN)[0] > 312


def test_views_for_a_rig_hold_the_actor_and_serve_as_a_rig(actor, tmp_path):
    run("render", actor.path.parent, "--rig", "ring8", "--size", 48, "--out", tmp_path / "views")
    views = open_views(tmp_path / "views")
    assert views.times == actor.times and len(views.labels) == 8
    for label in views.labels:
        picture = views.picture(label, 9)
        assert np.array_equal(picture, draw(actor.at(0.9), views.camera(label, 9)))
        pixels = views.camera(label, 9).project(actor.at(0.9).means.numpy())[:, :2]
        assert picture[..., 3].mean() > 20 and 0 < pixels.min() < pixels.max() < 48
    render(actor, tmp_path / "part", rig=tmp_path / "views", start=0.5, end=0.7)
    part = open_views(tmp_path / "part")
    assert (len(part), part.origin.start) == (2, 0.5) and np.array_equal(part.picture("03", 1), views.picture("03", 6))


def test_a_camera_path_is_followed(actor, tmp_path):
    render(actor, tmp_path / "out", camera_path=camera_path(tmp_path))
    focal, frames = 32 / np.tan(np.radians(25)), pictures(tmp_path / "out")
    assert len(frames) == 5 and frames[0].shape == (64, 96, 4)
    assert psnr(frames[4], draw(actor.at(0.4), orbit_camera(0, 0, 3, width=96, height=64, focal=focal))) > 50
    assert where(frames[0], RED) == pytest.approx((47.5, 31.5 - focal * 0.7 / 3), abs=1)


@pytest.mark.parametrize(
    ("timing", "shares", "wanted"),
    [
        (Timing(speed=0.25), None, [0, 0.025, 0.05, 0.075]),
        (Timing(freeze=0.33), None, [0.33] * 4),
        (Timing(start=0.2, end=0.5), None, [0.2, 0.3, 0.4, 0.2]),
        (Timing(), [1.02, 0.5, 0, -0.01], [0.9, 0.45, 0, 0]),
    ],
)
def test_time_along_a_path(actor, tmp_path, timing, shares, wanted):
    shot = follow_path(actor, timing, read_json(camera_path(tmp_path, 4, shares), CameraPath))
    assert shot.times == pytest.approx(wanted)


def test_an_orbit_shows_filmed_moments_unless_asked_for_more(actor):
    assert set(orbit(actor, Timing(), (8, 8)).times) == set(actor.times)
    assert orbit(actor, Timing(), (8, 8), fps=20).times[:3] == pytest.approx([0, 0.05, 0.1])


def test_bullet_time_and_slow_motion(actor, tmp_path):
    render(actor, tmp_path / "frozen", freeze=0.9, fps=1, size=96, background="black")
    front, _, back, _ = pictures(tmp_path / "frozen")
    assert front[0, 0].tolist() == [0, 0, 0, 255] and where(front, BLUE)[0] > 60 and where(back, BLUE)[0] < 36
    assert render(actor, tmp_path / "slow.gif", speed=0.2, fps=100, size=8).frames == 250


@pytest.mark.parametrize("format", ["ply", "splat", "spz"])
def test_actor_and_scene_hide_each_other(actor, tmp_path, format):
    ball = blobs(((0.5, 0, 0), 0.15, YELLOW, (0, 0, 0))).pose(0)
    write_splats(world := tmp_path / f"world.{format}", ball, format)
    seen = {}
    for yaw in (-90, 90):  # the ball goes to y = −1, in front of the chest, or to y = 1, behind the trunk
        place = ["--scene-position", "0,0,0.8", "--scene-yaw", yaw, "--scene-scale", 2]
        path = camera_path(tmp_path, 1)
        run("render", actor.path, "--camera-path", path, "--scene", world, *place, "--out", tmp_path / "out")
        seen[yaw] = [where(on_white(pictures(tmp_path / "out")[0]), colour) is not None for colour in (YELLOW, GREEN)]
    assert seen == {-90: [True, False], 90: [False, True]}


@pytest.mark.parametrize(("scene_degree", "actor_degree"), [(0, 2), (3, 1)])
def test_a_stage_is_the_scene_joined_with_the_actor(tmp_path, scene_degree, actor_degree):
    actor = save_actor(tmp_path, random_gaussians(degree=actor_degree))
    write_splats(tmp_path / "world.ply", random_splats(30, scene_degree), "ply")
    scene = Scene(tmp_path / "world.ply")
    compositor = Compositor(actor, scene, torch.device("cpu"))
    for time in (0, 0.4, 0.2, 0.3):
        assert all(map(torch.equal, compositor.at(time), join([scene.splats(), actor.at(time)]), strict=True))


def test_blocks_that_stay_on_a_device_draw_the_same_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr("flex4d.splats.actor._BLOCK", 32)
    actor, camera = save_actor(tmp_path, random_gaussians(seconds=2)), orbit_camera(30, 10, 3, width=64)
    pose = pose_on_device(actor, torch.device("cpu"))
    assert len(actor.at(1).means) < len(pose(1).means) < actor.count
    for time in (-9, 0.1, 1, 1.9, 0.1):
        assert np.array_equal(draw(pose(time), camera), draw(actor.at(time), camera))


@pytest.mark.cuda
@pytest.mark.parametrize("has_scene", [False, True])
def test_a_gpu_renders_the_cpus_pictures(tmp_path, monkeypatch, has_scene):
    monkeypatch.setattr("flex4d.splats.actor._BLOCK", 32)
    actor = save_actor(tmp_path, random_gaussians(seconds=2), frames=20)
    write_splats(tmp_path / "world.ply", random_splats(30, 0), "ply")
    options = {"scene": tmp_path / "world.ply" if has_scene else None, "size": 96, "fps": 2}
    for device in ("cpu", "cuda"):
        render(actor, tmp_path / device, device=device, **options)
    pairs = zip(pictures(tmp_path / "cpu"), pictures(tmp_path / "cuda"), strict=True)
    assert min(psnr(*map(on_white, pair)) for pair in pairs) > 45


def with_source(actor, path, delay=0):
    """As if lifted from 1 s into the video."""
    Soundtrack(with_tone(path, delay)).keep(actor.path.parent, 1, 1)
    actor.origin = Origin(source=path.name, source_digest=file_digest(path), start=1)
    return actor


@pytest.mark.parametrize(
    ("source", "delay", "name"), [("a.mp4", 0, "b.mp4"), ("a.mkv", 5, "b.webm"), ("a.mov", 0, "b.mov")]
)
def test_the_sources_sound_stays_in_step_through_repeats(actor, tmp_path, source, delay, name):
    assert render(with_source(actor, tmp_path / source, delay), tmp_path / name, size=16, fps=10).has_sound
    assert len(samples_of(tmp_path / name)) / 8000 == pytest.approx(4, abs=0.05)
    times = [loop + at for loop in (0, 3) for at in (0.03, 0.42, 0.53, 0.9)]
    assert pitches(tmp_path / name, times) == [440, 440, 1760, None] * 2


def test_no_sound_where_it_would_not_fit(actor, tmp_path):
    with_source(actor, tmp_path / "source.mp4")
    for options in ({"speed": 0.5}, {"freeze": 0.1}, {"mute": True}):
        render(actor, tmp_path / "out.mp4", size=16, fps=2, **options)
        with av.open(tmp_path / "out.mp4") as file:
            assert not file.streams.audio


def test_only_a_file_that_flex4d_wrote_is_replaced_unasked(actor, tmp_path):
    out = tmp_path / "still.png"
    for moment in (0, 0.9):
        render(actor, out, size=32, freeze=moment)
    render(actor, tmp_path / "frames", size=32, freeze=0.9, fps=1)
    assert np.array_equal(read_picture(out), pictures(tmp_path / "frames")[0])
    out.write_bytes(out.read_bytes() + b"retouched")
    with pytest.raises(InputError, match="--overwrite"):
        render(actor, out, size=32)
    assert out.read_bytes().endswith(b"retouched")
    run("render", actor.path, "--out", out, "--size", 16, "--overwrite")
    assert read_picture(out).shape == (16, 16, 4)


def test_no_input_or_file_of_the_actor_is_overwritten(actor, tmp_path):
    folder = actor.path.parent
    with_source(actor, tmp_path / "source.mp4")
    render(actor, tmp_path / "views", rig="ring8", size=8, freeze=0)
    render(actor, tmp_path / "rig", rig="ring8", size=8, freeze=0)
    (tmp_path / "views").rename(folder / "views")
    (folder / "preview.mp4").write_bytes(b"preview")
    (tmp_path / "link.mp4").symlink_to(tmp_path / "source.mp4")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for out in (tmp_path / "source.mp4", tmp_path / "link.mp4", folder / "preview.mp4", folder, actor.path):
        with pytest.raises(InputError, match="which is an input"):
            render(actor, out)
    for out in (folder / "views", tmp_path / "rig"):
        with pytest.raises(InputError, match="which is an input"):
            render(actor, out, rig=tmp_path / "rig")
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for _ in range(2):
        assert render(actor, folder / "orbit.mp4", size=8, fps=1).path.exists()


def test_an_interrupted_render_goes_on(actor, tmp_path):
    def stop(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        render(actor, tmp_path / "a", rig="ring8", size=16, progress=stop)
    assert not (tmp_path / "a/transforms.json").exists()
    for name in "ab":
        render(Actor(actor.path), tmp_path / name, rig="ring8", size=16)
    assert open_views(tmp_path / "a").fingerprint() == open_views(tmp_path / "b").fingerprint()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.avi", {}, "Cannot write .avi"),
        ("a.mpeg", {}, "Cannot write .mpeg"),
        ("a.mp4", {"rig": "ring8"}, "views folder"),
        ("a.mp4", {"fps": float("nan")}, "frame rate"),
        ("a.mp4", {"speed": 0}, "speed"),
        ("a.mp4", {"freeze": 3}, "frozen"),
        ("a.mp4", {"start": 2}, "runs from 0 to 1.00 s"),
        ("a.mp4", {"size": 9000}, "8192"),
        ("a.mp4", {"background": "plaid"}, "not a colour"),
        ("a.mp4", {"scene": "none.ply"}, "no scene"),
        ("a.mp4", {"speed": 0.001, "fps": 1000}, "would have"),
    ],
)
def test_bad_settings_are_named(actor, tmp_path, name, options, cause):
    with pytest.raises(InputError, match=cause):
        render(actor, tmp_path / name, **options)
    assert not (tmp_path / name).exists()


def test_damaged_camera_paths_give_a_shot_or_a_clear_error(actor, tmp_path):
    with pytest.raises(InputError, match="camera_type"):
        render(actor, tmp_path / "a.mp4", camera_path=camera_path(tmp_path, camera_type="fisheye"))
    path = camera_path(tmp_path, 2, [0, 1])
    for copy in damaged(path.read_bytes(), 400):
        path.write_bytes(copy)
        with suppress(InputError):
            shot = follow_path(actor, Timing(), read_json(path, CameraPath))
            assert np.isfinite([*shot.camera(0).numbers, *shot.times, shot.fps]).all()
