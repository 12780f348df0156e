import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from flex4d.cameras import orbit_camera
from flex4d.meshes import Lattice, draw, rasterise, tube_faces, vertex_normals

SPHERE = trimesh.creation.icosphere(2, 0.5)


def cast_rays(vertices, faces, camera):
    """The nearest face and its depth at every pixel, by solving for each ray's meeting with each triangle."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1) + 0.5
    rays = camera.unproject(pixels, np.ones(pixels.shape[:2])) - camera.position
    depths = []
    for corners in vertices[faces]:
        shares = rays @ np.linalg.inv(corners - camera.position)
        depths.append(np.where((shares > 0).all(-1), 1 / shares.sum(-1), np.inf))
    return np.where(np.isfinite(np.min(depths, 0)), np.argmin(depths, 0), -1), np.min(depths, 0)


@given(st.integers(0, 10_000))
def test_fragments_agree_with_ray_casting(seed):
    rng = np.random.default_rng(seed)
    vertices, faces = rng.uniform(-1.2, 1.2, (24, 3)), np.arange(24).reshape(-1, 3)
    camera = orbit_camera(*rng.uniform(-80, 80, 2), 3, rng.normal(0, 0.2, 3), width=40, height=30)
    seen, (face, depth) = rasterise(vertices, faces, camera), cast_rays(vertices, faces, camera)
    assert (seen.face != face).sum() <= 2
    both = (seen.face == face) & seen.mask
    np.testing.assert_allclose(seen.depth[both], depth[both], rtol=1e-3)
    places = camera.project(seen.interpolate(vertices))[both]
    np.testing.assert_allclose(places[:, :2], np.argwhere(both)[:, ::-1] + 0.5, atol=0.02)


def test_alpha_is_coverage_and_colour_is_straight():
    camera = orbit_camera(0, 0, 2, (0, 0, 0), width=16)
    vertices = camera.unproject([(4.5, 4), (12, 4), (12, 12), (4.5, 12)], np.ones(4))
    picture = draw(vertices, np.array([[0, 1, 2], [0, 2, 3]]), np.tile([200, 100, 50], (4, 1)), camera)
    expected = np.zeros((16, 16, 4), np.uint8)
    expected[4:12, 4:12] = 200, 100, 50, 255
    expected[4:12, 4, 3] = 128
    np.testing.assert_array_equal(picture, expected)


def test_a_closed_mesh_shows_its_front_and_hides_its_back():
    camera = orbit_camera(20, 10, 3, (0, 0, 0), width=64)
    both, front, back = (rasterise(SPHERE.vertices, SPHERE.faces, camera, side=s) for s in ("both", "front", "back"))
    np.testing.assert_array_equal(front.face, both.face)
    assert front.depth[32, 32] == pytest.approx(2.5, abs=0.02)
    assert back.depth[32, 32] == pytest.approx(3.5, abs=0.02)


@pytest.mark.parametrize("shift", [(0, -9, 0), (50, 0, 0), (0, 0, -1e7)])
def test_a_mesh_out_of_view_draws_nothing(shift):
    camera, vertices = orbit_camera(0, 0, 3, (0, 0, 0), width=16), SPHERE.vertices + shift
    assert not draw(vertices, SPHERE.faces, np.ones_like(vertices), camera).any()
    assert not rasterise(vertices, SPHERE.faces, camera).mask.any()


@pytest.mark.parametrize(("corner", "value"), [(3, 0), (-1, 0), (2, np.nan)])
def test_a_broken_mesh_is_refused(corner, value):
    with pytest.raises(ValueError, match="vertex"):
        rasterise(np.full((3, 3), value), np.array([[0, 1, corner]]), orbit_camera(0, 0, 3))


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_lattice_draws_as_the_subdivided_mesh_does(steps):
    lattice = Lattice(SPHERE.faces, len(SPHERE.vertices), steps)
    fine = trimesh.Trimesh(lattice.spread(SPHERE.vertices), lattice.faces, process=False)
    assert fine.is_watertight and fine.is_winding_consistent
    assert fine.volume == pytest.approx(SPHERE.volume, rel=1e-4)
    colours, camera = (
        np.random.default_rng(0).uniform(0, 255, (len(lattice), 3)),
        orbit_camera(9, 7, 2, (0, 0, 0), width=96),
    )
    coarse = draw(SPHERE.vertices, SPHERE.faces, colours, camera, lattice=lattice)
    assert (np.abs(coarse.astype(int) - draw(fine.vertices, fine.faces, colours, camera)) > 1).mean() < 1e-3


def test_a_tube_faces_outwards():
    angles = np.tile(np.arange(12) * np.pi / 6, 3)
    vertices = np.c_[np.cos(angles), np.sin(angles), -np.arange(3).repeat(12)]
    np.testing.assert_allclose(
        vertex_normals(vertices, tube_faces(3, 12))[12:24], vertices[12:24] * (1, 1, 0), atol=1e-5
    )
