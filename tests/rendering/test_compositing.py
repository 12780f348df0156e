"""Aimed cameras, several actors, shadows and depth, on balls whose places are known."""

import subprocess
from itertools import pairwise

import av
import numpy as np
import pytest
import torch
from sounds import pitches, with_tone
from splat_samples import random_gaussians, save_actor
from tool_samples import BLUE, GREEN, RED, blobs, figure, on_white, program, psnr, run, where

from flex4d.avatar.binding import BoundGaussians
from flex4d.avatar.model import Avatar, Residual
from flex4d.bodies.skinning import Skeleton
from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.media.pictures import pictures_in, read_picture
from flex4d.media.soundtrack import Soundtrack
from flex4d.rendering.ensemble import Ensemble, Place, place_actors
from flex4d.rendering.scene import Scene
from flex4d.rendering.stage import render
from flex4d.splats.formats import write_splats
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import draw
from flex4d.splats.splats import Splats
from flex4d.views import open_views

STILL = (0, 0, 0)
FROM_ABOVE = {"azimuth": 0, "pitch": 60, "look_at": (0, 0, 0), "distance": 4, "size": 96}
ABOVE = orbit_camera(0, 60, 4, (0, 0, 0), width=96)


@pytest.fixture
def actor(tmp_path):
    return figure(tmp_path / "actor", frames=10)


def ball(folder, *parts, frames=5, fps=10.0, count=150):
    folder.mkdir()
    return save_actor(folder, blobs(*parts, count=count), frames, fps)


def frames(folder):
    return [read_picture(path) for path in pictures_in(folder)]


def still(actors, folder, **options):
    render(actors, folder / "still.png", **options)
    return read_picture(folder / "still.png")


def at(picture, camera, point):
    x, y, _ = camera.project(np.array(point)).astype(int)
    return picture[y, x]


def test_an_azimuth_holds_the_camera_at_that_side(actor, tmp_path):
    run("render", actor.path, "--azimuth", 90, "--pitch", 0, "--size", 64, "--out", tmp_path / "side")
    side = frames(tmp_path / "side")
    assert len(side) == 10 and all(where(picture, GREEN)[0] < 24 for picture in side)
    assert where(still(actor, tmp_path, azimuth=180, size=64), GREEN) is None
    picture = still(actor, tmp_path, azimuth=-30, pitch=50, look_at=(0.2, 0, 1), distance=3, size=64)
    assert psnr(picture, draw(actor.at(0), orbit_camera(-30, 50, 3, (0.2, 0, 1), width=64))) > 50
    render(actor, tmp_path / "turn", camera="orbit", azimuth=90, size=64, fps=1)
    first, _, half_way, _ = frames(tmp_path / "turn")
    assert where(first, GREEN)[0] < 24 and where(half_way, GREEN)[0] > 40


def walker(folder):
    """A red head and a blue hand that travel at 2 m/s, on a skeleton whose pelvis trembles."""
    velocity = (2, 0, 0)
    actor = ball(folder, ((0, 0, 1.6), 0.1, RED, velocity), ((0.7, 0, 1.9), 0.1, BLUE, velocity), frames=10)
    joints = np.array([(0, 0, 1), (0, 0, 1.5), (0.7, 0, 1.9)])
    skeleton = Skeleton(["pelvis", "head", "left_wrist"], np.array([-1, 0, 0]), joints, np.tile(np.eye(3), (3, 1, 1)))
    vertices = actor.at(0).means.numpy()
    weights = np.eye(3)[np.where(vertices[:, 0] < 0.3, 1, 2)]
    one = np.ones((1, 3)) / 3
    surface = vertices, np.array([[0, 1, 2]]), weights, np.zeros(1, int)
    gaussians = BoundGaussians(*surface, one, one, np.eye(4)[:1], one, one, np.ones(1))
    times = np.array(actor.times)
    pelvis = joints[0] + np.outer(times, velocity) + np.outer(np.arange(10) % 3 == 1, (0, 0, 0.02))
    for frame in range(10):
        Residual(0 * vertices, 0 * one, actor.at(0)).save(folder / "avatar", frame)
    Avatar(folder / "avatar", skeleton, gaussians, times, pelvis, np.zeros((10, 3, 3))).save()
    return actor


@pytest.mark.parametrize(("joint", "colour"), [("head", RED), ("LeftHand", BLUE), ("left_wrist", BLUE)])
def test_a_close_up_follows_its_joint_steadily(tmp_path, joint, colour):
    place = Place((5, 1, 0), yaw=30, scale=2)
    render(walker(tmp_path / "actor"), tmp_path / "out", places=[place], look_at=joint, azimuth=0, size=64)
    pictures = frames(tmp_path / "out")
    middles = np.array([where(picture, colour) for picture in pictures])
    assert np.abs(middles - 31.5).max() < 3 and np.abs(np.diff(middles, axis=0)).max() < 1
    for picture in pictures:
        assert (picture[..., 3] > 127).mean() > 0.3 and picture[[0, -1], :, 3].max() < 255


def test_without_an_avatar_only_the_head_can_be_guessed(actor, tmp_path):
    result = render(actor, tmp_path / "out.png", look_at="head", size=64)
    assert where(read_picture(result.path), RED) == pytest.approx((31.5, 31.5), abs=4)
    assert "no avatar" in result.notes[0]
    with pytest.raises(InputError, match="no avatar"):
        render(actor, tmp_path / "out.png", look_at="left_wrist")
    with pytest.raises(InputError, match="pelvis, head, left_wrist"):
        render(walker(tmp_path / "walker"), tmp_path / "out.png", look_at="nose")


def test_a_turned_actor_looks_as_it_does_from_a_turned_camera(tmp_path):
    """The colours depend on the view."""
    actor = save_actor(tmp_path, random_gaussians(degree=3))
    aim = {"azimuth": 20, "pitch": 0, "look_at": (1, 2, 2.3), "distance": 6, "size": 64}
    picture = still(actor, tmp_path, places=[Place((1, 2, 0.5), yaw=70, scale=2, offset=0.2)], **aim)
    assert psnr(picture, draw(actor.at(0.2), orbit_camera(-50, 0, 3, width=64))) > 45


def test_actors_hide_each_other_part_by_part(tmp_path):
    """Neither is in front throughout, so no order of whole pictures gives this."""
    red = ball(tmp_path / "red", ((-0.5, -0.5, 1), 0.2, RED, STILL), ((0.5, 0.5, 1), 0.2, RED, STILL))
    blue = ball(tmp_path / "blue", ((-0.5, -0.5, 1), 0.2, BLUE, STILL), ((0.5, 0.5, 1), 0.2, BLUE, STILL))
    places = ["--position", "0,0,0", "--position", "0,0,0", "--yaw", 0, "--yaw", 90]
    aim = ["--azimuth", 0, "--pitch", 0, "--look-at", "0,0,1", "--distance", 3, "--size", 64]
    run("render", red.path, blue.path, *places, *aim, "--out", tmp_path / "out.png")
    picture, camera = read_picture(tmp_path / "out.png"), orbit_camera(0, 0, 3, (0, 0, 1), width=64)
    assert at(picture, camera, (-0.5, 0, 1))[0] > 200 and at(picture, camera, (0.5, 0, 1))[2] > 200


def test_actors_without_places_stand_apart_on_one_floor_and_in_the_picture(actor, tmp_path):
    runner = ball(tmp_path / "runner", ((9, 7, 3.3), 0.3, GREEN, (-4, 0, 0)))
    members = place_actors([actor, runner, actor])
    paths = [np.vstack([m.to_world(m.actor.at(time).means.numpy()) for time in m.actor.times]) for m in members]
    assert np.array_equal(members[0].actor_to_world, np.eye(4))
    for left, right in pairwise(paths):
        assert 0 < right[:, 0].min() - left[:, 0].max() < 0.3 and abs(right[:, 2].min() - left[:, 2].min()) < 0.03
    render([actor, runner, actor], tmp_path / "out", size=48, fps=4)
    for picture in frames(tmp_path / "out"):
        assert picture[2:-2, 2:-2, 3].sum() == picture[..., 3].sum() > 0


def test_the_shot_has_the_longest_length_and_the_highest_rate_and_shorter_actors_loop(actor, tmp_path):
    quick = ball(tmp_path / "quick", ((0, 0, 1), 0.1, RED, STILL), frames=8, fps=20.0)
    ensemble = Ensemble(place_actors([quick, actor], [Place(), Place(offset=0.7)]), is_as_filmed=True)
    assert (ensemble.fps, len(ensemble.times)) == (20, 20)
    moments = [ensemble.moments(time) for time in (0, 0.25, 0.4, 0.95)]
    assert np.allclose(moments, [(0, 0.7), (0.25, 0.9), (0, 0.1), (0.15, 0.6)])


def test_an_actors_sound_loops_with_it(actor, tmp_path):
    singer = ball(tmp_path / "singer", ((0, 0, 1), 0.1, RED, STILL), frames=4)
    Soundtrack(with_tone(tmp_path / "tone.mkv")).keep(singer.path.parent, 1.3, 0.4)
    render([actor, singer], tmp_path / "out.mov", places=[Place(), Place(offset=0.1)], size=8, fps=10)
    assert pitches(tmp_path / "out.mov", (0.02, 0.2, 0.4, 0.6, 0.8, 1.02, 1.2)) == [440, 1760] * 2 + [440, 440, 1760]


def on_the_floor(folder, velocity=STILL, height=0.3):
    """A ball of 0.3 m, in a world whose floor is known to be at 0."""
    folder.mkdir()
    soft = blobs(((0, 0, height), 0.3, RED, velocity), count=4000)
    actor = save_actor(folder, soft._replace(log_scales=soft.log_scales - 1.5))
    actor.origin = actor.origin.but(placed=True)
    return actor


def test_a_shadow_lies_under_the_actor_and_fades_with_distance_and_height(tmp_path):
    actor = on_the_floor(tmp_path / "actor")
    plain = still(actor, tmp_path, **FROM_ABOVE)
    shaded = still(actor, tmp_path, shadow=True, **FROM_ABOVE)
    is_solid, is_empty = plain[..., 3] == 255, plain[..., 3] == 0
    assert np.array_equal(shaded[is_solid], plain[is_solid]) and not shaded[is_empty, :3].any()
    near, far, beyond = (at(shaded, ABOVE, (0, -y, 0))[3] for y in (0.35, 0.5, 1))
    assert at(is_empty, ABOVE, (0, -0.35, 0)) and near > 20 and near > far > beyond == 0
    white = still(actor, tmp_path, shadow=True, background="white", **FROM_ABOVE)
    assert at(white, ABOVE, (0, -0.35, 0)).tolist() == [255 - near] * 3 + [255]
    flying = still(on_the_floor(tmp_path / "flying", height=1.2), tmp_path, shadow=True, **FROM_ABOVE)
    assert at(flying, ABOVE, (0, -0.35, 0))[3] < near / 4


@pytest.mark.parametrize(("pitch", "height"), [(-30, 0), (0, 0.02)])
def test_no_shadow_shows_from_below_or_above_the_horizon(tmp_path, pitch, height):
    actor = on_the_floor(tmp_path / "actor")
    aim = {"azimuth": 180, "pitch": pitch, "look_at": (0, -0.5, height), "distance": 0.1, "size": 64}
    assert np.array_equal(still(actor, tmp_path, shadow=True, **aim)[:32], still(actor, tmp_path, **aim)[:32])


def test_a_shadow_moves_with_the_actor_without_flicker(tmp_path):
    actor = on_the_floor(tmp_path / "actor", (0.1, 0, 0))
    render(actor, tmp_path / "out", shadow=True, places=[Place((0.5, 0, 0))], **FROM_ABOVE)
    shadows = np.array([picture[58:, :, 3] for picture in frames(tmp_path / "out")], float).sum(1)
    middles = shadows @ (np.arange(96) + 0.5) / shadows.sum(1)
    expected = ABOVE.project(np.array([(0.5 + 0.01 * frame, -0.45, 0) for frame in range(5)]))[:, 0]
    assert middles == pytest.approx(expected, abs=0.6) and np.ptp(shadows.sum(1)) < 0.02 * shadows[0].sum()
    assert np.diff(middles) == pytest.approx(np.diff(expected), abs=0.1)


def flat(xs, ys, z, colour, size):
    """A level sheet of splats."""
    means = torch.cartesian_prod(xs, ys, torch.tensor([z]))
    fields = (1.0, 0, 0, 0), (size, size, 1e-4), 0.99, [[(value - 0.5) / DC for value in colour]]
    return Splats(means, *(torch.stack([torch.tensor(field)] * len(means)) for field in fields))


def test_a_shadow_falls_on_a_scenes_floor_and_not_on_what_hides_it(tmp_path):
    actor = on_the_floor(tmp_path / "actor")
    steps = torch.linspace(-1, 1, 11)
    floor = flat(steps, steps, 0.0, (1, 1, 1), 0.2)
    lamp = flat(0.1 + steps / 200, -0.9 + steps / 200, 1.2, GREEN, 0.03)
    write_splats(tmp_path / "world.ply", Splats(*map(torch.cat, zip(floor, lamp, strict=True))), "ply")
    scene = Scene(tmp_path / "world.ply")
    alone = still(actor, tmp_path, shadow=True, **FROM_ABOVE)
    picture = still(actor, tmp_path, shadow=True, scene=scene, **FROM_ABOVE)
    assert at(picture, ABOVE, (-0.1, -0.35, 0))[0] == pytest.approx(
        255.0 - at(alone, ABOVE, (-0.1, -0.35, 0))[3], abs=4
    )
    assert at(alone, ABOVE, (0.1, -0.9, 1.2))[3] > 10 and at(picture, ABOVE, (0.1, -0.9, 1.2))[1] > 250


def read_depth(path):
    with av.open(path) as file:
        return next(file.decode(video=0)).to_ndarray()


def test_depth_is_metres_along_the_axis_to_the_nearest_surface(tmp_path):
    actor = ball(tmp_path / "actor", ((0, 0, 0), 0.2, RED, (0, -2, 0)), count=3000)
    steps = torch.linspace(-2, 2, 41)
    write_splats(tmp_path / "wall.ply", flat(steps, steps[:21], -1.0, (1, 1, 1), 0.1), "ply")
    aim = FROM_ABOVE | {"pitch": 90}
    render(actor, tmp_path / "out.mp4", depth=tmp_path / "depth", scene=tmp_path / "wall.ply", shadow=True, **aim)
    files = sorted((tmp_path / "depth").glob("*.exr"))
    camera = orbit_camera(0, 90, 4, (0, 0, 0), width=96)
    depth = read_depth(files[4])
    assert len(files) == 5 and depth.dtype == np.float32 and not depth[:30].any()
    assert at(depth, camera, (0, -0.8, 0.2)) == pytest.approx(3.8, abs=0.02)
    assert depth[45:, :30] == pytest.approx(5, abs=1e-4)


def test_each_camera_of_a_rig_gets_its_depth(actor, tmp_path):
    render(actor, tmp_path / "views", rig="ring8", freeze=0, size=64, depth=tmp_path / "depth")
    views = open_views(tmp_path / "views")
    for label in views.labels:
        camera, depth = views.camera(label, 0), read_depth(tmp_path / "depth" / label / "frame_000000.exr")
        assert at(depth, camera, (0, 0, 1.6)) == pytest.approx(
            camera.project(np.array([0, 0, 1.6]))[2] - 0.14, abs=0.04
        )
        assert np.array_equal(depth > 0, views.picture(label, 0)[..., 3] > 0)


@pytest.mark.slow
def test_blender_reads_the_depth(actor, tmp_path):
    still(actor, tmp_path, size=(48, 32), depth=tmp_path / "depth")
    script = (
        "import array, bpy; pixels = bpy.data.images.load('depth/frame_000000.exr').pixels;"
        "open('read', 'wb').write(array.array('f', pixels))"
    )
    command = [program("blender"), "-b", "--python-exit-code", "1", "--python-expr", script]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    red = np.fromfile(tmp_path / "read", np.float32).reshape(32, 48, 4)[::-1, :, 0]
    assert red.max() > 2 and red == pytest.approx(read_depth(tmp_path / "depth/frame_000000.exr"))


@pytest.mark.cuda
def test_a_gpu_composites_as_the_cpu_does(actor, tmp_path):
    steps = torch.linspace(-2, 2, 21)
    write_splats(tmp_path / "floor.ply", flat(steps, steps, 0.0, (1, 1, 1), 0.2), "ply")
    options = FROM_ABOVE | {"places": [Place(), Place(yaw=90)], "scene": tmp_path / "floor.ply", "shadow": True}
    devices = "cpu", "cuda"
    pictures = [still([actor, actor], tmp_path, device=name, depth=tmp_path / name, **options) for name in devices]
    on_cpu, on_gpu = (read_depth(tmp_path / name / "frame_000000.exr") for name in devices)
    assert psnr(*map(on_white, pictures)) > 40 and np.quantile(np.abs(on_cpu - on_gpu), 0.98) < 0.01


def test_a_folder_is_made_again_when_the_shot_changes(actor, tmp_path):
    seen = []
    for options in ({}, {"shadow": True}, {"places": [Place(yaw=90)]}, {"places": [Place(offset=0.5)]}):
        render(actor, tmp_path / "out", end=0.1, **FROM_ABOVE, **options)
        seen.append(frames(tmp_path / "out")[0].tobytes())
    assert len(set(seen)) == 4
    with pytest.raises(InputError, match="rendered frames"):
        render(actor, tmp_path / "out.png", size=8, depth=tmp_path / "out")
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": "source", "azimuth": 0}, "--camera source and --azimuth"),
        ({"camera_path": "path.json", "look_at": "head"}, "--camera-path and --look-at"),
        ({"rig": "ring8", "pitch": 0}, "--rig and --pitch"),
        ({"background": "source", "azimuth": 90}, "only the real camera"),
        ({"camera": "drone"}, "source or orbit"),
        ({"source": "a.mp4"}, "--background source"),
        ({"pitch": 91}, "-90 to 90"),
        ({"azimuth": float("nan")}, "finite"),
        ({"distance": 0}, "--distance"),
        ({"look_at": (0, float("inf"), 0)}, "three finite numbers"),
        ({"places": [Place(), Place()]}, "one place for each"),
        ({"depth": "depth.exr"}, "takes a folder"),
        ({"depth": "out/depth"}, "overlap"),
        ({"depth": "actor"}, "which is an input"),
    ],
)
def test_bad_or_clashing_options_are_named(actor, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        render(actor, "out", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["actor"]


def test_an_option_of_place_is_needed_once_for_each_actor(actor, tmp_path):
    with pytest.raises(InputError, match=r"2 actor.* and 1 --yaw"):
        run("render", actor.path, actor.path, "--yaw", 90, "--out", tmp_path / "out")
    with pytest.raises(InputError, match="scale"):
        run("render", actor.path, "--scale", 0, "--out", tmp_path / "out")
