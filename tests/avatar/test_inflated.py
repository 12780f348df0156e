"""The inflated shape's back, and what it learns from a subject that turns."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from proxy_scenes import camera_at, iou, views_of
from scipy.spatial.transform import Rotation

from flex4d.avatar.surface.features import Observation
from flex4d.avatar.surface.inflate import Inflated
from flex4d.avatar.surface.rigid import chains
from flex4d.meshes import draw

CENTRE = np.array([0, 0, 0.9])
FRONT, SIDE, BACK = (camera_at(azimuth) for azimuth in (0, 90, 180))
RED, GREEN, BLUE = (200, 60, 50), (40, 200, 60), (40, 60, 200)


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr("flex4d.avatar.surface.inflate._CELLS", 64)


@pytest.fixture(scope="module")
def box():
    """Mottled red and 0.25 m deep, with blue eyes on its front and a green patch on its back."""
    mesh = trimesh.creation.box((0.8, 0.25, 1.1))
    for _ in range(6):
        mesh = mesh.subdivide()
    x, y, z = mesh.vertices.T
    colours = np.tile(RED, (len(x), 1))
    colours[(y < -0.1) & (np.hypot(np.abs(x) - 0.17, z - 0.2) < 0.1)] = BLUE
    colours[(y > 0.1) & (np.hypot(x, z) < 0.2)] = GREEN
    mottle = np.sin(mesh.vertices @ np.random.default_rng(0).normal(0, 25, (3, 30))).sum(1, keepdims=True)
    return mesh.vertices, mesh.faces, (colours * (1 + 0.025 * mottle)).clip(0, 255)


def picture(mesh, camera, turn=0):
    vertices, faces, colours = mesh
    return draw(Rotation.from_euler("z", turn, degrees=True).apply(vertices) + CENTRE, faces, colours, camera)


def inflated(pictures, cameras=None):
    views = views_of({"0": pictures}, {"0": FRONT})
    if cameras:
        views = replace(views, tracks={"0": replace(views.tracks["0"], cameras=cameras)})
    return Inflated(views, np.tile(CENTRE, (len(pictures), 1)), 1, 3)


def near(picture, colour):
    return (np.abs(picture[..., :3].astype(int) - colour).max(2) < 60) & (picture[..., 3] > 127)


def assert_filmed(ours, true):
    assert iou(ours, true) > 0.98
    assert np.abs(ours.astype(int) - true)[(ours[..., 3] == 255) & (true[..., 3] == 255)].mean() < 2


def test_a_still_subject_keeps_its_face_on_the_front_alone(box):
    filmed = picture(box, FRONT)
    surface = inflated([filmed] * 3).surface(1)
    assert_filmed(surface.picture(FRONT), filmed)
    back = surface.picture(BACK)
    assert near(filmed, BLUE).sum() > 500
    assert near(back, RED)[back[..., 3] > 127].all()


def test_a_belt_goes_round_the_back_without_its_buckle():
    sphere = trimesh.creation.icosphere(5, 0.5)
    x, y, z = sphere.vertices.T
    colours = np.where(np.abs(z[:, None]) < 0.15, GREEN, RED)
    colours[(y < 0) & (np.hypot(x, z) < 0.08)] = BLUE
    mesh = sphere.vertices, sphere.faces, colours
    back = inflated([picture(mesh, FRONT)]).surface(0).picture(BACK)
    assert not near(back, BLUE).any()
    assert near(back, GREEN)[near(picture(mesh, BACK), GREEN)].mean() > 0.7
    assert near(back, RED)[near(picture(mesh, BACK), RED)].mean() > 0.7


@pytest.mark.parametrize("moving", ["subject", "camera"])
def test_a_turn_gives_a_flat_box_its_depth_and_its_back(box, moving):
    turns = np.arange(0, 360, 15)
    cameras = [camera_at(turn) for turn in turns] if moving == "camera" else None
    pictures = [picture(box, each) for each in cameras] if cameras else [picture(box, FRONT, turn) for turn in turns]
    surface = inflated(pictures, cameras).surface(0)
    assert_filmed(surface.picture(FRONT), pictures[0])
    alone = inflated(pictures[:1]).surface(0)
    assert iou(alone.picture(SIDE), picture(box, SIDE)) < 0.55
    assert iou(surface.picture(SIDE), picture(box, SIDE)) > 0.7
    back, true = near(surface.picture(BACK), GREEN), near(picture(box, BACK), GREEN)
    assert (back & true).sum() / (back | true).sum() > 0.6
    assert not near(surface.picture(BACK), BLUE).any()


def test_dappled_light_that_slides_over_a_still_subject_is_not_a_turn(box):
    vertices, faces, colours = box
    waves = np.random.default_rng(1).normal(0, 20, (3, 20))
    lights = [1 + 0.07 * np.sin(vertices @ waves + 0.04 * n * waves[0]).sum(1, keepdims=True) for n in range(16)]
    pictures = [picture((vertices, faces, (colours * light).clip(0, 255)), FRONT) for light in lights]
    np.testing.assert_array_equal(inflated(pictures).surface(0).vertices, inflated(pictures[:1]).surface(0).vertices)


def test_frames_without_the_subject_do_not_stop_the_rest(box):
    pictures = [picture(box, FRONT, turn) for turn in range(0, 105, 15)]
    pictures[0] = pictures[4] = np.zeros_like(pictures[0])
    subject = inflated(pictures)
    assert subject.surface(4) is None
    assert_filmed(subject.surface(2).picture(FRONT), pictures[2])


@pytest.mark.parametrize("degrees", [-8, 8])
def test_the_adjustment_finds_a_turn_from_corners_with_shallow_heights(degrees):
    rng = np.random.default_rng(0)
    points = Rotation.random(150, rng).apply((0, 0, 0.2))
    turns = Rotation.from_rotvec(np.outer(np.arange(30) * degrees, (0.3, 1, 0)), degrees=True)

    def observed(frame):
        turned = turns[frame].apply(points)
        ids = np.flatnonzero(turned[:, 2] < -0.08)
        places = turned[ids, :2] / (1 + turned[ids, 2:]) + rng.normal(0, 3e-4, (len(ids), 2))
        return Observation(frame, ids, np.c_[places, 0.6 * turned[ids, 2]], np.zeros(2), 0.45)

    (chain,) = chains(map(observed, range(len(turns))))
    assert np.degrees((Rotation.from_matrix(np.array(chain.rotations)) * turns.inv()).magnitude()).max() < 5
