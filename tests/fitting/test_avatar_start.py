"""The fit of views that carry an avatar: a still ball and a limb that swings round it, both known at every moment."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation, binary_erosion
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from flex4d.avatar.binding import BoundGaussians, facing_quats
from flex4d.avatar.model import Avatar, Residual
from flex4d.bodies.skinning import Skeleton
from flex4d.cameras import orbit_camera
from flex4d.fitting.data import load_frame
from flex4d.fitting.init.carving import carve
from flex4d.fitting.init.knots import TICKS, find_knots, spans
from flex4d.fitting.init.merging import find_merger
from flex4d.fitting.init.seeds import moving
from flex4d.fitting.plan import Plan
from flex4d.fitting.stage import fit_clip
from flex4d.runtime.progress import silent
from flex4d.splats.gaussians import concatenate
from flex4d.splats.model_writer import load_part
from flex4d.splats.raster import draw
from flex4d.splats.splats import Splats
from flex4d.views import Origin, Track, Views, ViewsWriter, open_views

FPS = 10
SWING = 8  # radians a second, so that the limb passes its own width in each frame
PIVOT = np.array([0, 0, 0.9])
REACH, RADII = 0.6, (0.3, 0.2)
START = 3  # seconds into the source
PLAN = Plan(steps=75, density=2000, side=96, sh_degree=0, window=8)
UNSEEN = orbit_camera(15, 10, 3, width=96)


def sphere(count):
    z = 1 - (2 * np.arange(count) + 1) / count
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.c_[np.sqrt(1 - z * z) * np.cos(angles), np.sqrt(1 - z * z) * np.sin(angles), z]


def make_avatar(folder, frames, count=400):
    normals = sphere(count)
    hull = ConvexHull(normals).simplices
    vertices = np.r_[PIVOT + RADII[0] * normals, PIVOT + (REACH, 0, 0) + RADII[1] * normals]
    faces = np.r_[hull, hull + count]
    anchors = np.array([np.flatnonzero((faces == vertex).any(1))[0] for vertex in range(2 * count)])
    widths = 0.6 * np.sqrt(4 * np.pi / count) * np.repeat(RADII, count)
    arrays = {
        "vertices": vertices,
        "weights": np.repeat(np.eye(2), count, 0),
        "barycentrics": faces[anchors] == np.arange(2 * count)[:, None],
        "means": 0 * vertices,
        "quats": facing_quats(np.r_[normals, normals]),
        "scales": widths[:, None] * (1, 1, 0.15),
        "colours": np.repeat([(0.1, 0.2, 0.9), (0.9, 0.2, 0.1)], count, 0),
        "opacities": np.full(2 * count, 0.99),
    }
    gaussians = BoundGaussians(faces=faces, anchors=anchors, **{k: v.astype(np.float32) for k, v in arrays.items()})
    skeleton = Skeleton(["body", "limb"], np.array([-1, 0]), np.array([PIVOT, PIVOT]), np.stack([np.eye(3)] * 2))
    times = np.arange(frames) / FPS
    turns = np.zeros((frames, 2, 3))
    turns[:, 1] = Rotation.from_rotvec(times[:, None] * (0, SWING, 0)).as_rotvec()
    no_extras = Splats(*(torch.zeros(0, *shape) for shape in ((3,), (4,), (3,), (), (1, 3))))
    for frame in range(frames):
        Residual(0 * vertices, 0 * vertices, no_extras).save(folder, frame)
    Avatar(folder, skeleton, gaussians, times, np.tile(PIVOT, (frames, 1)), turns, START).save()
    return Avatar.open(folder)


def views_of(avatar):
    def track(azimuth):
        camera = orbit_camera(azimuth, 0, 3, width=96)
        cameras = [camera] * len(avatar.times)
        return Track(cameras, lambda frame: draw(avatar.at(avatar.times[frame]), camera), True, real=azimuth == 0)

    tracks = {str(azimuth): track(azimuth) for azimuth in range(0, 360, 60)}
    return Views(tracks, avatar.times.tolist(), FPS, origin=Origin(start=START), avatar_folder=avatar.folder)


def fitted(views, scratch, device="cpu"):
    return concatenate(list(map(load_part, fit_clip(views, PLAN, scratch, torch.device(device), 0, silent))))


def assert_solid_and_single(splats, time):
    """Against the outlines of two balls, from the swing's own formula."""
    pixels = np.stack(np.indices((96, 96))[::-1], -1) + 0.5
    rays = UNSEEN.unproject(pixels, 1) - UNSEEN.position
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    limb = PIVOT + REACH * np.array([np.cos(SWING * time), 0, -np.sin(SWING * time)])
    inside = np.any(
        [
            np.linalg.norm(np.cross(rays, c - UNSEEN.position), axis=-1) < r
            for c, r in zip((PIVOT, limb), RADII, strict=True)
        ],
        0,
    )
    alpha = draw(splats, UNSEEN)[..., 3]
    assert alpha[binary_erosion(inside, iterations=2)].min() > 220
    assert alpha[~binary_dilation(inside, iterations=3)].max() < 64


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_fast_limb_is_solid_and_single_between_frames_and_across_windows(tmp_path, device):
    gaussians = fitted(views_of(make_avatar(tmp_path, 18)), tmp_path, device)
    for time in np.arange(0, 17, 0.13) / FPS:
        assert_solid_and_single(gaussians.pose(time), time)


@pytest.mark.parametrize("frames", [[3], [2, 4, 6], [1, 2, 4]])
def test_trimmed_and_thinned_views_find_their_moments_in_the_avatar(tmp_path, frames):
    gaussians = fitted(views_of(make_avatar(tmp_path, 8)).select(frames=frames), tmp_path)
    for frame in range(frames[0], frames[-1] + 1):
        assert_solid_and_single(gaussians.pose((frame - frames[0]) / FPS), frame / FPS)


def test_views_without_pictures_fit_as_well_as_stored_ones(tmp_path):
    views = views_of(make_avatar(tmp_path, 4))
    writer = ViewsWriter(tmp_path / "views", views.cameras, views.times, FPS)
    writer.undrawn = views.labels[1:]
    views.tracks["0"].each(partial(writer.write, "0"), range(4))
    writer.finish(views.origin, generated=writer.undrawn)
    stored = open_views(writer.folder)
    assert stored.labels == views.labels
    assert all(np.allclose(stored.camera(label, 3).numbers, views.camera(label, 3).numbers) for label in views.labels)
    gaussians = fitted(replace(stored, avatar_folder=tmp_path), tmp_path)
    for time in np.arange(0, 3, 0.3) / FPS:
        assert_solid_and_single(gaussians.pose(time), time)


def test_a_part_that_the_video_does_not_show_starts_faded(tmp_path):
    views = views_of(make_avatar(tmp_path, 1, count=3000))
    (target,) = load_frame(views, 0, 96, [0])
    cut = int(target.camera.project(np.add(PIVOT, (REACH, 0, 0)))[0])
    gaussians = moving(Avatar.open(tmp_path).at(0), np.zeros((6000, 3)), 0, 1, 0)
    target.pixels[:, :, cut:] = 0
    carve(gaussians, {0: [target]}, np.zeros(1))
    columns = target.camera.project(gaussians.means.numpy())[:, 0] - cut
    opacities = gaussians.logit_opacities.sigmoid()
    assert opacities[columns > 3].max() < 0.2 and opacities[columns < 0].min() > 0.9


def test_a_hole_in_the_matte_does_not_bite_the_avatar(tmp_path):
    views = views_of(make_avatar(tmp_path, 1, count=3000))
    holed = views.picture("0", 0)
    holed[43:53, 43:53] = 0
    tracks = {**views.tracks, "0": replace(views.tracks["0"], read=lambda _: holed)}
    gaussians = fitted(replace(views, tracks=tracks), tmp_path)
    assert draw(gaussians.pose(0), views.camera("0", 0))[43:53, 43:53, 3].min() > 240


@pytest.mark.parametrize("frames", [2, 6, 9])
def test_knots_are_as_close_as_a_path_bends_and_their_spans_tile_time(frames):
    times = np.arange(TICKS * (frames - 1) + 1) / TICKS
    paths = np.stack([100 * times, 3 * times**2, 200 * times**2], 1)[..., None]
    is_knot = find_knots(times, paths, np.zeros(len(times), bool))
    begins, ends = spans(times, is_knot, 1)
    assert is_knot[:, 0].sum() == -(-(frames - 1) // 4) + 1
    assert times[is_knot[:, 1]].tolist() == list(range(frames))
    assert is_knot[:, 2].all()
    for knots, begin, end in zip(is_knot.T, begins.T, ends.T, strict=True):
        assert begin[knots][1:] == pytest.approx(end[knots][:-1])


def test_merging_thins_plain_cloth_keeps_a_pattern_and_turns_with_the_surface():
    rng = np.random.default_rng(0)
    means = np.c_[np.indices((40, 40)).reshape(2, -1).T * 0.004 + rng.normal(0, 2e-4, (1600, 2)), np.zeros(1600)]
    quats, scales = np.tile([1.0, 0, 0, 0], (1600, 1)), np.tile([0.0024, 0.0024, 0.0003], (1600, 1))
    colours = np.r_[np.full((800, 3), 0.5), rng.random((800, 3))]
    merger = find_merger(means, quats, scales, colours, *np.ones((2, 1600)), 1e9)
    fields = means, quats, scales, np.ones(1600), colours[:, None]
    turn = Rotation.from_rotvec((0.4, -1, 0.3)).as_matrix()
    merged = merger(Splats(*(torch.from_numpy(field).float() for field in fields)).transformed(turn))
    is_plain = (merged.means.numpy() @ turn)[:, 0] < 0.078
    assert is_plain.sum() < 300 and (~is_plain).sum() > 700
    normals = Rotation.from_quat(merged.quats.numpy(), scalar_first=True).as_matrix()[..., 2]
    assert np.abs(normals @ turn[:, 2]).min() > 0.999
    assert len(find_merger(means, quats, scales, colours, *np.ones((2, 1600)), 500).leaders) < 520
    salient = np.where(np.arange(1600) < 1200, 1, 50)
    leaders = find_merger(means, quats, scales, colours, salient, np.ones(1600), 500).leaders
    assert (leaders >= 1200).sum() > 2 * ((leaders >= 800) & (leaders < 1200)).sum()
