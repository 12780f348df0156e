"""Gauss-Newton steps of the body fit: for the shape over scattered frames, and for the motion over a run of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.ndimage import gaussian_filter1d

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.pose.contact import Skin, add_contacts
from flex4d.avatar.pose.data_terms import add_network_term, add_silhouette_term, no_residuals, robust_weight
from flex4d.avatar.pose.kinematics import Motion, Shape, control_points, linearise
from flex4d.avatar.pose.normal_equations import NormalEquations
from flex4d.avatar.pose.posture import add_posture
from flex4d.avatar.pose.priors import add_priors
from flex4d.meshes import unit, vertex_normals
from flex4d.runtime.threads import prefetched, thread_count

_THREADS = 4  # a frame's work is so short that more would only wait for the GIL
_SCALE_SIGMA = 0.1  # of the scale's logarithm
_PIN_WEIGHT = 1e13
_DRIFT_WEIGHT = 0.05  # s²/m², against any keypoint's velocity
_FLOOR_SIGMA = 0.02  # metres between a planted foot and the floor
_BEARING_WEIGHT = 4  # of an animal's lowest foot, against a planted one
_SPEED_PRIOR = 0.5  # 1 / variance of a joint's speed, in its ranges a second
_STILL_SPEED = 0.06  # the joints' mean speed, likewise, below which the subject is taken to hold a pose
_LEAST_SPEED = 0.003
_SPEED_SPAN = 0.5  # seconds over which speeds are averaged
_CONTACT_SPEED = 0.25  # m/s, and...
_CONTACT_HEIGHT = 0.05  # ...metres above the lowest keypoint, at which contact fades


@dataclass(frozen=True, kw_only=True)
class Objective:
    """What a step heeds besides the keypoints, and how firm its priors are."""

    matches: bool = True
    """The network's dense matches. Without them the motion is too rough to adapt the priors to."""
    silhouettes: bool = False
    network_weight: float = 1
    posture_weight: float = 1
    contact_weight: float = 1
    acceleration: float = 1.5
    """The least that a keypoint is expected to have, in m/s²."""
    slide: float = 0.08
    """The speed of a planted foot, in m/s."""
    stillness: tuple[float, float] = (0, 0)
    """The gain of a prior that stills joints which hardly move: for any subject, and more for one that holds a pose.

    A pose that is known to be held makes every frame another view of one shape. Otherwise the prior would shrink true
    movement in depth, and lengthen the body to make up for it.
    """


KEYPOINTS = Objective(matches=False, acceleration=10)
MATCHES = Objective()
SILHOUETTES = Objective(silhouettes=True)
REFINING = Objective(network_weight=0.5, posture_weight=0.375, acceleration=0.3, slide=0.03, stillness=(0, 2))
"""For a caller that adds far finer matches with the pictures."""
SETTLING = replace(REFINING, stillness=(1, 2))


@dataclass(frozen=True)
class FrameData:
    """What is known of some frames."""

    times: np.ndarray
    observations: Sequence[dict[str, Observation]]
    centres: np.ndarray  # (T, 3) where the subject is thought to be, from its silhouettes alone


def step_shape(shape: Shape, motion: Motion, frames: FrameData, objective: Objective) -> tuple[Shape, Motion]:
    """Improve the one shape and each frame's pose together. The poses are eliminated by their Schur complement."""
    system = _normal_equations(shape, motion, frames, objective, with_shape=True)
    size = shape.body.pose_size
    pose_block = system.hessian[:, :size, :size]
    cross_block = system.hessian[:, :size, size:]
    shape_block = system.hessian[:, size:, size:]
    solved = np.linalg.solve(pose_block, np.concatenate([cross_block, system.gradient[:, :size, None]], -1))
    eliminated = (cross_block.swapaxes(1, 2) @ solved).sum(0)
    # Frames of one clip repeat each other's mistakes, so the prior grows with their number.
    values = np.r_[shape.coefficients, np.log(shape.scale)]
    sigmas = np.r_[shape.body.shape_sigmas, _SCALE_SIGMA]
    prior = robust_weight(values, sigmas) * (1 + len(motion) / 2)  # its heavy tails let in children and cartoons
    gradient = system.gradient[:, size:].sum(0) + prior * values
    schur = shape_block.sum(0) - eliminated[:, :-1] + np.diag(prior)
    shape_step = -np.linalg.solve(schur, gradient - eliminated[:, -1])
    pose_step = -solved[..., -1] - solved[..., :-1] @ shape_step
    return shape.stepped(shape_step), motion.stepped(pose_step)


def step_motion(
    shape: Shape, motion: Motion, frames: FrameData, objective: Objective, floor: float | None, pinned: int
) -> Motion:
    """Improve consecutive poses together, keeping the first `pinned` as they are."""
    blocks, gradient = motion_equations(shape, motion, frames, objective, floor, pinned)
    return motion.stepped(-banded_solver(blocks)(gradient))


def motion_equations(
    shape: Shape,
    motion: Motion,
    frames: FrameData,
    objective: Objective,
    floor: float | None,
    pinned: int,
    skin: Skin | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian's blocks (3, T, N, N), of which [d, t] couples frame t + d to t, and the gradient."""
    system = _normal_equations(shape, motion, frames, objective, with_shape=False)
    count, size = system.gradient.shape
    soles = shape.body.keypoint_indices(*shape.body.soles)
    planted = _planted(system.keypoints, soles, frames) * objective.matches
    if floor is not None and objective.matches:
        heights = system.keypoints[:, soles, 2] - floor
        # On four legs the lowest foot is down even if it slides, as it does in a walk on the spot.
        is_bearing = (heights == heights.min(1, keepdims=True)) & bool(shape.body.supports)
        weights = np.where(heights < 0, 1, planted) + _BEARING_WEIGHT * is_bearing
        weights *= robust_weight(heights, _FLOOR_SIGMA)
        system.add(system.jacobian[:, soles, 2], heights, weights)
    if objective.silhouettes or skin:
        bones = motion.bones(shape.rest()[1])
        skin = skin or Skin.bare(shape)
        add_contacts(system, skin, motion, bones, frames.times, frames.observations, objective.contact_weight)
    system.hessian[:pinned] += _PIN_WEIGHT * np.eye(size)
    blocks = np.zeros((3, count, size, size))  # [d, t] couples frame t + d to frame t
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
    places = system.keypoints.reshape(count, -1)
    jacobian = system.jacobian.reshape(count, -1, size).astype(float)
    if count > 1:
        first_difference = np.stack([-1 / gaps, 1 / gaps], 1)
        angle_jacobian = np.broadcast_to(np.eye(size)[6:], (count, size - 6, size))
        weights = _speed_weights(motion, gaps, objective)
        couple(first_difference, motion.angles.reshape(count, -1), angle_jacobian, weights)
        # Without this, a subject who leaves the picture would drift on for ever.
        weights = np.full((count - 1, system.keypoints.shape[1]), _DRIFT_WEIGHT)
        weights[:, soles] += planted[1:] * planted[:-1] / objective.slide**2
        couple(first_difference, places, jacobian, weights.repeat(3, 1))
    if count > 2:
        before, after = 1 / gaps[:-1], 1 / gaps[1:]
        second_difference = np.stack([before, -before - after, after], 1) * (2 / (gaps[:-1] + gaps[1:]))[:, None]
        agile = replace(objective, acceleration=objective.acceleration * shape.body.agility**2)
        weights = _acceleration_weights(system.keypoints, second_difference, float(np.median(gaps)), agile)
        couple(second_difference, places, jacobian, weights.repeat(3, 1))
    return blocks, system.gradient


def _acceleration_weights(
    keypoints: np.ndarray, second_difference: np.ndarray, gap: float, objective: Objective
) -> np.ndarray:
    """The weight (T - 2, K) against acceleration: firm where the subject is calm, and slack where it is lively."""
    if not objective.matches:
        return np.full((len(second_difference), keypoints.shape[1]), objective.acceleration**-2)
    rows = len(second_difference)
    accelerations = sum(second_difference[:, i, None, None] * keypoints[i : i + rows] for i in range(3))
    variance = gaussian_filter1d(np.square(accelerations).sum(-1), 0.1 / gap, axis=0)
    return 1 / (objective.acceleration**2 + variance)


def _speed_weights(motion: Motion, gaps: np.ndarray, objective: Objective) -> np.ndarray:
    """The weight (T - 1, 3 J - 3) against each angle's speed."""
    anatomy = motion.body.anatomy
    spans = (anatomy.highest - anatomy.lowest)[1:]
    speeds = np.square(np.diff(motion.angles, axis=0) / gaps[:, None, None] / spans).mean(-1)
    variances = gaussian_filter1d(speeds, _SPEED_SPAN / np.median(gaps), axis=0)
    mean = variances.mean(1, keepdims=True)
    always, when_still = objective.stillness
    gain = always + when_still / (1 + (mean / _STILL_SPEED**2) ** 2)
    weights = _SPEED_PRIOR / motion.body.agility**2 + gain / (_LEAST_SPEED**2 + variances + 0.1 * mean)
    return weights.repeat(3, 1) / spans.ravel() ** 2


def _planted(keypoints: np.ndarray, soles: list[int], frames: FrameData) -> np.ndarray:
    """(T, soles) from 0 to 1: whether each sole's point is among the lowest, and still as the cameras see it."""
    feet = keypoints[:, soles]
    velocities = np.gradient(feet, frames.times, axis=0) if len(feet) > 1 else 0 * feet
    speeds, shown = np.zeros((2, *feet.shape[:2]))
    for frame, observations in enumerate(frames.observations):
        for observation in observations.values():
            rays = unit(feet[frame] - observation.camera.position)
            speeds[frame] = np.maximum(speeds[frame], np.linalg.norm(np.cross(velocities[frame], rays), axis=1))
            shown[frame] += observation.silhouette.knows(observation.silhouette.camera.project(feet[frame]))
    lifts = feet[..., 2] - keypoints[..., 2].min(1, keepdims=True)
    return np.exp(-np.square(speeds / _CONTACT_SPEED) - np.square(lifts / _CONTACT_HEIGHT)) * (shown > 0)


def banded_solver(blocks: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Factorise the block-pentadiagonal normal equations of a run of frames."""
    _, count, size, _ = blocks.shape
    columns = np.concatenate([*blocks, np.zeros_like(blocks[0])], 1)  # (T, rows from the diagonal block down, size)
    within = np.arange(size)
    bands = columns[:, np.arange(3 * size)[:, None] + within, within].transpose(1, 0, 2).reshape(3 * size, -1)
    factor = cholesky_banded(bands[: count * size], lower=True)
    return lambda gradient: cho_solve_banded((factor, True), gradient.ravel(), check_finite=False).reshape(count, size)


def _normal_equations(
    shape: Shape, motion: Motion, frames: FrameData, objective: Objective, *, with_shape: bool
) -> NormalEquations:
    body = shape.body
    controls = control_points(body)
    rest, rest_joints = shape.rest()
    bones = motion.bones(rest_joints)
    points, jacobian = linearise(shape, motion, bones, with_shape=with_shape)
    keypoints = points[:, : controls.keypoint_count].astype(float)

    def equations(frame: int) -> tuple[np.ndarray, np.ndarray]:
        sums = no_residuals(body)
        read = [seen for seen in frames.observations[frame].values() if not seen.is_lent]
        if not read:
            return np.zeros((jacobian.shape[-1],) * 2), np.zeros(jacobian.shape[-1])
        vertices = bones[frame].skin(rest, body.weights) if objective.matches else None
        crops = [crop for seen in read for crop in (seen, *(seen.close_ups if objective.matches else ()))]
        offsets = [add_network_term(sums, crop, points[frame].astype(float), vertices) for crop in crops]
        if objective.silhouettes and vertices is not None:
            normals = vertex_normals(vertices, body.faces)
            for observation in read:
                add_silhouette_term(sums, observation, vertices, normals)
        return _frame_equations(sums, offsets, jacobian[frame].astype(float))

    with prefetched(equations, range(len(motion)), min(thread_count(), _THREADS)) as found:
        hessian, gradient = map(np.array, zip(*found, strict=True))
    hessian *= objective.network_weight
    gradient *= objective.network_weight
    system = NormalEquations(hessian, gradient, keypoints, jacobian[:, : controls.keypoint_count])
    add_priors(system, motion, frames.centres)
    add_posture(system, motion, bones, objective.posture_weight)
    return system


def _frame_equations(
    sums: np.ndarray, offsets: list[np.ndarray], jacobian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One frame's Hessian and gradient, from what the data terms gave and its control points' Jacobian (P, 3, N)."""
    rows = jacobian.reshape(-1, jacobian.shape[-1])
    eliminated = np.reshape(offsets, (-1, len(rows))) @ rows
    hessian = rows.T @ (sums[..., :3] @ jacobian).reshape(rows.shape) - eliminated.T @ eliminated
    return hessian, sums[..., 3].ravel() @ rows
