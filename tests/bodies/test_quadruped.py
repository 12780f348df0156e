"""The quadruped's mesh, weights and shapes, against geometry and anatomy."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import other_sides
from flex4d.bodies.quadruped import SPECIES, Quadruped, load_quadruped
from flex4d.bodies.quadruped.subdivision import subdivide
from flex4d.meshes import adjacency, unit

FLIP = np.array([-1, 1, 1])


@pytest.fixture(scope="module")
def body() -> Quadruped:
    return load_quadruped()


def winding(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """1 for a point inside an outward-facing surface, 0 outside, and -1 inside a part that is inside out."""
    a, b, c = np.moveaxis(unit(vertices[faces] - points[:, None, None]), 2, 0)
    return np.arctan2((a * np.cross(b, c)).sum(-1), 1 + (a * b + b * c + c * a).sum(-1)).sum(1) / (2 * np.pi)


def marks(body: Quadruped, species: str) -> dict[str, np.ndarray]:
    """The keypoints of a typical adult, in metres at its true size."""
    points = dict(zip(body.keypoint_names, body.keypoints(*body.shaped(body.species_shape(species))), strict=True))
    return {name: point * SPECIES[species].height / points["back"][2] for name, point in points.items()}


def test_subdividing_a_cube_gives_the_textbook_points():
    corners = np.array(list(np.ndindex(2, 2, 2))) * 2.0 - 1
    matrix, quads = subdivide(
        np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    )
    expected = [[5 / 9] * 3] * 8 + [[0, 0.75, 0.75]] * 12 + [[0, 0, 1]] * 6
    np.testing.assert_allclose(np.sort(np.abs(matrix @ corners)), expected, atol=1e-12)
    assert quads.shape == (24, 4)


def test_the_template_is_one_closed_surface_without_slivers(body):
    edges = [tuple(edge) for edge in body.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()]
    assert len(set(edges)) == len(edges)
    assert set(edges) == {(b, a) for a, b in edges}
    assert len(body.vertices) - len(edges) // 2 + len(body.faces) == 2
    assert connected_components(adjacency(body.faces, len(body.vertices)))[0] == 1
    corners = body.vertices[body.faces]
    cosines = (unit(np.roll(corners, 1, 1) - corners) * unit(np.roll(corners, -1, 1) - corners)).sum(-1)
    assert np.degrees(np.arccos(cosines)).min() > 10


def test_both_sides_are_alike(body):
    mirror, joints = body.mirror_vertices, other_sides(body.anatomy.joints)
    np.testing.assert_array_equal(body.vertices[mirror] * FLIP, body.vertices)
    np.testing.assert_array_equal(body.vertex_basis[mirror] * FLIP, body.vertex_basis)
    np.testing.assert_allclose(body.joint_basis[joints] * FLIP, body.joint_basis, atol=1e-7)
    np.testing.assert_allclose(body.weights[mirror][:, joints], body.weights, atol=1e-6)
    assert set(map(frozenset, mirror[body.faces].tolist())) == set(map(frozenset, body.faces.tolist()))
    landmarks = np.array(list(body.landmarks.values()))
    np.testing.assert_array_equal(mirror[landmarks], landmarks[other_sides(list(body.landmarks))])


def test_every_joint_has_skin_of_its_own(body):
    assert body.weights.min() >= 0
    np.testing.assert_allclose(body.weights.sum(1), 1, atol=1e-6)
    assert body.weights.max(0).min() > 0.5


@pytest.mark.parametrize(("joint", "sole"), [("left_elbow", "left_fore_sole"), ("left_knee", "left_hind_sole")])
def test_a_bent_leg_leaves_the_belly_and_the_other_side(body, joint, sole):
    local = body.to_t_pose.copy()
    local[body.anatomy.joint[joint]] = Rotation.from_euler("x", 60, degrees=True).as_matrix()
    posed = body.skeleton(body.joints).pose(local, body.joints[0]).skin(body.vertices, body.weights)
    moved = np.linalg.norm(posed - body.vertices, axis=1)
    assert moved[body.landmarks[sole]] > 0.3
    assert moved[body.vertices[:, 0] <= 0].max() < 1e-5
    assert moved[body.landmarks["left_flank"]] < 1e-5


@pytest.mark.parametrize("species", SPECIES)
def test_a_cartoon_stands_on_the_floor_with_its_joints_inside_it(body, species):
    vertices, joints = body.shaped(body.random_shape(np.random.default_rng(list(species.encode())), species, 2))
    np.testing.assert_allclose(vertices[[body.landmarks[sole] for sole in body.soles], 2], 0, atol=1e-6)
    # An ear's joint and the tail's first lie on the skin.
    deep = [not name.endswith(("ear", "tail1")) and "right" not in name for name in body.anatomy.joints]
    np.testing.assert_allclose(winding(vertices, body.faces, joints[deep]), 1, atol=0.01)
    assert vertices[body.weights @ np.char.startswith(body.anatomy.joints, "left") > 0.9, 0].min() > 0


def test_kinds_have_their_true_measurements(body):
    horse, cat, giraffe, camel = (marks(body, name) for name in ("horse", "cat", "giraffe", "camel"))
    assert 0.5 < 2 * horse["left_flank"][0] < 0.7
    assert 0.4 < horse["left_wrist"][2] < 0.5
    assert 0.2 < np.linalg.norm(cat["tail_tip"] - cat["tail1"]) < 0.32
    assert 4.5 < giraffe["crown"][2] < 5.5
    assert camel["left_knee"][1] < camel["left_hip"][1] < camel["left_ankle"][1]


def test_coefficients_are_in_standard_deviations(body):
    rng = np.random.default_rng(0)
    shapes = np.array([body.random_shape(rng, name, 1.4) for name in [*SPECIES] * 5])
    sizes = np.sqrt((shapes**2).mean(0))
    assert sizes.min() > 0.5
    assert sizes.max() < 1.6


def test_the_model_is_the_one_that_the_network_was_trained_on(body):
    assert body.vertex_basis.shape == (4338, 40, 3)
    np.testing.assert_allclose(body.vertices.mean(0), [0, -0.10687, 0.53631], atol=2e-5)
    fox = body.species_shape("fox")
    np.testing.assert_allclose([fox.sum(), np.abs(fox).sum()], [0.6504, 14.9757], atol=1e-3)
