"""Gauss-Newton steps of the body fit: for the build over scattered frames, and for the motion over a run of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from flex4d.avatar.perception.observations import Sighting
from flex4d.avatar.pose.data_terms import from_network, from_outline, no_wishes, robust
from flex4d.avatar.pose.kinematics import POSE, Build, Motion, handles, linearise
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST, MIRROR
from flex4d.meshes import unit, vertex_normals
from flex4d.runtime.threads import prefetched, thread_count

_THREADS = 4  # a frame's work is so short that more would only wait for the GIL
_DAMPING = 4.0
_EASE = 4  # a joint's range is this many standard deviations wide
_BALANCE = 0.08  # metres by which the centre of mass strays from over the feet
_BUILD_PRIOR = 0.3
_CALM = 1.5  # m/s²: the least acceleration that a keypoint is expected to have
_SLIDE, _SINK = 0.08, 0.02  # how fast (m/s) and how far from the floor (m) a planted foot strays


@dataclass(frozen=True)
class Frames:
    """What is known of some frames."""

    times: np.ndarray
    sightings: Sequence[dict[str, Sighting]]
    centres: np.ndarray  # (T, 3) where the subject is thought to be, from its silhouettes alone


@dataclass
class System:
    """The normal equations of each frame by itself, and the keypoints with their derivatives."""

    hessian: np.ndarray  # (T, N, N)
    gradient: np.ndarray  # (T, N)
    keypoints: np.ndarray  # (T, K, 3)
    slopes: np.ndarray  # (T, K, 3, N)

    def add(self, slopes: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> None:
        """Residuals (T, M) with derivatives (T, M, N)."""
        weighted = (slopes * weights[..., None]).swapaxes(1, 2)
        self.hessian += weighted @ slopes
        self.gradient += (weighted @ errors[..., None])[..., 0]


def soles() -> list[int]:
    """The keypoints that touch the floor: the left toes and heel, then the right."""
    names = [*JOINTS, *load_body().landmarks]
    return [names.index(f"{side}_{end}") for side in ("left", "right") for end in ("toes", "heel")]


def overhang() -> np.ndarray:
    """(K,) the mix of keypoints that leads from the middle of the feet to about the centre of mass."""
    mix = np.zeros(handles().keypoint_count)
    mix[[JOINT["pelvis"], JOINT["chest"], JOINT["head"]]], mix[soles()] = (0.45, 0.3, 0.25), (-0.22, -0.28) * 2
    return mix


def step_build(build: Build, motion: Motion, frames: Frames, level: int) -> tuple[Build, Motion]:
    """Improve the one build and each frame's pose together. The poses are eliminated by their Schur complement."""
    system = _measure(build, motion, frames, level, with_build=True)
    pose, both, own = system.hessian[:, :POSE, :POSE], system.hessian[:, :POSE, POSE:], system.hessian[:, POSE:, POSE:]
    solved = np.linalg.solve(pose, np.concatenate([both, system.gradient[:, :POSE, None]], -1))
    removed = (both.swapaxes(1, 2) @ solved).sum(0)
    # Frames of one clip repeat each other's mistakes, so the prior grows with their number.
    prior = np.r_[np.full(len(build.shape), _BUILD_PRIOR), 100] * (1 + len(motion) / 2)
    pull = system.gradient[:, POSE:].sum(0) + prior * np.r_[build.shape, np.log(build.scale)]
    step = -np.linalg.solve(own.sum(0) - removed[:, :-1] + np.diag(prior), pull - removed[:, -1])
    return build.stepped(step), motion.stepped(-solved[..., -1] - solved[..., :-1] @ step)


def step_motion(build: Build, motion: Motion, frames: Frames, level: int, floor: float | None, pinned: int) -> Motion:
    """Improve consecutive poses together, keeping the first `pinned` as they are."""
    system, count = _measure(build, motion, frames, level, with_build=False), len(motion)
    planted = _planted(system.keypoints, frames) * (level > 0)
    if floor is not None and level > 0:
        heights = system.keypoints[:, soles(), 2] - floor
        weights = np.where(heights < 0, 1, planted) * robust(heights, _SINK)
        system.add(system.slopes[:, soles(), 2], heights, weights)
    system.hessian[:pinned] += 1e9 * np.eye(POSE)
    blocks = np.zeros((3, count, POSE, POSE))  # [d, t] couples frame t + d to frame t
    blocks[0] = system.hessian

    def couple(stencil: np.ndarray, values: np.ndarray, slopes: np.ndarray, weights: np.ndarray) -> None:
        """Ask that `stencil` (T', span) over neighbouring frames' values (T, M) gives zero."""
        rows, span = stencil.shape
        errors = np.sum([stencil[:, i, None] * values[i : i + rows] for i in range(span)], 0)
        for i in range(span):
            weighted = (slopes[i : i + rows] * (stencil[:, i, None] * weights)[..., None]).mT
            system.gradient[i : i + rows] += (weighted @ errors[..., None])[..., 0]
            for j in range(i + 1):
                blocks[i - j, j : j + rows] += (weighted * stencil[:, j, None, None]) @ slopes[j : j + rows]

    gaps = np.diff(frames.times)
    places, slopes = system.keypoints.reshape(count, -1), system.slopes.reshape(count, -1, POSE).astype(float)
    if count > 1:
        speed = np.stack([-1 / gaps, 1 / gaps], 1)
        angle_slopes = np.broadcast_to(np.eye(POSE)[6:], (count, POSE - 6, POSE))
        couple(speed, motion.angles.reshape(count, -1), angle_slopes, np.tile(_SPANS.ravel() ** -2 / 2, (count - 1, 1)))
        # Without this, a subject who leaves the picture would drift on for ever.
        weights = np.full((count - 1, system.keypoints.shape[1]), 0.05)
        weights[:, soles()] += planted[1:] * planted[:-1] / _SLIDE**2
        couple(speed, places, slopes, weights.repeat(3, 1))
    if count > 2:
        before, after = 1 / gaps[:-1], 1 / gaps[1:]
        bend = np.stack([before, -before - after, after], 1) * (2 / (gaps[:-1] + gaps[1:]))[:, None]
        couple(bend, places, slopes, _calmness(system.keypoints, bend, float(np.median(gaps)), level).repeat(3, 1))
    return motion.stepped(-_solve_banded(blocks, system.gradient))


def _calmness(keypoints: np.ndarray, bend: np.ndarray, gap: float, level: int) -> np.ndarray:
    """The weight (T - 2, K) against acceleration: firm where the subject is calm, and slack where it is lively."""
    if level == 0:
        return np.full((len(bend), keypoints.shape[1]), 10.0**-2)
    accelerations = sum(bend[:, i, None, None] * keypoints[i : i + len(bend)] for i in range(3))
    liveliness = gaussian_filter1d(np.square(accelerations).sum(-1), 0.1 / gap, axis=0)
    return 1 / (_CALM**2 + liveliness)


def _planted(keypoints: np.ndarray, frames: Frames) -> np.ndarray:
    """(T, 4) from 0 to 1: whether each sole's point is among the lowest, and still as the cameras see it."""
    feet = keypoints[:, soles()]
    velocities = np.gradient(feet, frames.times, axis=0) if len(feet) > 1 else 0 * feet
    speeds, shown = np.zeros((2, *feet.shape[:2]))
    for frame, sightings in enumerate(frames.sightings):
        for sighting in sightings.values():
            rays = unit(feet[frame] - sighting.camera.position)
            speeds[frame] = np.maximum(speeds[frame], np.linalg.norm(np.cross(velocities[frame], rays), axis=1))
            shown[frame] += sighting.silhouette.knows(sighting.silhouette.camera.project(feet[frame]))
    lifts = feet[..., 2] - feet[..., 2].min(1, keepdims=True)
    return np.exp(-np.square(speeds / 0.25) - np.square(lifts / 0.05)) * (shown > 0)


def _solve_banded(blocks: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    count = blocks.shape[1]
    columns = np.concatenate([*blocks, np.zeros_like(blocks[0])], 1)  # (T, rows from the diagonal block down, POSE)
    within = np.arange(POSE)
    bands = columns[:, np.arange(3 * POSE)[:, None] + within, within].transpose(1, 0, 2).reshape(3 * POSE, -1)
    return solveh_banded(bands[: count * POSE], gradient.ravel(), lower=True).reshape(count, POSE)


def _measure(build: Build, motion: Motion, frames: Frames, level: int, *, with_build: bool) -> System:
    """Level 0 heeds the keypoints, level 1 the dense matches too, and level 2 the silhouettes as well."""
    body, held, (rest, rest_joints) = load_body(), handles(), build.rest()
    bones = motion.bones(rest_joints)
    points, slopes = linearise(build, motion, bones, with_build=with_build)
    keypoints = points[:, : held.keypoint_count].astype(float)

    def equations(frame: int) -> tuple[np.ndarray, np.ndarray]:
        sums, sightings = no_wishes(), frames.sightings[frame].values()
        vertices = bones[frame].skin(rest, body.weights) if level and sightings else None
        for sighting in sightings:
            from_network(sums, sighting, keypoints[frame], vertices)
        if level > 1 and vertices is not None:
            normals = vertex_normals(vertices, body.faces)
            for sighting in sightings:
                from_outline(sums, sighting, vertices, normals)
        return _equations(sums, slopes[frame].astype(float))

    with prefetched(equations, range(len(motion)), min(thread_count(), _THREADS)) as found:
        hessian, gradient = map(np.array, zip(*found, strict=True))
    system = System(hessian, gradient, keypoints, slopes[:, : held.keypoint_count])
    _add_priors(system, motion, frames)
    return system


def _equations(sums: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One frame's Hessian and gradient, from its wishes' sums and its handles' derivatives (P, 3, N)."""
    both, rows = sums[0] + sums[1], slopes.reshape(-1, slopes.shape[-1])
    hessian, gradient = rows.T @ (both[..., :3] @ slopes).reshape(rows.shape), both[..., 3].ravel() @ rows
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


def _add_priors(system: System, motion: Motion, frames: Frames) -> None:
    """Joints within their range and near their ease, the trunk over the feet, and the body near its known path."""
    beyond = (motion.angles - motion.angles.clip(LOWEST[1:], HIGHEST[1:])).reshape(len(motion), -1)
    ease, limit = (_EASE / _SPANS.ravel()) ** 2, (beyond != 0) / 0.05**2
    angles, pose = np.arange(6, POSE), np.arange(POSE)
    system.hessian[:, angles, angles] += ease + limit
    system.gradient[:, angles] += ease * (motion.angles - _RELAXED).reshape(len(motion), -1) + limit * beyond
    system.hessian[:, pose, pose] += _DAMPING

    lean = overhang()
    offsets = (lean @ system.keypoints)[:, :2]
    system.add(np.einsum("k,tkxn->txn", lean, system.slopes[:, :, :2]), offsets, robust(2 * offsets, _BALANCE))
    strays = motion.pelvis - frames.centres
    system.add(system.slopes[:, 0], strays, np.full_like(strays, 0.5**-2))
