"""The whole generator, with the shipped network, on synthetic subjects that it was not trained on."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import trimesh
from proxy_scenes import FPS, Dancer, camera_at, iou, views_of
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.avatar import builder
from flex4d.avatar.model import Avatar
from flex4d.avatar.pose import tracking
from flex4d.avatar.surface.inflate import Inflated
from flex4d.generation.protocol import Job
from flex4d.generation.proxy import ProxyGenerator
from flex4d.meshes import draw
from flex4d.runtime.progress import silent
from flex4d.splats.raster import draw as draw_splats
from flex4d.views import Origin, ViewsWriter

AZIMUTHS = (45, 90, 180)


def run(views, folder, progress=silent, device="cpu"):
    targets = {str(azimuth): [camera_at(azimuth)] * len(views) for azimuth in AZIMUTHS}
    centres, out = np.tile((0, 0, 0.9), (len(views), 1)), ViewsWriter(folder, targets, views.times, views.fps)
    job = Job(
        references=views,
        targets=targets,
        centres=centres,
        reach=1.1,
        scratch=folder,
        device=torch.device(device),
        quality="draft",
    )
    return ProxyGenerator().generate(job, out, progress), out


def overlap(out, dancer, frame, azimuth):
    return iou(out.read(str(azimuth), frame), dancer.picture(camera_at(azimuth), frame))


def colour_at(picture, azimuth, point):
    x, y, _ = camera_at(azimuth).project(point).astype(int)
    return np.median(picture[y - 2 : y + 3, x - 2 : x + 3], (0, 1))


@pytest.fixture(scope="module")
def dancer():
    return Dancer(6)


@pytest.fixture(scope="module")
def from_the_front(dancer, tmp_path_factory):
    return run(dancer.views([0]), tmp_path_factory.mktemp("front"))


def test_a_person_gets_a_body_that_beats_the_inflated_silhouette_from_the_side(dancer, from_the_front):
    method, out = from_the_front
    pillow = Inflated(dancer.views([0]), np.tile((0, 0, 0.9), (6, 1)), 1.1, 2).surface(3).picture(camera_at(90))
    assert method == "fitted body"
    assert overlap(out, dancer, 3, 90) > max(0.65, iou(pillow, dancer.picture(camera_at(90), 3)) + 0.05)
    assert overlap(out, dancer, 3, 180) > 0.85


def test_the_unseen_back_has_hair_and_clothes_but_no_face(dancer, from_the_front):
    back, keypoints = from_the_front[1].read("180", 0), dancer.posed[0].keypoints
    head, chest = (colour_at(back, 180, point) for point in (keypoints[5] + (0, 0, 0.05), keypoints[3]))
    assert head[3] == 255 and head[:3].max() < 70
    assert chest[0] > 2 * chest[1:3].max()


def test_the_avatar_follows_the_person(dancer, from_the_front):
    folder = from_the_front[1].folder
    avatar, true = Avatar.open(folder / "avatar"), dancer.posed[3].vertices
    gaps, nearest = KDTree(true).query(avatar.at(3 / FPS).means[: len(avatar.gaussians.means)])
    assert len(gaps) > 10_000 and np.median(gaps) < 0.025
    velocities = ((dancer.posed[4].vertices - dancer.posed[2].vertices) * FPS / 2)[nearest]
    misses = np.linalg.norm(avatar.velocities(3 / FPS) - velocities, axis=1)
    assert misses.mean() < 0.7 * np.linalg.norm(velocities, axis=1).mean()


def test_a_rerun_draws_only_what_is_missing_and_draws_it_the_same(dancer, from_the_front):
    out = from_the_front[1]
    before, untouched = out.read("90", 2), out.path("90", 1).stat().st_mtime_ns
    out.path("90", 2).unlink()
    run(dancer.views([0]), out.folder)
    np.testing.assert_array_equal(out.read("90", 2), before)
    assert out.path("90", 1).stat().st_mtime_ns == untouched


@pytest.mark.slow
def test_more_references_help_even_when_one_is_miscalibrated(dancer, from_the_front, tmp_path):
    views = dancer.views([0, 120, 240])
    camera, turn = views.camera("120", 0), np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", 0.5, degrees=True).as_matrix()  # 4 pixels
    askew = replace(views.tracks["120"], cameras=[replace(camera, camera_to_world=camera.camera_to_world @ turn)] * 6)
    _, out = run(replace(views, tracks={**views.tracks, "120": askew}), tmp_path)
    assert overlap(out, dancer, 3, 90) > max(0.85, overlap(from_the_front[1], dancer, 3, 90))


@pytest.mark.slow
def test_a_frame_without_the_subject_is_carried_by_its_neighbours(dancer, tmp_path):
    pictures = [dancer.picture(camera_at(0), frame) * np.uint8(frame != 3) for frame in range(6)]
    _, out = run(views_of({"0": pictures}, {"0": camera_at(0)}), tmp_path)
    assert overlap(out, dancer, 3, 180) > 0.7


def test_one_photo_is_enough(dancer, tmp_path):
    method, out = run(dancer.views([0]).select(frames=[0]), tmp_path)
    assert method == "fitted body" and overlap(out, dancer, 0, 180) > 0.8


@pytest.mark.slow
def test_a_long_clip_joins_its_windows_and_resumes_to_the_same_files(dancer, from_the_front, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "_WINDOW", 2)
    monkeypatch.setattr(tracking, "_LOOKAHEAD", 2)
    monkeypatch.setattr(builder, "_WINDOW", 2)
    monkeypatch.setitem(builder.EFFORTS, "draft", replace(builder.EFFORTS["draft"], keys=3, steps=10))
    views, stages = dancer.views([0]), []
    _, out = run(views, tmp_path / "whole")
    assert min(iou(out.read("90", frame), from_the_front[1].read("90", frame)) for frame in range(6)) > 0.75
    assert min(overlap(out, dancer, frame, 180) for frame in range(6)) > 0.85

    def interrupt(stage, done, total):
        if stage == "Following the video" and done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(views, tmp_path / "resumed", progress=interrupt)
    run(views, tmp_path / "resumed", progress=lambda stage, *_: stages.append(stage))
    assert "Fitting the avatar" not in stages
    files = list((tmp_path / "whole/avatar").rglob("*.safetensors"))
    assert len(files) == 7
    for path in files:
        assert (tmp_path / "resumed" / path.relative_to(tmp_path / "whole")).read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_a_turn_gives_the_true_shape_of_a_person_and_of_what_they_carry(tmp_path, monkeypatch):
    monkeypatch.setitem(builder.EFFORTS, "draft", replace(builder.EFFORTS["draft"], rounds=14))
    statue = Dancer(18, turn=340, prop="backpack", movement=0)
    _, out = run(statue.views([0]), tmp_path)
    assert min(overlap(out, statue, frame, azimuth) for frame in (0, 7) for azimuth in (45, 90)) > 0.9


@pytest.mark.slow
def test_a_hole_in_the_matte_does_not_bite_the_body(dancer, tmp_path):
    pictures = [dancer.picture(camera_at(0, 384), frame) for frame in range(6)]
    x, y, _ = camera_at(0, 384).project(dancer.posed[3].keypoints[0] + (0.13, 0, 0))
    cv2.circle(pictures[3], (round(x), round(y)), 20, (0, 0, 0, 0), -1)
    _, out = run(views_of({"0": pictures}, {"0": camera_at(0, 384)}), tmp_path)
    hidden = (dancer.picture(camera_at(0, 384), 3)[..., 3] > 250) & (pictures[3][..., 3] == 0)
    drawn = draw_splats(Avatar.open(out.folder / "avatar").at(3 / FPS), camera_at(0, 384))
    assert hidden.sum() > 600 and (drawn[hidden, 3] > 200).mean() > 0.95


def test_what_was_never_seen_is_opaque(from_the_front):
    alpha = from_the_front[1].read("180", 0)[..., 3]
    inside = cv2.erode(cv2.morphologyEx(np.uint8(alpha > 30), cv2.MORPH_CLOSE, np.ones((2, 2))), np.ones((7, 7))) > 0
    # The tips of the gaps under the arms are about 1% of it.
    assert inside.sum() > 1000 and np.quantile(alpha[inside], 0.02) > 250


@pytest.mark.cuda
def test_a_gpu_makes_nearly_the_cpus_views(dancer, from_the_front, tmp_path):
    _, out = run(dancer.views([0]), tmp_path, device="cuda")
    assert iou(out.read("180", 3), from_the_front[1].read("180", 3)) > 0.95


@pytest.mark.slow
def test_a_dress_stays_a_dress_and_what_shows_later_is_used_at_the_start(tmp_path):
    dancer = Dancer(10, turn=180, top="dress")
    rest = dancer.person.lattice.spread(dancer.person.rest)
    dancer.person.albedo[(rest[:, 1] > 0.05) & (np.abs(rest[:, 2] - 1.2) < 0.12) & (np.abs(rest[:, 0]) < 0.13)] = (
        30,
        220,
        30,
    )
    _, out = run(dancer.views([0]), tmp_path)
    back, keypoints = out.read("180", 0), dancer.posed[0].keypoints
    patch, between_thighs = (
        colour_at(back, 180, point) for point in (keypoints[2:4].mean(0), keypoints[0] - (0, 0, 0.3))
    )
    assert patch[1] > 2 * patch[0]
    assert between_thighs[3] == 255 and between_thighs[0] > 2 * between_thighs[1]
    assert overlap(out, dancer, 0, 90) > 0.65


def test_anything_without_a_body_is_inflated(dancer, tmp_path):
    legs = [trimesh.creation.box((0.08, 0.08, 0.5)).apply_translation((x, 0, 0.3)) for x in (-0.4, -0.25, 0.25, 0.4)]
    beast = trimesh.util.concatenate([trimesh.creation.box((1, 0.3, 0.35)).apply_translation((0, 0, 0.7)), *legs])
    picture = draw(beast.vertices, beast.faces, np.tile((150, 110, 70), (len(beast.vertices), 1)), camera_at(0))
    assert run(views_of({"0": [picture]}, {"0": camera_at(0)}), tmp_path / "a")[0] == "inflated silhouette"
    named = replace(dancer.views([0]).select(frames=[0]), origin=Origin(subject="bird"))
    assert run(named, tmp_path / "b")[0] == "inflated silhouette"
