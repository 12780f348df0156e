"""The unknowns of the body fit, and how the body moves with them."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.bodies.human.hands import RELAXED
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import Bones
from flex4d.meshes.geometry import vertex_areas

_CLUSTERS = 160  # control points on the surface
_SKINNING_DISTANCE = 0.15  # metres that a unit of skinning weight counts as, when vertices are clustered
_EVEN_AREA = 0.018**2  # square metres for each of the even vertices
_MAX_STEP = 0.6  # radians


@dataclass(frozen=True)
class Shape:
    body: BodyModel
    coefficients: np.ndarray  # (S,) of the body model's shape basis
    scale: float = 1.0
    bone_offsets: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """(J, 3) metres by which each joint, with all that hangs from it, lies from where the body model puts it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "bone_offsets", self.bone_offsets + np.zeros((len(self.body.anatomy.joints), 1)))

    @classmethod
    def mean(cls, body: BodyModel) -> Shape:
        return cls(body, np.zeros(body.shape_count))

    def scaled(self, factor: float) -> Shape:
        return Shape(self.body, self.coefficients, self.scale * factor, self.bone_offsets * factor)

    def rest(self) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and the joints in the rest pose."""
        body = self.body
        vertices, joints = body.shaped(self.coefficients, self.scale)
        shifts = (body.ancestors @ self.bone_offsets).astype(np.float32)
        return vertices + body.weights @ shifts, joints + shifts

    def control_rest(self) -> np.ndarray:
        """(P, 3) the control points in the rest pose."""
        controls = control_points(self.body)
        return self.scale * (controls.rest + self.coefficients @ controls.basis) + controls.follows @ self.bone_offsets

    def stepped(self, step: np.ndarray) -> Shape:
        """`step` is the change of the coefficients, then of the scale's logarithm."""
        return Shape(self.body, self.coefficients + step[:-1], self.scale * float(np.exp(step[-1])))


@dataclass(frozen=True)
class Motion:
    body: BodyModel
    pelvis: np.ndarray  # (T, 3)
    root: np.ndarray  # (T, 3, 3) its rotation
    angles: np.ndarray  # (T, J - 1, 3) rotation vectors of the other joints
    hands: np.ndarray = field(default_factory=RELAXED.copy)  # (T, 2, 7), which the solver leaves as they are

    def __post_init__(self) -> None:
        object.__setattr__(self, "hands", self.hands + np.zeros((len(self), 2, 1)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "body"}

    def __len__(self) -> int:
        return len(self.pelvis)

    def __getitem__(self, frames: slice | np.ndarray | list[int]) -> Motion:
        return Motion(self.body, self.pelvis[frames], self.root[frames], self.angles[frames], self.hands[frames])

    def __setitem__(self, frames: slice | np.ndarray | list[int], other: Motion) -> None:
        self.pelvis[frames], self.root[frames], self.angles[frames] = other.pelvis, other.root, other.angles
        self.hands[frames] = other.hands

    def resampled(self, times: np.ndarray, wanted: np.ndarray) -> Motion:
        """At the `wanted` times, on cubic splines through its poses at their own `times`."""

        def at(values: np.ndarray) -> np.ndarray:
            return make_interp_spline(times, values, min(len(times) - 1, 3))(wanted)

        quats = Rotation.from_matrix(self.root).as_quat()
        quats[1:] *= np.copysign(1, np.vecdot(quats[1:], quats[:-1])).cumprod()[:, None]  # q and -q are one rotation
        root = Rotation.from_quat(at(quats)).as_matrix()
        return Motion(self.body, at(self.pelvis), root, at(self.angles), at(self.hands).clip(0, 1))

    def bones(self, rest_joints: np.ndarray) -> Bones:
        return self.body.skeleton(rest_joints).pose(self.rotations(), self.pelvis)

    def rotations(self) -> np.ndarray:
        """(T, J, 3, 3) of the whole skeleton, relative to their parents."""
        local = np.concatenate([self.root[:, None], Rotation.from_rotvec(self.angles).as_matrix()], 1)
        return self.body.with_fingers(local, self.hands)

    def stepped(self, step: np.ndarray) -> Motion:
        """After a step (T, `pose_size`). A frame whose step is too long for the linear model takes only part of it."""
        largest = np.abs(step[:, 3:]).max(1, keepdims=True)
        step = step * np.minimum(1, _MAX_STEP / (largest + 1e-9))
        root = Rotation.from_rotvec(step[:, 3:6]).as_matrix() @ self.root
        angles = self.angles + step[:, 6:].reshape(self.angles.shape)
        return Motion(self.body, self.pelvis + step[:, :3], root, angles, self.hands)


@dataclass(frozen=True)
class ControlPoints:
    """The detailed keypoints, then vertices spread over the body. A vertex is taken to move as the nearest does."""

    rest: np.ndarray  # (P, 3)
    basis: np.ndarray  # (P, S, 3)
    weights: np.ndarray  # (P, J) skinning weights
    follows: np.ndarray  # (P, J) the same, with each joint's descendants added in
    of_vertex: np.ndarray  # (V,)
    keypoint_count: int  # without the details
    even_vertices: np.ndarray  # some that are about equally far apart, however fine the mesh


@cache
def control_points(body: BodyModel) -> ControlPoints:
    count = len(body.anatomy.joints)
    spaced = np.c_[body.vertices, _SKINNING_DISTANCE * body.weights @ np.eye(count)[body.owners]]
    # Farthest-point sampling.
    chosen = []
    distances = np.full(len(spaced), np.inf)
    for _ in range(_CLUSTERS):
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(spaced - spaced[chosen[-1]], axis=1))

    def at_controls(per_vertex: np.ndarray, per_joint: np.ndarray) -> np.ndarray:
        return np.concatenate([body.keypoints(per_vertex, per_joint, detailed=True), per_vertex[chosen]])

    rest = at_controls(body.vertices, body.joints)
    basis = at_controls(body.vertex_basis, body.joint_basis)
    weights = at_controls(body.weights, np.eye(len(body.joints), dtype=np.float32))
    on_skin = [*body.landmarks.values(), *body.details.values(), *chosen]
    of_vertex = count + KDTree(spaced[on_skin]).query(spaced)[1]
    keypoint_count = count + len(body.landmarks)
    even = np.flatnonzero(np.diff(vertex_areas(body.vertices, body.faces).cumsum() // _EVEN_AREA, prepend=-1))
    return ControlPoints(rest, basis, weights, weights @ body.ancestors, of_vertex, keypoint_count, even)


def keypoints_of(shape: Shape, motion: Motion) -> np.ndarray:
    """(T, K, 3) the joints and landmarks."""
    controls = control_points(shape.body)
    count = controls.keypoint_count
    rest = shape.control_rest()
    return motion.bones(shape.rest()[1]).skin(rest[:count], controls.weights[:count])


def soles_of(shape: Shape, motion: Motion) -> np.ndarray:
    """(T, S, 3) the keypoints that touch the floor."""
    return keypoints_of(shape, motion)[:, shape.body.keypoint_indices(*shape.body.soles)]


def linearise(shape: Shape, motion: Motion, bones: Bones, *, with_shape: bool) -> tuple[np.ndarray, np.ndarray]:
    """The control points (T, P, 3), and their Jacobian (T, P, 3, N) by a step of the pose and then of the shape."""
    body = shape.body
    controls = control_points(body)
    pose = body.pose_size
    points = bones.skin(shape.control_rest(), controls.weights)
    size = pose + with_shape * (body.shape_count + 1)
    jacobian = np.zeros((*points.shape, size), np.float32)
    jacobian[..., :3] = np.eye(3)

    axes = rotation_axes(motion, bones)
    pivots = bones.joints[:, : len(body.anatomy.joints)] - motion.pelvis[:, None]
    # axis × (point - pivot) is affine in the point, so one product gives it for all control points.
    spin = np.cross(axes.swapaxes(-1, -2)[:, :, :, None], np.eye(3))  # (T, J, angle, point's xyz, xyz)
    constant = -np.einsum("tjapx,tjp->tjax", spin, pivots)
    affine = np.concatenate([spin, constant[:, :, :, None]], 3)
    affine = affine.transpose(0, 3, 4, 1, 2).reshape(len(motion), 4, -1).astype(np.float32)
    local = np.concatenate([points - motion.pelvis[:, None], np.ones((*points.shape[:2], 1))], -1).astype(np.float32)
    jacobian[..., 3:pose] = (local @ affine).reshape(*points.shape, -1) * controls.follows.repeat(3, 1)[:, None]

    if with_shape:
        joint_basis = shape.scale * body.joint_basis.swapaxes(1, 2)
        joint_jacobian = np.zeros((len(motion), *joint_basis.shape))
        for joint, parent in enumerate(body.skeleton(body.joints).parents[1:], 1):
            joint_jacobian[:, joint] = joint_jacobian[:, parent] + bones.rotations[:, parent] @ (
                joint_basis[joint] - joint_basis[parent]
            )
        shifts = controls.weights @ (joint_jacobian - bones.rotations @ joint_basis).reshape(
            len(motion), len(body.joints), -1
        )
        turned = bones.blend(controls.weights)[..., :3] @ (shape.scale * controls.basis.swapaxes(1, 2))
        jacobian[..., pose:-1] = turned + shifts.reshape(turned.shape)
        jacobian[..., -1] = local[..., :3]
    return points, jacobian


def rotation_axes(motion: Motion, bones: Bones) -> np.ndarray:
    """(T, J, xyz, 3) the world axis that each of a joint's three angles turns it about."""
    root_axes = np.broadcast_to(np.eye(3), (len(motion), 1, 3, 3))
    return np.concatenate(
        [root_axes, bones.world[:, motion.body.anatomy.parents[1:]] @ _left_jacobian(motion.angles)], 1
    )


def _left_jacobian(vectors: np.ndarray) -> np.ndarray:
    """How a rotation turns (..., 3, 3) as its rotation vector changes."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None] + 1e-6
    cross = np.cross(np.eye(3), vectors[..., None, :])
    return np.eye(3) + (1 - np.cos(angle)) / angle**2 * cross + (angle - np.sin(angle)) / angle**3 * cross @ cross
