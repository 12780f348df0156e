"""Gauss-Newton steps of the body fit: for the build over scattered frames, and for the motion over a run of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from flex4d.avatar.perception.observations import Observation
from flex4d.avatar.pose.data_terms import add_network_term, add_silhouette_term, no_residuals, robust_weight
from flex4d.avatar.pose.kinematics import POSE, Motion, Shape, control_points, linearise
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST, MIRROR
from flex4d.meshes import unit, vertex_normals
from flex4d.runtime.threads import prefetched, thread_count

_THREADS = 4  # a frame's work is so short that more would only wait for the GIL
_DAMPING = 4.0
_EASE = 4  # a joint's range is this many standard deviations wide
_BALANCE = 0.08  # metres by which the centre of mass strays from over the feet
_SHAPE_PRIOR = 0.3
_CALM = 1.5  # m/s²: the least acceleration that a keypoint is expected to have
_SLIDE, _SINK = 0.08, 0.02  # how fast (m/s) and how far from the floor (m) a planted foot strays


@dataclass(frozen=True)
class FrameData:
    """What is known of some frames."""

    times: np.ndarray
    observations: Sequence[dict[str, Observation]]
    centres: np.ndarray  # (T, 3) where the subject is thought to be, from its silhouettes alone


@dataclass
class NormalEquations:
    """The normal equations of each frame by itself, and the keypoints with their derivatives."""

    hessian: np.ndarray  # (T, N, N)
    gradient: np.ndarray  # (T, N)
    keypoints: np.ndarray  # (T, K, 3)
    jacobian: np.ndarray  # (T, K, 3, N)

    def add(self, jacobian: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> None:
        """Residuals (T, M) with derivatives (T, M, N)."""
        weighted = (jacobian * weights[..., None]).swapaxes(1, 2)
        self.hessian += weighted @ jacobian
        self.gradient += (weighted @ errors[..., None])[..., 0]


def soles() -> list[int]:
    """The keypoints that touch the floor: the left toes and heel, then the right."""
    names = [*JOINTS, *load_body().landmarks]
    return [names.index(f"{side}_{end}") for side in ("left", "right") for end in ("toes", "heel")]


def overhang() -> np.ndarray:
    """(K,) the mix of keypoints that leads from the middle of the feet to about the centre of mass."""
    mix = np.zeros(control_points().keypoint_count)
    mix[[JOINT["pelvis"], JOINT["chest"], JOINT["head"]]], mix[soles()] = (0.45, 0.3, 0.25), (-0.22, -0.28) * 2
    return mix


def step_shape(shape: Shape, motion: Motion, frames: FrameData, level: int) -> tuple[Shape, Motion]:
    """Improve the one build and each frame's pose together. The poses are eliminated by their Schur complement."""
    system = _measure(shape, motion, frames, level, with_shape=True)
    pose, both, own = system.hessian[:, :POSE, :POSE], system.hessian[:, :POSE, POSE:], system.hessian[:, POSE:, POSE:]
    solved = np.linalg.solve(pose, np.concatenate([both, system.gradient[:, :POSE, None]], -1))
    removed = (both.swapaxes(1, 2) @ solved).sum(0)
    # Frames of one clip repeat each other's mistakes, so the prior grows with their number.
    prior = np.r_[np.full(len(shape.coefficients), _SHAPE_PRIOR), 100] * (1 + len(motion) / 2)
    pull = system.gradient[:, POSE:].sum(0) + prior * np.r_[shape.coefficients, np.log(shape.scale)]
    step = -np.linalg.solve(own.sum(0) - removed[:, :-1] + np.diag(prior), pull - removed[:, -1])
    return shape.stepped(step), motion.stepped(-solved[..., -1] - solved[..., :-1] @ step)


def step_motion(
    shape: Shape, motion: Motion, frames: FrameData, level: int, floor: float | None, pinned: int
) -> Motion:
    """Improve consecutive poses together, keeping the first `pinned` as they are."""
    system, count = _measure(shape, motion, frames, level, with_shape=False), len(motion)
    planted = _planted(system.keypoints, frames) * (level > 0)
    if floor is not None and level > 0:
        heights = system.keypoints[:, soles(), 2] - floor
        weights = np.where(heights < 0, 1, planted) * robust_weight(heights, _SINK)
        system.add(system.jacobian[:, soles(), 2], heights, weights)
    system.hessian[:pinned] += 1e9 * np.eye(POSE)
    blocks = np.zeros((3, count, POSE, POSE))  # [d, t] couples frame t + d to frame t
    blocks[0] = system.hessian

    def couple(stencil: np.ndarray, values: np.ndarray, jacobian: np.ndarray, weights: np.ndarray) -> None:
        """Ask that `stencil` (T', span) over neighbouring frames' values (T, M) gives zero."""
        rows, span = stencil.shape
        errors = np.sum([stencil[:, i, None] * values[i : i + rows] for i in range(span)], 0)
        for i in range(span):
            weighted = (jacobian[i : i + rows] * (stencil[:, i, None] * weights)[..., None]).mT
            system.gradient[i : i + rows] += (weighted @ errors[..., None])[..., 0]
            for j in range(i + 1):
                blocks[i - j, j : j + rows] += (weighted * stencil[:, j, None, None]) @ jacobian[j : j + rows]

    gaps = np.diff(frames.times)
    places, jacobian = system.keypoints.reshape(count, -1), system.jacobian.reshape(count, -1, POSE).astype(float)
    if count > 1:
        speed = np.stack([-1 / gaps, 1 / gaps], 1)
        angle_jacobian = np.broadcast_to(np.eye(POSE)[6:], (count, POSE - 6, POSE))
        couple(
            speed, motion.angles.reshape(count, -1), angle_jacobian, np.tile(_SPANS.ravel() ** -2 / 2, (count - 1, 1))
        )
        # Without this, a subject who leaves the picture would drift on for ever.
        weights = np.full((count - 1, system.keypoints.shape[1]), 0.05)
        weights[:, soles()] += planted[1:] * planted[:-1] / _SLIDE**2
        couple(speed, places, jacobian, weights.repeat(3, 1))
    if count > 2:
        before, after = 1 / gaps[:-1], 1 / gaps[1:]
        bend = np.stack([before, -before - after, after], 1) * (2 / (gaps[:-1] + gaps[1:]))[:, None]
        couple(bend, places, jacobian, _calmness(system.keypoints, bend, float(np.median(gaps)), level).repeat(3, 1))
    return motion.stepped(-_solve_banded(blocks, system.gradient))


def _calmness(keypoints: np.ndarray, bend: np.ndarray, gap: float, level: int) -> np.ndarray:
    """The weight (T - 2, K) against acceleration: firm where the subject is calm, and slack where it is lively."""
    if level == 0:
        return np.full((len(bend), keypoints.shape[1]), 10.0**-2)
    accelerations = sum(bend[:, i, None, None] * keypoints[i : i + len(bend)] for i in range(3))
    liveliness = gaussian_filter1d(np.square(accelerations).sum(-1), 0.1 / gap, axis=0)
    return 1 / (_CALM**2 + liveliness)


def _planted(keypoints: np.ndarray, frames: FrameData) -> np.ndarray:
    """(T, 4) from 0 to 1: whether each sole's point is among the lowest, and still as the cameras see it."""
    feet = keypoints[:, soles()]
    velocities = np.gradient(feet, frames.times, axis=0) if len(feet) > 1 else 0 * feet
    speeds, shown = np.zeros((2, *feet.shape[:2]))
    for frame, observations in enumerate(frames.observations):
        for observation in observations.values():
            rays = unit(feet[frame] - observation.camera.position)
            speeds[frame] = np.maximum(speeds[frame], np.linalg.norm(np.cross(velocities[frame], rays), axis=1))
            shown[frame] += observation.silhouette.knows(observation.silhouette.camera.project(feet[frame]))
    lifts = feet[..., 2] - feet[..., 2].min(1, keepdims=True)
    return np.exp(-np.square(speeds / 0.25) - np.square(lifts / 0.05)) * (shown > 0)


def _solve_banded(blocks: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    count = blocks.shape[1]
    columns = np.concatenate([*blocks, np.zeros_like(blocks[0])], 1)  # (T, rows from the diagonal block down, POSE)
    within = np.arange(POSE)
    bands = columns[:, np.arange(3 * POSE)[:, None] + within, within].transpose(1, 0, 2).reshape(3 * POSE, -1)
    return solveh_banded(bands[: count * POSE], gradient.ravel(), lower=True).reshape(count, POSE)


def _measure(shape: Shape, motion: Motion, frames: FrameData, level: int, *, with_shape: bool) -> NormalEquations:
    """Level 0 heeds the keypoints, level 1 the dense matches too, and level 2 the silhouettes as well."""
    body, held, (rest, rest_joints) = load_body(), control_points(), shape.rest()
    bones = motion.bones(rest_joints)
    points, jacobian = linearise(shape, motion, bones, with_shape=with_shape)
    keypoints = points[:, : held.keypoint_count].astype(float)

    def equations(frame: int) -> tuple[np.ndarray, np.ndarray]:
        sums, observations = no_residuals(), frames.observations[frame].values()
        vertices = bones[frame].skin(rest, body.weights) if level and observations else None
        for observation in observations:
            add_network_term(sums, observation, keypoints[frame], vertices)
        if level > 1 and vertices is not None:
            normals = vertex_normals(vertices, body.faces)
            for observation in observations:
                add_silhouette_term(sums, observation, vertices, normals)
        return _equations(sums, jacobian[frame].astype(float))

    with prefetched(equations, range(len(motion)), min(thread_count(), _THREADS)) as found:
        hessian, gradient = map(np.array, zip(*found, strict=True))
    system = NormalEquations(hessian, gradient, keypoints, jacobian[:, : held.keypoint_count])
    _add_priors(system, motion, frames)
    return system


def _equations(sums: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One frame's Hessian and gradient, from its wishes' sums and its handles' derivatives (P, 3, N)."""
    both, rows = sums[0] + sums[1], jacobian.reshape(-1, jacobian.shape[-1])
    hessian, gradient = rows.T @ (both[..., :3] @ jacobian).reshape(rows.shape), both[..., 3].ravel() @ rows
    # The first three unknowns move every handle alike, which changes nothing relative to the pelvis.
    moves = sums[0].reshape(-1, 4).T @ rows
    hessian[:3], hessian[:, :3], gradient[:3] = moves[:3], moves[:3].T, moves[3, :3]
    return hessian, gradient


def _relaxed() -> np.ndarray:
    angles = np.zeros((len(JOINTS), 3))
    for name, left in {"shoulder": (0, 1.0, -0.3), "elbow": (0, 0, -0.6), "knee": (0.2, 0, 0)}.items():
        angles[JOINT[f"left_{name}"]], angles[JOINT[f"right_{name}"]] = left, left * MIRROR
    return angles[1:]


_RELAXED, _SPANS = _relaxed(), (HIGHEST - LOWEST)[1:]


def _add_priors(system: NormalEquations, motion: Motion, frames: FrameData) -> None:
    """Joints within their range and near their ease, the trunk over the feet, and the body near its known path."""
    beyond = (motion.angles - motion.angles.clip(LOWEST[1:], HIGHEST[1:])).reshape(len(motion), -1)
    ease, limit = (_EASE / _SPANS.ravel()) ** 2, (beyond != 0) / 0.05**2
    angles, pose = np.arange(6, POSE), np.arange(POSE)
    system.hessian[:, angles, angles] += ease + limit
    system.gradient[:, angles] += ease * (motion.angles - _RELAXED).reshape(len(motion), -1) + limit * beyond
    system.hessian[:, pose, pose] += _DAMPING

    lean = overhang()
    offsets = (lean @ system.keypoints)[:, :2]
    system.add(np.einsum("k,tkxn->txn", lean, system.jacobian[:, :, :2]), offsets, robust_weight(2 * offsets, _BALANCE))
    strays = motion.pelvis - frames.centres
    system.add(system.jacobian[:, 0], strays, np.full_like(strays, 0.5**-2))
