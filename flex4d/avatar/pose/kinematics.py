"""The unknowns of the body fit, and how the body moves with them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.bodies.human import Bones, load_body
from flex4d.bodies.human.skeleton import JOINTS, PARENTS

POSE = 3 + 3 * len(JOINTS)  # numbers in a step of one frame: the pelvis's move and turn, then the joints' angles
_CLUSTERS = 160


@dataclass(frozen=True)
class Shape:
    coefficients: np.ndarray
    scale: float = 1.0

    def rest(self) -> tuple[np.ndarray, np.ndarray]:
        return load_body().shaped(self.coefficients, self.scale)

    def stepped(self, step: np.ndarray) -> "Shape":
        """`step` is the change of the shape, then of the scale's logarithm."""
        return Shape(self.coefficients + step[:-1], self.scale * float(np.exp(step[-1])))


@dataclass(frozen=True)
class Motion:
    pelvis: np.ndarray  # (T, 3)
    root: np.ndarray  # (T, 3, 3) its rotation
    angles: np.ndarray  # (T, J - 1, 3) rotation vectors of the other joints

    def __len__(self) -> int:
        return len(self.pelvis)

    def __getitem__(self, frames: slice | np.ndarray | list[int]) -> "Motion":
        return Motion(self.pelvis[frames], self.root[frames], self.angles[frames])

    def __setitem__(self, frames: slice | np.ndarray | list[int], other: "Motion") -> None:
        self.pelvis[frames], self.root[frames], self.angles[frames] = other.pelvis, other.root, other.angles

    def bones(self, rest_joints: np.ndarray) -> Bones:
        local = np.concatenate([self.root[:, None], Rotation.from_rotvec(self.angles).as_matrix()], 1)
        return load_body().pose(rest_joints, local, self.pelvis)

    def stepped(self, step: np.ndarray) -> "Motion":
        """After a step (T, POSE). A frame whose step is too long for the linear model takes only part of it."""
        step = step * np.minimum(1, 0.6 / (np.abs(step[:, 3:]).max(1, keepdims=True) + 1e-9))
        root = Rotation.from_rotvec(step[:, 3:6]).as_matrix() @ self.root
        return Motion(self.pelvis + step[:, :3], root, self.angles + step[:, 6:].reshape(self.angles.shape))


@dataclass(frozen=True)
class ControlPoints:
    """The keypoints, then vertices spread over the body. Every vertex is taken to move as its nearest handle does."""

    rest: np.ndarray  # (P, 3)
    basis: np.ndarray  # (P, S, 3)
    weights: np.ndarray  # (P, J) skinning weights
    follows: np.ndarray  # (P, J) the same, with each joint's descendants added in
    of_vertex: np.ndarray  # (V,)
    keypoint_count: int


@cache
def control_points() -> ControlPoints:
    body = load_body()
    spaced = np.c_[body.vertices, 0.15 * body.weights]
    chosen, distances = [], np.full(len(spaced), np.inf)
    for _ in range(_CLUSTERS):
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(spaced - spaced[chosen[-1]], axis=1))
    below = np.eye(len(JOINTS), dtype=np.float32)
    rest, basis, weights = (
        np.concatenate([body.keypoints(per_vertex, per_joint), per_vertex[chosen]])
        for per_vertex, per_joint in (
            (body.vertices, body.joints),
            (body.vertex_basis, body.joint_basis),
            (body.weights, below),
        )
    )
    for joint in range(1, len(JOINTS)):
        below[joint] += below[PARENTS[joint]]
    count = len(rest) - _CLUSTERS
    return ControlPoints(rest, basis, weights, weights @ below, count + KDTree(spaced[chosen]).query(spaced)[1], count)


def keypoints_of(shape: Shape, motion: Motion) -> np.ndarray:
    """(T, K, 3) the joints and landmarks."""
    held, count = control_points(), control_points().keypoint_count
    rest = shape.scale * (held.rest + shape.coefficients @ held.basis)
    return motion.bones(shape.rest()[1]).skin(rest[:count], held.weights[:count])


def linearise(shape: Shape, motion: Motion, bones: Bones, *, with_shape: bool) -> tuple[np.ndarray, np.ndarray]:
    """The handles (T, P, 3), and their derivatives (T, P, 3, N) by a step of the pose and then of the build."""
    body, held = load_body(), control_points()
    points = bones.skin(shape.scale * (held.rest + shape.coefficients @ held.basis), held.weights)
    size = POSE + with_shape * (body.shape_count + 1)
    jacobian = np.zeros((*points.shape, size), np.float32)
    jacobian[..., :3] = np.eye(3)

    # The world axis (T, xyz, 3 J) that each of a joint's three angles turns it about.
    axes = np.concatenate(
        [
            np.broadcast_to(np.eye(3), (len(motion), 1, 3, 3)),
            bones.world[:, PARENTS[1:]] @ _left_jacobian(motion.angles),
        ],
        1,
    )
    pivots = bones.joints - motion.pelvis[:, None]
    # axis × (point - pivot) is affine in the point, so one product gives it for all handles.
    spin = np.cross(axes.swapaxes(-1, -2)[:, :, :, None], np.eye(3))  # (T, J, angle, point's xyz, xyz)
    affine = np.concatenate([spin, -np.einsum("tjapx,tjp->tjax", spin, pivots)[:, :, :, None]], 3)
    affine = affine.transpose(0, 3, 4, 1, 2).reshape(len(motion), 4, -1).astype(np.float32)
    local = np.concatenate([points - motion.pelvis[:, None], np.ones((*points.shape[:2], 1))], -1).astype(np.float32)
    jacobian[..., 3:POSE] = (local @ affine).reshape(*points.shape, -1) * held.follows.repeat(3, 1)[:, None]

    if with_shape:
        grown = shape.scale * body.joint_basis.swapaxes(1, 2)
        moves = np.zeros((len(motion), *grown.shape))
        for joint in range(1, len(JOINTS)):
            parent = PARENTS[joint]
            moves[:, joint] = moves[:, parent] + bones.rotations[:, parent] @ (grown[joint] - grown[parent])
        shifts = held.weights @ (moves - bones.rotations @ grown).reshape(len(motion), len(JOINTS), -1)
        turned = bones.blend(held.weights)[..., :3] @ (shape.scale * held.basis.swapaxes(1, 2))
        jacobian[..., POSE:-1] = turned + shifts.reshape(turned.shape)
        jacobian[..., -1] = local[..., :3]
    return points, jacobian


def _left_jacobian(vectors: np.ndarray) -> np.ndarray:
    """How a rotation turns (..., 3, 3) as its rotation vector changes."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None] + 1e-6
    cross = np.cross(np.eye(3), vectors[..., None, :])
    return np.eye(3) + (1 - np.cos(angle)) / angle**2 * cross + (angle - np.sin(angle)) / angle**3 * cross @ cross
