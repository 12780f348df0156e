import cv2
import numpy as np
import pytest
import trimesh

from flex4d.bodies.human import load_body
from flex4d.exporting.glb.unwrap import unwrap
from flex4d.meshes.geometry import face_areas


def signed_areas(unwrapped):
    a, b, c = (unwrapped.uvs[unwrapped.faces] @ (1, -1j)).T
    return ((c - a) * (b - a).conj()).imag / 2


def assert_usable(vertices, faces, unwrapped):
    assert (unwrapped.sources[unwrapped.faces] == faces).all()
    assert unwrapped.uvs.min() > 0 and unwrapped.uvs.max() < 1
    areas, true = signed_areas(unwrapped), face_areas(vertices, faces)
    assert areas.sum() > 0.3 and true[areas < 0].sum() < 0.002 * true.sum()
    covered = np.zeros((2048, 2048), np.uint8)
    for corners in np.int32(2048 * unwrapped.uvs[unwrapped.faces]):
        cv2.fillConvexPoly(covered, corners, 1)
    assert covered.mean() > 0.995 * areas.sum()  # overlapping charts would cover less


@pytest.mark.parametrize("seed", range(2))
def test_a_rough_ring_is_unwrapped_with_the_texels_asked_for(seed):
    ring = trimesh.creation.torus(1, 0.4, 24, 12)
    vertices = ring.vertices + np.random.default_rng(seed).normal(0, 0.02, ring.vertices.shape)
    is_dense = ring.triangles_center[:, 0] > 0
    unwrapped = unwrap(vertices, ring.faces, is_dense.astype(int), np.where(is_dense, 4, 1))
    assert_usable(vertices, ring.faces, unwrapped)
    areas = signed_areas(unwrapped)
    assert areas[is_dense].sum() / areas[~is_dense].sum() == pytest.approx(4, rel=0.2)


def test_loose_and_flat_faces_are_unwrapped():
    vertices = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (2, 0, 0), (5, 5, 5), (6, 5, 5), (5, 6, 5.0)])
    faces = np.array([(0, 1, 2), (1, 0, 3), (6, 4, 5)])
    unwrapped = unwrap(vertices, faces, np.zeros(3, int), np.ones(3))
    areas = signed_areas(unwrapped)
    assert areas[0] > 0.1 and areas == pytest.approx(areas[0] * np.array([1, 0, 1]), abs=0.01)


@pytest.mark.slow
def test_a_person_is_unwrapped():
    body = load_body()
    unwrapped = unwrap(body.t_pose, body.faces, body.parts[body.faces[:, 0]], np.ones(len(body.faces)))
    assert_usable(body.t_pose, body.faces, unwrapped)
    assert len(unwrapped.sources) < 1.35 * len(body.vertices)
