from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from flex4d.avatar.perception.silhouette import Silhouette, nearest
from flex4d.avatar.pose.kinematics import Motion, Shape
from flex4d.avatar.refinement.bundle import factorised
from flex4d.avatar.refinement.clothing import LowRankPrecision, load_clothing, read_clothing
from flex4d.avatar.refinement.haircut import find_cut
from flex4d.avatar.refinement.pressing import pressure_matches
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.bodies.human import load_body
from flex4d.bodies.human.hair import Cut, Hair
from flex4d.bodies.human.skeleton import JOINT, PART
from flex4d.cameras import orbit_camera
from flex4d.meshes import rasterise
from flex4d.training.clothing import train_clothing


def cut_found(cut, azimuth):
    """From the true parts in one picture."""
    body = load_body()
    shape = Shape.mean(body)
    bones = Motion(load_body(), body.joints[:1].astype(float), np.eye(3)[None], np.zeros((1, 19, 3))).bones(
        body.joints
    )[0]
    vertices, faces = bones.skin(body.vertices, body.weights), body.faces
    is_hair = body.vertices[:, 2] > body.hairline(body.vertices[:, 1], 0.05)
    if cut:
        hair = Hair(body, cut)
        faces = np.r_[faces, Hair.faces + len(vertices)]
        vertices = np.r_[vertices, bones.skin(hair.drape(body.vertices), hair.weights)]
        is_hair = np.r_[is_hair, np.ones(len(hair.rest), bool)]
    camera = orbit_camera(azimuth, 0, 2, (0, 0, 1.3), width=300, focal=600)
    seen = rasterise(vertices, faces, camera)
    parts = np.where(seen.interpolate(is_hair) > 0.5, PART["hair"], PART["torso"])
    observation = SimpleNamespace(
        silhouette=Silhouette(camera, np.uint8(255 * seen.mask)),
        parts_at=lambda points: nearest(parts, camera.project(points)),
    )
    return find_cut(shape, [(bones, [observation])])


def test_hair_that_hangs_is_found_with_its_length_and_short_hair_gets_none():
    assert cut_found(None, 0) is None
    assert cut_found(replace(Cut(1.25), locks_end=1.28), 0).end == pytest.approx(1.25, abs=0.05)
    assert cut_found(replace(Cut(1.49), locks_end=1.49), 160).end == pytest.approx(1.49, abs=0.035)


def test_a_low_rank_precision_is_the_inverse_of_its_covariance():
    rng = np.random.default_rng(0)
    root, modes, data = rng.normal(size=(12, 12)), rng.normal(size=(12, 3)), np.diag(rng.random(12))
    residual = root @ root.T + np.eye(12)
    precision = LowRankPrecision(sparse.csr_array(residual), modes)
    dense = np.linalg.inv(np.linalg.inv(residual) + modes @ modes.T)
    np.testing.assert_allclose(precision @ np.eye(12), dense, atol=1e-9)
    solve = precision.solver(factorised(sparse.csr_array(residual + data)))
    np.testing.assert_allclose(solve(np.ones(12)), np.linalg.solve(dense + data, np.ones(12)), atol=1e-9)


def test_the_clothing_prior_leaves_faces_and_fingers_their_shape(tmp_path):
    body = load_body()
    bare = [body.face_landmarks["nose_tip"], body.details["left_index_tip"], body.details["right_index_tip"]]
    back = body.landmarks["back"]
    for clothing in (load_clothing(load_body()), read_clothing(load_body(), train_clothing(tmp_path, people=32))):
        spreads = np.hypot(clothing.sigmas, np.linalg.norm(clothing.modes, axis=1))
        assert spreads[bare].max() < 0.005 and spreads[back] > 0.015 and clothing.mean[back] > 0


def test_a_skirt_is_pressed_in_only_where_an_arm_lies_under_it():
    body = load_body()
    shape = Shape.mean(body)
    template = Template.expected(Topology.of(shape, 0.5), shape)
    angles = np.zeros((1, 19, 3))
    angles[0, JOINT["left_shoulder"] - 1] = 0, 1.6, 0  # it hangs into the hip, and the other is held out
    vertices = template.posed(Motion(load_body(), np.zeros((1, 3)), np.eye(3)[None], angles).bones(template.joints)[0])[
        0
    ]
    matches = pressure_matches(vertices, template.topology)
    assert (template.topology.parts[matches.vertices] == PART["skirt"]).sum() > 5
    assert (vertices[matches.vertices, 0] > 0.08).all() and np.median(matches.directions[:, 0]) > 0.7
