"""The refinement's algebra, against finite differences and dense solves."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy import sparse
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from flex4d.avatar.pose.kinematics import Motion, Shape, rotation_axes
from flex4d.avatar.refinement import bundle, kernels
from flex4d.avatar.refinement.matching import Matches
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.bodies.human import load_body
from flex4d.cameras import orbit_camera
from flex4d.meshes import unit
from flex4d.meshes.geometry import cotangent_laplacian, matern_precision

POSE = 63  # numbers in a step of a person's pose


@pytest.fixture(scope="module")
def template():
    shape = Shape.mean(load_body())
    return Template(Topology.of(shape, None), shape, np.full(len(load_body().vertices), 0.002))


def random_rows(template, rng, count=400):
    motion = Motion(
        load_body(), rng.normal(size=(1, 3)), Rotation.random(1, rng).as_matrix(), rng.normal(0, 0.2, (1, 19, 3))
    )
    bones = motion.bones(template.joints)
    frame = bundle.PosedFrame(bones[0], rotation_axes(motion, bones)[0], *template.posed(bones[0]))
    vertices, directions = rng.integers(len(template.offsets), size=count), unit(rng.normal(size=(count, 3)))
    ones = np.ones(count)
    matches = Matches(vertices, directions, rng.normal(0, 0.01, count), ones, ones, rng.random(count) < 0.5)
    return motion, matches, bundle.linearised(matches, 1e4 * ones, np.ones(len(template.offsets)), template, frame)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("unknown", ["pose", "bones", "offsets"])
def test_the_jacobians_agree_with_finite_differences(template, seed, unknown):
    rng = np.random.default_rng(seed)
    motion, matches, rows = random_rows(template, rng)
    pose = rng.normal(0, 1e-3, (1, POSE)) * (unknown == "pose")
    bones = rng.normal(0, 1e-3, (20, 3)) * (unknown == "bones") * (np.arange(20) > 0)[:, None]
    offsets = rng.normal(0, 3e-4, len(template.offsets)) * (unknown == "offsets")
    before, after = (
        own.posed(poses.bones(own.joints)[0])[0][matches.vertices]
        for own, poses in ((template, motion), (template.stepped(bones, offsets), motion.stepped(pose)))
    )
    true = 100 * ((after - before) * matches.directions).sum(1)
    linear = rows.skeleton @ np.r_[pose[0], bones.ravel()] + rows.surface[:, 0] * offsets[matches.vertices]
    assert np.linalg.norm(linear - true) < 0.06 * np.linalg.norm(true)


def test_the_joint_step_solves_the_least_squares_problem(template, monkeypatch):
    monkeypatch.setattr(bundle, "_ITERATIONS", 400)
    rng = np.random.default_rng(0)
    rows, prior = [random_rows(template, rng, 150)[2] for _ in range(3)], bundle.SurfacePrior(template, 3)
    blocks, gradient = np.zeros((3, 3, POSE, POSE)), np.zeros((3, POSE))
    blocks[0], blocks[1, :2], blocks[2, :1] = 900 * np.eye(POSE), *rng.normal(0, 10, (2, POSE, POSE))
    dense = block_diag(*blocks[0] / 2)
    for gap, frame in ((1, 0), (1, 1), (2, 0)):
        dense[(frame + gap) * POSE :][:POSE, frame * POSE :][:, :POSE] = blocks[gap, frame]
    bundle.add_rows(blocks, gradient, rows)
    poses, bones, offsets = bundle.joint_step(blocks, gradient, rows, template, prior)

    count, vertices = len(offsets), np.concatenate([row.vertices for row in rows])
    by_field = [
        sparse.coo_array((column, (np.arange(len(vertices)), vertices)), (len(vertices), count))
        for column in np.concatenate([row.surface for row in rows]).T
    ]
    by_pose = block_diag(*(row.skeleton[:, :POSE] for row in rows))
    by_skeleton = np.c_[by_pose, np.concatenate([row.skeleton[:, POSE:] for row in rows])]
    jacobian = sparse.hstack([sparse.csr_array(by_skeleton), *by_field], "csr", float)
    # The clothes' modes are unknowns of their own here, with unit priors, and the residual is what they leave.
    modes = template.topology.clothing.modes
    residual = prior.offsets.residual
    sparse_priors = [sparse.csr_array(dense + dense.T), prior.bones, residual, *[prior.slides] * 3]
    priors = sparse.block_diag([*sparse_priors, np.eye(modes.shape[1])])
    size = priors.shape[0] - modes.shape[1]
    spread = sparse.csr_array(np.pad(modes, ((by_skeleton.shape[1], 3 * count), (0, 0))))
    without_modes = sparse.block_array([[sparse.eye_array(size), -spread], [None, sparse.eye_array(modes.shape[1])]])
    priors = without_modes.T @ priors @ without_modes
    jacobian = sparse.hstack([jacobian, sparse.csr_array((len(vertices), modes.shape[1]))])
    now = np.r_[
        np.zeros(by_skeleton.shape[1]), template.offsets - prior.mean_offsets, np.zeros(3 * count + modes.shape[1])
    ]
    right = jacobian.T @ np.concatenate([row.errors for row in rows]) + priors @ now
    true = -bundle.factorised(jacobian.T @ jacobian + priors)(right)[: by_skeleton.shape[1] + count]
    assert np.linalg.norm(np.r_[poses.ravel(), bones.ravel(), offsets] - true) < 0.01 * np.linalg.norm(true)


def test_the_surface_prior_has_unit_variance_on_a_sphere():
    sphere = trimesh.creation.icosphere(4)
    heights = sphere.vertices[:, 2]
    assert heights @ cotangent_laplacian(sphere.vertices, sphere.faces) @ heights == pytest.approx(8 * np.pi / 3, 0.01)
    covariances = bundle.factorised(matern_precision(sphere.vertices, sphere.faces, 0.2))(np.eye(len(heights), 1))[:, 0]
    assert covariances[0] == pytest.approx(1, abs=0.1)
    assert np.abs(covariances[sphere.vertices @ sphere.vertices[0] < 0]).max() < 0.01


def test_a_spheres_contour_is_where_rays_graze_it():
    sphere, camera = trimesh.creation.icosphere(4), orbit_camera(20, 30, 4, (0, 0, 0))
    found = kernels.on_contour(camera.project(sphere.vertices), sphere.faces)
    cosines = (unit(camera.position - sphere.vertices) * sphere.vertices).sum(1)
    assert found.sum() > 60 and np.abs(cosines[found]).max() < 0.06


def test_scaling_a_template_scales_all_of_it(template):
    stretched = replace(template, shape=replace(template.shape, bone_offsets=np.full((20, 3), 0.01, np.float32)))
    assert stretched.scaled(1.1).vertices == pytest.approx(1.1 * stretched.vertices, abs=1e-5)
