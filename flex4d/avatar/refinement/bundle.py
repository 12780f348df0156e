"""Bundle adjustment of a deforming subject: one Gauss-Newton step of its poses, bones and surface together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from flex4d.avatar.pose.solver import banded_solver
from flex4d.avatar.refinement.clothing import LowRankPrecision, Operator
from flex4d.avatar.refinement.kernels import substitute
from flex4d.avatar.refinement.matching import Matches
from flex4d.avatar.refinement.template import Template
from flex4d.bodies.anatomy import other_sides
from flex4d.bodies.skinning import Bones
from flex4d.meshes.geometry import matern_precision
from flex4d.runtime.threads import mapped

# The priors, in metres: how large each field is expected to be, and the length over which it varies.
_OFFSET_LENGTH = 0.15
_SLIDE_SIGMA, _SLIDE_LENGTH = 0.02, 0.15
_BONE_SIGMA = 0.005
_ASYMMETRY_SIGMA = 0.004
_INDEPENDENT_FRAMES = 30  # more repeat each other's mistakes, so the prior on the offsets grows with their number
_ITERATIONS = 18


class FrameRows(NamedTuple):
    """One frame's residuals and their Jacobians, each divided by its standard deviation."""

    errors: np.ndarray  # (R,)
    skeleton: np.ndarray  # (R, N + 3 J) by the frame's pose, then by the bones
    vertices: np.ndarray  # (R,)
    surface: np.ndarray  # (R, 4) by that vertex's offset, then by its colours' slide over the surface
    hessian: np.ndarray  # of `skeleton` alone


class PosedFrame(NamedTuple):
    bones: Bones
    axes: np.ndarray  # (J, 3, 3) see `rotation_axes`
    vertices: np.ndarray  # (V, 3)
    maps: np.ndarray  # (V, 3, 3) which take directions there from rest


def linearised(
    matches: Matches, weights: np.ndarray, rigidity: np.ndarray, template: Template, frame: PosedFrame
) -> FrameRows:
    """Colours tell a vertex's depth only as far as its `rigidity` (V,), from 0 to 1: swaying cloth fakes parallax."""
    body = template.shape.body
    vertices, bones = matches.vertices, frame.bones
    scale = np.sqrt(weights)
    directions = (matches.directions * scale[:, None]).astype(np.float32)
    axes = frame.axes.swapaxes(1, 2)
    pivots = bones.joints[: len(axes)] - bones.joints[0]
    twists = np.concatenate([axes, np.cross(pivots[:, None], axes)], 2, dtype=np.float32).reshape(-1, 6).T
    wrenches = np.c_[np.cross(frame.vertices[vertices] - bones.joints[0], directions), directions].astype(np.float32)
    stretches = bones.rotations[body.anatomy.parents].transpose(1, 0, 2).reshape(3, -1).astype(np.float32)
    stretches[:, :3] = 0  # the pelvis is the skeleton's origin
    follows = (template.topology.weights[vertices] @ body.ancestors).repeat(3, 1)
    skeleton = np.hstack([directions, wrenches @ twists * follows, directions @ stretches * follows])

    at_rest = np.einsum("rab,ra->rb", frame.maps[vertices], directions)
    normals = template.topology.normals[vertices]
    outward = np.einsum("rc,rc->r", at_rest, normals)
    by_offset = outward * np.where(matches.is_colour, rigidity[vertices], 1)
    by_slide = (at_rest - outward[:, None] * normals) * matches.is_colour[:, None]
    surface = np.c_[by_offset, by_slide].astype(np.float32)
    exact = skeleton.astype(float)  # rounding must not make the Hessian indefinite
    return FrameRows((matches.errors * scale).astype(np.float32), skeleton, vertices, surface, exact.T @ exact)


class SurfacePrior:
    """Inverse covariances, and the offsets' mean."""

    def __init__(self, template: Template, frames: int) -> None:
        vertices, faces = template.bare, template.topology.faces
        repeats = max(frames / _INDEPENDENT_FRAMES, 1)
        mean, sigmas, modes = template.topology.clothing
        scaling = sparse.diags_array(np.sqrt(repeats) / sigmas)
        residual = scaling @ matern_precision(vertices, faces, _OFFSET_LENGTH) @ scaling
        self.mean_offsets = mean
        self.offsets = LowRankPrecision(sparse.csr_array(residual), modes / np.sqrt(repeats))
        self.slides = matern_precision(vertices, faces, _SLIDE_LENGTH) / _SLIDE_SIGMA**2
        joints = template.shape.body.anatomy.joints
        mirror = np.kron(np.eye(len(joints))[other_sides(joints)], np.diag([-1, 1, 1]))
        same = np.eye(len(mirror))
        self.bones = same / _BONE_SIGMA**2 + (same - mirror) / _ASYMMETRY_SIGMA**2


def factorised(matrix: sparse.sparray, drop: float = 0) -> Operator:
    """A solver for a sparse positive definite matrix, of one right side (N,) or several (N, K).

    The factor's entries below `drop` are left out, which a preconditioner can afford.
    """
    factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    # As L D Lᵀ. SuperLU's own substitution is several times slower.
    lower = factors.L
    lower.data[np.abs(lower.data) < drop] = 0
    lower.eliminate_zeros()
    lower.sort_indices()
    pivots = factors.U.diagonal()
    order = factors.perm_c.copy()

    def solve(right: np.ndarray) -> np.ndarray:
        columns = right[:, None] if right.ndim == 1 else right
        solved = np.empty(columns.shape)
        for first in range(0, columns.shape[1], 3):
            own = columns[:, first : first + 3]
            values = np.zeros((len(own), 3))
            values[order, : own.shape[1]] = own
            substitute(lower.indptr, lower.indices, lower.data, pivots, values)
            solved[:, first : first + 3] = values[order, : own.shape[1]]
        return solved.reshape(right.shape)

    return solve


def conjugate_gradients(multiply: Operator, precondition: Operator, right: np.ndarray, iterations: int) -> np.ndarray:
    matrix, inverse = (LinearOperator((len(right),) * 2, apply, dtype=float) for apply in (multiply, precondition))
    return cg(matrix, right, M=inverse, maxiter=iterations)[0]


def vertex_jacobian(values: np.ndarray, vertices: np.ndarray, count: int) -> sparse.csr_array:
    """(R, `count` × K), from each row's derivatives (R, K) by the K unknowns of its vertex."""
    rows, each = values.shape
    columns = each * vertices[:, None] + np.arange(each)
    return sparse.csr_array((values.ravel(), columns.ravel(), each * np.arange(rows + 1)), (rows, each * count))


def add_rows(blocks: np.ndarray, gradient: np.ndarray, rows: Sequence[FrameRows]) -> None:
    """Add the frames' residuals to the poses' normal equations."""
    size = gradient.shape[1]
    for frame, row in enumerate(rows):
        blocks[0, frame] += row.hessian[:size, :size]
        gradient[frame] += row.errors @ row.skeleton[:, :size]


def joint_step(
    blocks: np.ndarray, gradient: np.ndarray, rows: Sequence[FrameRows], template: Template, prior: SurfacePrior
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps of the poses (T, N), the bones (J, 3) and the offsets (V,), from the poses' normal equations.

    Colours are sampled again after each step, so they may slide over the surface in it. Held in place, they would
    hold the body to its present mistakes.
    """
    (frames, size), count = gradient.shape, len(template.offsets)
    ends = np.cumsum([len(row.errors) for row in rows])
    vertices = np.concatenate([row.vertices for row in rows])
    values = np.concatenate([row.surface for row in rows])
    surface = vertex_jacobian(values, vertices, count)
    cross = np.array([row.hessian[:size, size:] for row in rows]).reshape(-1, len(prior.bones))
    bone_hessian = prior.bones + sum(row.hessian[size:, size:] for row in rows)

    def split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        poses, bones, field = np.split(x, [frames * size, frames * size + len(prior.bones)])
        return poses.reshape(frames, size), bones, field.reshape(count, 4)

    def multiply(x: np.ndarray) -> np.ndarray:
        poses, bones, field = split(x)
        by_poses = (blocks[0] @ poses[..., None])[..., 0] + (cross @ bones).reshape(frames, size)
        for gap in range(1, min(len(blocks), frames)):
            by_poses[gap:] += (blocks[gap, :-gap] @ poses[:-gap, :, None])[..., 0]
            by_poses[:-gap] += (poses[gap:, None] @ blocks[gap, :-gap])[:, 0]
        moved = surface @ field.ravel().astype(np.float32)
        skeletons = np.c_[poses, np.tile(bones, (frames, 1))].astype(np.float32)
        from_field = np.empty_like(skeletons)
        for frame, (row, own) in enumerate(zip(rows, np.split(moved, ends[:-1]), strict=True)):
            from_field[frame] = own @ row.skeleton
            own += row.skeleton @ skeletons[frame]
        by_bones = bone_hessian @ bones + poses.ravel() @ cross + from_field[:, size:].sum(0)
        by_field = (moved @ surface).reshape(count, 4) + np.c_[prior.offsets @ field[:, 0], prior.slides @ field[:, 1:]]
        return np.concatenate([(by_poses + from_field[:, :size]).ravel(), by_bones, by_field.ravel()])

    diagonal = [np.bincount(vertices, column, count).astype(float) for column in np.square(values).T]
    solve_poses = banded_solver(blocks)
    fields = (prior.offsets.residual, diagonal[0]), (prior.slides, sum(diagonal[1:]) / 2)
    solve_residual, solve_slides = mapped(factorised, [own + sparse.diags_array(data) for own, data in fields])
    solve_offsets = prior.offsets.solver(solve_residual)
    bone_inverse = np.linalg.inv(bone_hessian)

    def precondition(x: np.ndarray) -> np.ndarray:
        poses, bones, field = split(x)
        field = np.c_[solve_offsets(field[:, 0]), solve_slides(field[:, 1:])]
        return np.concatenate([solve_poses(poses).ravel(), bone_inverse @ bones, field.ravel()])

    by_bones = prior.bones @ template.shape.bone_offsets.ravel() + sum(r.errors @ r.skeleton[:, size:] for r in rows)
    by_field = (np.concatenate([row.errors for row in rows]) @ surface).reshape(count, 4).astype(float)
    by_field[:, 0] += prior.offsets @ (template.offsets - prior.mean_offsets)
    right = -np.concatenate([gradient.ravel(), by_bones, by_field.ravel()])
    poses, bones, field = split(conjugate_gradients(multiply, precondition, right, _ITERATIONS))
    return poses, bones.reshape(-1, 3), field[:, 0]
