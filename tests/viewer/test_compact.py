"""actor.f4d with avatars in it, as the player's own code reads it in Node, against `Avatar.at` and true pictures."""

import gzip
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from browser_samples import screenshot
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from splat_samples import random_splats, save_actor
from tool_samples import BLUE, blobs, on_white, program, psnr
from trimesh.creation import icosphere

from flex4d import Avatar, InputError, export
from flex4d.avatar.binding import BoundGaussians, facing_quats
from flex4d.avatar.model import Residual
from flex4d.bodies.skinning import Skeleton
from flex4d.cameras import orbit_camera
from flex4d.cameras.records import camera_fields
from flex4d.media.pictures import write_picture
from flex4d.meshes import unit
from flex4d.runtime.progress import silent
from flex4d.splats.actor import avatar_folder
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import draw, rasterise
from flex4d.splats.splats import Splats, join
from flex4d.storage.tables import deflated_size
from flex4d.viewer import compact, skinned
from flex4d.viewer.corrections import Target, solve_correction
from flex4d.viewer.libraries import copy_libraries, import_map
from flex4d.viewer.series import low_rank
from flex4d.viewer.server import serve
from flex4d.views import Origin

FRAMES, FPS = 6, 10
LEAD = 0.2  # seconds by which the avatar starts before the actor
FRONT, BACK = orbit_camera(0, 0, 3, width=96), orbit_camera(180, 0, 3, width=96)


@pytest.fixture(autouse=True)
def small_actors_use_their_avatars(monkeypatch):
    monkeypatch.setattr(compact, "BYTES_PER_GAUSSIAN", 1e6)
    monkeypatch.setattr(skinned, "_BLOCK", 4)


def write_avatar(folder, seed=0, x=0.0, extras=0):
    """An egg of three bones that bends, swells, changes colour and spins through a half turn."""
    rng = np.random.default_rng(seed)
    sphere = icosphere(2)
    vertices = np.float32(sphere.vertices * (0.3, 0.3, 0.7))
    joints = np.array([[0, 0, -0.5], [0, 0, 0], [0, 0.05, 0.4]])
    weights = np.exp(-np.square((vertices[:, 2:] - joints[:, 2]) / 0.25))
    skeleton = Skeleton(["a", "b", "c"], np.array([-1, 0, 1]), joints, Rotation.random(3, rng).as_matrix())
    count = len(sphere.faces)
    gaussians = BoundGaussians(
        vertices,
        sphere.faces,
        weights / weights.sum(1, keepdims=True),
        rng.permutation(count),
        np.float32(rng.permuted(np.tile([0.5, 0.375, 0.125], (count, 1)), axis=1)),
        *np.float32([rng.normal(0, 0.004, (count, 3))]),
        *(np.zeros((count, size), np.float32) for size in (4, 3)),
        np.float32(rng.uniform(0.25, 0.75, (count, 3))),
        np.float32(rng.uniform(0.8, 0.99, count)),
    )
    scales = np.float32(rng.uniform(0.8, 1.2, (count, 3)) * (0.05, 0.04, 0.005))
    gaussians = replace(gaussians, quats=np.float32(facing_quats(gaussians.normals)), scales=scales)
    times = np.arange(FRAMES + 4) / FPS
    turns = rng.normal(0, 0.2, (3, 3)) * np.sin(4 * times[:, None, None] + rng.uniform(0, 6, (3, 1)))
    turns[:, 0] = np.outer(2 + 3 * times, (0, 0, 1))
    # From rest rather than from the T-pose, so that the egg stays upright.
    before = np.r_[[np.eye(3)], skeleton.to_t_pose[:2]]
    local = before @ Rotation.from_rotvec(turns).as_matrix() @ skeleton.to_t_pose.mT
    for frame, time in enumerate(times):
        swelling = 0.08 * np.sin(5 * time + 4 * vertices[:, 2:]) * vertices
        colours = 0.2 * np.sin(9 * time + 5 * gaussians.origins)
        Residual(swelling, colours, random_splats(extras, 0, frame, size=0.02)).save(folder, frame)
    pelvis = np.c_[x + 0.3 * times**2, 0 * times, 0.4 + 0 * times]
    Avatar(folder, skeleton, gaussians, times, pelvis, Rotation.from_matrix(local).as_rotvec(), -LEAD).save()
    return Avatar.open(folder)


def write_actor(folder, at, *lasting, subjects=1):
    """An actor that shows `at(time)` in each frame."""
    frames = []
    for time in np.arange(FRAMES) / FPS:
        means, quats, scales, opacities, sh = at(time)
        times, log_durations = (torch.full_like(opacities, value) for value in (time, np.log(0.2 / FPS)))
        frames.append(Gaussians(means, 0 * means, times, log_durations, scales.log(), quats, opacities.logit(), sh))
    origins = [Origin()] * subjects if subjects > 1 else ()
    return save_actor(folder, concatenate([*frames, *lasting]), FRAMES, FPS, origins)


def film(folder, at, cameras):
    entries = []
    for label, camera in enumerate(cameras):
        for frame in range(FRAMES):
            name = f"{label}_{frame}.png"
            write_picture(folder / "input" / name, draw(at(frame / FPS), camera))
            entries.append(camera_fields(camera) | {"camera_label": str(label), "file_path": name, "frame": frame})
    (folder / "input/transforms.json").write_text(json.dumps({"frames": entries, "fps": FPS}))


def pack(actor, span=None, **options):
    """Returns the file's first header."""
    path = actor.path.with_name("actor.f4d")
    compact.write_compact(path, actor, span or (0, actor.times[-1]), 0.9, silent, **options)
    data = gzip.decompress(path.read_bytes())
    end = 4 + int.from_bytes(data[:4], "little")
    header = json.loads(data[4:end])
    assert header["bytes"] == len(data) - end
    return header


def played(folder, *shots):
    """For each (time, camera): the avatars' splats, and how many other Gaussians are alive."""
    program("npm")
    copy_libraries(folder)
    listed = json.dumps([(time, camera.position.tolist()) for time, camera in shots])
    command = [program("node"), Path(__file__).with_name("pose_actor.mjs"), folder, import_map(True), listed]
    for pose in json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout):
        rows = torch.tensor(pose["bound"]).view(-1, 16)
        colours = (rows[:, 12:15] @ torch.from_numpy(skinned.OPPONENT)).clamp(0, 1)
        sh = (colours[:, None] - 0.5) / DC
        yield Splats(rows[:, :3], rows[:, 8:12].roll(1, 1), rows[:, 4:7], rows[:, 3], sh), pose["unbound"]


def assert_same(found, wanted):
    distances, rows = KDTree(found.means).query(wanted.means)
    assert sorted(rows) == list(range(len(found.means)))
    assert distances.max() < 0.002
    found = found.select(torch.from_numpy(rows))
    assert np.abs((unit(found.quats.numpy()) * unit(wanted.quats.numpy())).sum(1)).min() > np.cos(np.radians(4) / 2)
    assert (found.scales / wanted.scales).log().abs().max() < 0.06
    assert (found.opacities - wanted.opacities).abs().max() < 0.006
    assert (found.sh - wanted.sh).abs().max() * DC < 0.06


def error(splats, truth, camera):
    return np.mean(np.square(on_white(draw(splats, camera)) - on_white(draw(truth, camera))))


def with_detail(avatar):
    """As a fit has it: the avatar, but a little aside, and redder above."""

    def at(time):
        splats = avatar.at(time + LEAD)
        sh = splats.sh + (splats.means[:, 2:, None] > 1) * torch.tensor([0.08 / DC, 0, 0])
        return splats._replace(means=splats.means + torch.tensor([0.015, 0, 0]), sh=sh)

    return at


def noisy(at):
    """As a video has it."""

    def filmed(time):
        splats = at(time)
        return splats._replace(sh=splats.sh + 0.03 / DC * random_splats(len(splats.sh), 0).sh)

    return filmed


def test_the_player_poses_avatars_as_flex4d_does(tmp_path):
    avatars = [write_avatar(avatar_folder(tmp_path, index), index, x) for index, x in enumerate((-0.5, 0.5))]

    def at(time):
        return join([avatar.at(time + LEAD) for avatar in avatars])

    actor = write_actor(tmp_path, at, subjects=2)
    pack(actor)
    times = 0, 0.14, 0.3, 0.35, 0.5, 0.2
    for time, (splats, unbound) in zip(times, played(tmp_path, *((time, FRONT) for time in times)), strict=True):
        assert_same(splats, at(time))
        assert unbound == 0

    pack(actor, (0.2, 0.3))  # it holds nothing of the other frames
    (first, _), (last, _) = played(tmp_path, (0, FRONT), (0.5, FRONT))
    assert_same(first, at(0.2))
    assert_same(last, at(0.3))


def test_extras_and_a_subject_without_an_avatar_are_kept(tmp_path):
    avatar = write_avatar(tmp_path / "avatar", extras=7)
    ball = blobs(((0.8, 0, 0.9), 0.1, BLUE, (0, 0, 0)), count=100)
    pack(write_actor(tmp_path, lambda time: avatar.at(time + LEAD), ball, subjects=2), (0.2, 0.2))
    ((splats, unbound),) = played(tmp_path, (0.2, FRONT))
    assert (len(splats.means), unbound) == (len(avatar.gaussians.means), 107)


def test_the_real_camera_corrects_its_own_side(tmp_path):
    avatar = write_avatar(tmp_path / "avatar")
    actor, truth = write_actor(tmp_path, with_detail(avatar)), noisy(with_detail(avatar))
    film(tmp_path, truth, [FRONT])
    assert pack(actor)["rigged"]
    (front, _), (between, _), (back, _) = played(tmp_path, (0.1, FRONT), (0.15, FRONT), (0.1, BACK))
    assert error(avatar.at(0.1 + LEAD), truth(0.1), FRONT) > 4 * error(actor.at(0.1), truth(0.1), FRONT)
    assert error(front, truth(0.1), FRONT) < 1.12 * error(actor.at(0.1), truth(0.1), FRONT)  # 0.5 dB
    assert error(between, truth(0.15), FRONT) < 0.5 * error(avatar.at(0.15 + LEAD), truth(0.15), FRONT)
    assert_same(back, avatar.at(0.1 + LEAD))

    pack(actor, sh_degree=0)
    assert_same(next(played(tmp_path, (0.1, FRONT)))[0], avatar.at(0.1 + LEAD))


@pytest.mark.parametrize("growth", [0.8, 1.15])
def test_a_correction_moves_an_outline_that_is_many_pixels_out(growth):
    sphere, camera = icosphere(4), orbit_camera(0, 0, 3, width=384)
    normals = np.float32(sphere.vertices)

    def ball(radius):
        means = radius * normals + (0, 0, 0.9)
        fields = means, facing_quats(normals), 0 * normals + (0.025, 0.025, 0.002), 0 * normals[:, 0] + 0.99
        return Splats(*(torch.tensor(np.float32(field)) for field in (*fields, 0 * normals[:, None])))

    own, truth = ball(0.6), ball(0.6 * growth)
    target = Target(camera, rasterise(truth, camera), 0)
    correction = solve_correction(own, own.select(torch.arange(0)), target, 5000)
    before, after, wanted = (draw(one, camera)[..., 3] > 127 for one in (own, correction.applied(own), truth))
    assert (before != wanted).sum() > 0.2 * wanted.sum() > 10 * (after != wanted).sum()


@pytest.mark.slow
def test_what_hid_the_subject_in_the_video_leaves_no_mark(tmp_path):
    avatar = write_avatar(tmp_path / "avatar")
    actor, truth = write_actor(tmp_path, with_detail(avatar)), noisy(with_detail(avatar))
    film(tmp_path, truth, [FRONT])
    picture = draw(truth(0.1), FRONT)
    picture[40:56] = 0
    write_picture(tmp_path / "input/0_1.png", picture)
    assert pack(actor)["rigged"]
    ((splats, _),) = played(tmp_path, (0.1, FRONT))
    assert draw(splats, FRONT)[44:52, 44:52, 3].min() > 200
    assert error(splats, truth(0.1), FRONT) < 2 * error(actor.at(0.1), truth(0.1), FRONT)


@pytest.mark.slow
def test_an_avatar_that_would_be_clearly_worse_is_not_used(tmp_path):
    avatar = write_avatar(tmp_path / "avatar")
    assert not pack(write_actor(tmp_path, lambda time: avatar.at(LEAD + time)._replace(sh=-avatar.at(LEAD).sh)))[
        "rigged"
    ]
    actor = write_actor(tmp_path, with_detail(avatar))
    assert pack(actor)["rigged"]
    film(tmp_path, noisy(with_detail(avatar)), [FRONT, BACK])
    assert not pack(actor)["rigged"]


def test_a_clip_that_is_too_long_for_the_player_is_refused(tmp_path, monkeypatch):
    actor = write_actor(tmp_path, with_detail(write_avatar(tmp_path / "avatar")))
    monkeypatch.setattr(compact, "MAX_AVATAR_SECONDS", 0.4)
    assert not pack(actor)["rigged"]
    monkeypatch.setattr(compact, "MAX_TEXELS", 1000)
    with pytest.raises(InputError, match="--start and --end"):
        pack(actor)
    assert pack(actor, (0.1, 0.3))["rigged"]


def test_a_local_file_has_avatars_only_if_the_gaussians_would_not_fit(tmp_path, monkeypatch):
    actor = write_actor(tmp_path, with_detail(write_avatar(tmp_path / "avatar")))
    assert not pack(actor, is_local=True)["rigged"]
    monkeypatch.setattr(compact, "MAX_TEXELS", 1000)
    assert pack(actor, is_local=True)["rigged"]


def test_a_series_keeps_to_its_budget_and_spends_it_on_the_main_components():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(16, 2)) @ rng.normal(size=(2, 3000))
    frames = signal + rng.normal(0, 0.05, signal.shape)
    block = low_rank(frames, 1e-3, 6000)
    assert 4000 < deflated_size(block.chunks()) <= 6000
    assert np.std([block.frame(frame) for frame in range(16)] - signal) < 0.05


@pytest.mark.slow
def test_a_screenshot_of_an_avatar_matches_the_render(page, tmp_path):
    avatar, camera = write_avatar(tmp_path / "avatar"), orbit_camera(50, 20, 3, width=320, height=256)
    actor = write_actor(tmp_path, lambda time: avatar.at(time + LEAD))
    with serve(export(actor, tmp_path / "site", format="web", background="white", offline=True).folder) as viewer:
        fov = np.degrees(2 * np.arctan(128 / camera.fy))
        page.goto(
            f"{viewer.url}?time=0.25&eye={','.join(map(str, camera.position))}&target=0,0,0.9&fov={fov}&controls=0"
        )
        assert psnr(screenshot(page, 0.25), on_white(draw(avatar.at(0.25 + LEAD), camera))) > 35
