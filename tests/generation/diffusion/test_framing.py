from dataclasses import replace

import numpy as np
import pytest
from diffusion_samples import CENTRE, picture_of_balls

from flex4d.cameras import Camera, orbit_camera
from flex4d.generation.diffusion.framing import frame
from flex4d.generation.diffusion.spec import Spec

SPEC = Spec(size=96)


def iou(first, second):
    first, second = first[..., 3] > 127, second[..., 3] > 127
    return (first & second).sum() / (first | second).sum()


def as_told(framing):
    """The camera that the model believes in."""
    return Camera(np.linalg.inv(framing.pose), 1.3 * 96, 1.3 * 96, 48, 48, 96, 96)


def test_any_intrinsics_become_the_canonical_camera_exactly():
    camera = replace(orbit_camera(30, 10, 3.2, (0.5, 0, 1.1), width=400, height=260), fx=250, fy=230, cx=230, cy=110)
    framing = frame(camera, CENTRE, 1.0, SPEC)
    np.testing.assert_allclose(as_told(framing).position, camera.position, atol=1e-9)
    np.testing.assert_allclose(as_told(framing).project(CENTRE)[:2], 48)
    canvas = framing.to_canvas(picture_of_balls(camera))
    assert iou(canvas, picture_of_balls(as_told(framing))) > 0.97
    assert iou(framing.from_canvas(canvas, has_alpha=True), picture_of_balls(camera)) > 0.98


def test_a_far_camera_is_told_as_a_nearer_one():
    camera = orbit_camera(0, 0, 20, width=200, focal=1500)
    framing = frame(camera, CENTRE, 1.0, SPEC)
    assert np.linalg.norm(as_told(framing).position - CENTRE) == pytest.approx(2 * 1.3 / 0.5)
    assert iou(framing.to_canvas(picture_of_balls(camera)), picture_of_balls(as_told(framing))) > 0.9


def test_the_backdrop_is_dropped_or_kept_whole():
    camera = orbit_camera(0, 0, 3, width=160, height=90)
    picture = picture_of_balls(camera)
    assert not frame(camera, CENTRE, 1.0, SPEC).to_canvas(picture)[:8].any()
    framing = frame(camera, CENTRE, 1.0, SPEC, whole_scene=True)
    back = framing.from_canvas(framing.to_canvas(picture), has_alpha=True)
    assert (back[..., 3] == 255).all()
    assert np.abs(back[..., :3].astype(int) - picture[..., :3]).mean() < 3


def test_a_camera_that_looks_away_sees_nothing():
    camera = orbit_camera(180, 0, 3, (0, -6, 0.9), width=32)
    assert not frame(camera, CENTRE, 1.0, SPEC).from_canvas(np.full((96, 96, 4), 255, np.uint8), True).any()
