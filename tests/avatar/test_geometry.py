"""The parts that need no network."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from proxy_scenes import FPS, camera_at, iou, views_of
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import PATCH, crop_subject
from flex4d.avatar.perception.framing import PERSON
from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.pose.kinematics import Motion, Shape, linearise
from flex4d.avatar.surface.inflate import Inflated
from flex4d.bodies.human import load_body
from flex4d.bodies.quadruped import load_quadruped
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw

CENTRE = np.array([0, 0, 0.9])


def sausage(shift=(0, 0, 0), turn=0):
    """A striped capsule 0.3 m thick that lies along x."""
    mesh = trimesh.creation.capsule(1, 0.15)
    vertices, faces = trimesh.remesh.subdivide_to_size(mesh.vertices[:, [2, 0, 1]], mesh.faces, 0.08)
    colours = 128 + 100 * np.sin(vertices[:, [0, 0, 2]] * (11, 17, 23))
    return Rotation.from_euler("z", turn, degrees=True).apply(vertices) + CENTRE + shift, faces, colours


def inflated(meshes, azimuths=(0,)):
    cameras = {str(azimuth): camera_at(azimuth) for azimuth in azimuths}
    views = views_of({label: [draw(*mesh, camera) for mesh in meshes] for label, camera in cameras.items()}, cameras)
    return Inflated(views, np.tile(CENTRE, (len(meshes), 1)), 1, 3)


def test_an_inflated_silhouette_is_a_round_closed_surface_in_the_pictures_colours():
    mesh = sausage()
    surface = inflated([mesh]).surface(0)
    solid = trimesh.Trimesh(surface.vertices, surface.faces, process=False)
    assert solid.volume == pytest.approx(np.pi * 0.15**2 * 1.2, rel=0.12)
    assert iou(surface.picture(camera_at(50)), draw(*mesh, camera_at(50))) > 0.9
    ours, true = surface.picture(camera_at(0)), draw(*mesh, camera_at(0))
    assert iou(ours, true) > 0.97
    assert np.abs(ours.astype(int) - true)[(ours[..., 3] == 255) & (true[..., 3] == 255)].mean() < 3


def test_a_second_camera_places_an_inflated_surface_in_depth():
    mesh, elsewhere = sausage((0, 0.3, 0)), camera_at(135)
    one, two = (iou(inflated([mesh], a).surface(0).picture(elsewhere), draw(*mesh, elsewhere)) for a in ((0,), (0, 90)))
    assert one < 0.55 and two > 0.75


def test_points_lie_evenly_on_the_surface_and_move_with_it():
    points = inflated([sausage(), sausage((0.03, 0, 0))]).surface(0).points(2000)
    middle = np.abs(points.positions[:, 0]) < 0.4
    across = (points.positions - CENTRE)[middle] * (0, 1, 1)
    assert middle.mean() == pytest.approx(0.8 / 1.3, abs=0.05)
    assert np.linalg.norm(across, axis=1).mean() == pytest.approx(0.15, abs=0.012)
    assert (across * points.normals[middle]).sum(1).min() > 0
    np.testing.assert_allclose(np.median(points.velocities, 0), (0.03 * FPS, 0, 0), atol=0.06)


@pytest.mark.parametrize("box", [np.s_[:0], np.s_[9:10, 9:10], np.s_[:, 7:8], np.s_[:, :]])
def test_odd_mattes_inflate_without_failing(box):
    picture = np.zeros((256, 256, 4), np.uint8)
    picture[box] = 255
    surface = Inflated(views_of({"a": [picture]}, {"a": camera_at(0)}), CENTRE[None], 1, 2).surface(0)
    assert (surface is None) == (not picture.any())
    assert surface is None or np.isfinite(surface.points(100).positions).all()


def test_a_silhouettes_distance_is_that_to_a_circle():
    sphere, camera = trimesh.creation.icosphere(4, 0.5), camera_at(0)
    silhouette = Silhouette.of(draw(sphere.vertices + CENTRE, sphere.faces, sphere.vertices, camera), camera, 500)
    centre, radius = silhouette.camera.project(CENTRE)[:2], camera.fx * np.tan(np.arcsin(0.5 / 3))
    offsets = np.random.default_rng(0).normal(size=(200, 2))
    offsets /= np.linalg.norm(offsets, axis=1, keepdims=True)
    for beyond in (-5, 0, 5):
        distances, outward = silhouette.at(centre + (radius + beyond) * offsets)
        np.testing.assert_allclose(distances, beyond, atol=0.7)
        assert (outward * offsets).sum(1).min() > 0.95


@given(st.floats(-180, 180), st.floats(-0.5, 0.5))
@settings(max_examples=10)
def test_a_crop_is_upright_and_centred_however_the_camera_is_held(roll, aside):
    body, camera = load_body(), orbit_camera(0, 5, 3.5, (aside, 0, 0.9), width=400)
    camera.camera_to_world[:3, :3] = camera.camera_to_world[:3, :3] @ Rotation.from_euler("z", roll, True).as_matrix()
    crop = crop_subject(draw(body.vertices, body.faces, 100 + 0 * body.vertices, camera), camera, PERSON)
    head, feet = crop.camera.project(np.array([(0, 0, 1.7), (0, 0, 0)]))
    assert abs(head[0] - feet[0]) < 2 and feet[1] - head[1] > 250
    true = draw(body.vertices, body.faces, body.vertices, crop.camera)[..., 3].reshape(
        -1, PATCH, crop.camera.width // PATCH, PATCH
    )
    kept = true[crop.places[:, 1], :, crop.places[:, 0]]
    assert kept.sum() > 0.96 * true.sum() and np.abs(kept - crop.patches[..., 3].astype(int)).mean() < 6


@pytest.mark.parametrize("load", [load_body, load_quadruped])
@given(st.integers(0, 1000))
@settings(max_examples=5)
def test_the_fits_jacobian_agrees_with_finite_differences(load, seed):
    rng, body = np.random.default_rng(seed), load()
    count, size = body.shape_count, body.pose_size
    shape = Shape(body, rng.normal(0, 1, count), 1.1)
    angles = rng.normal(0, 0.3, (1, len(body.anatomy.joints) - 1, 3))
    motion = Motion(body, rng.normal(size=(1, 3)), Rotation.random(1, rng).as_matrix(), angles)

    def linearised(shape, motion):
        return linearise(shape, motion, motion.bones(shape.rest()[1]), with_shape=True)

    (points, jacobian), step = linearised(shape, motion), rng.normal(0, 1e-3, size + count + 1)
    moves = linearised(shape.stepped(step[size:]), motion.stepped(step[None, :size]))[0] - points
    assert np.linalg.norm(moves - jacobian @ step) < 0.03 * np.linalg.norm(moves)
