"""Fit the body over a whole clip: one shape from frames spread through it, then the motion a window at a time."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.pose.data_terms import add_silhouette_term, no_residuals
from flex4d.avatar.pose.fingers import hand_poses
from flex4d.avatar.pose.grounding import scale_factor, standing_rises
from flex4d.avatar.pose.initialisation import InitialPose
from flex4d.avatar.pose.kinematics import Motion, Shape, keypoints_of
from flex4d.avatar.pose.solver import (
    KEYPOINTS,
    MATCHES,
    SILHOUETTES,
    FrameData,
    step_motion,
    step_shape,
)
from flex4d.meshes import unit, vertex_normals
from flex4d.runtime.progress import Progress, track

_SHAPE_FRAMES = 16
_WINDOW = 48  # frames kept from each solve
_LOOKAHEAD = 8  # frames beyond them that it looks at
_SHAPE_STEPS = (*[KEYPOINTS] * 4, *[MATCHES] * 2, *[SILHOUETTES] * 6)
_MOTION_STEPS = (*[KEYPOINTS] * 3, *[MATCHES] * 2, *[SILHOUETTES] * 5)
_MAX_TILT = 0.3  # depth for each unit of height
_AIM_PRIOR = 0.15  # as a share of the data's weight


@dataclass(frozen=True)
class BodyFit:
    observations: Observations
    centres: np.ndarray  # (T, 3) where the subject was expected
    shape: Shape
    motion: Motion
    seen: list[int]  # the frames with a trusted observation
    trusted: list[set[str]]  # for each frame, the cameras whose observations are
    magnification: float = 1  # of the world in which all this lies, against the real one


def spread_over(frames: list[int], count: int) -> list[int]:
    """At most `count` of the frames, evenly spaced."""
    return [frames[i] for i in np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int))]


def fit_body(observations: Observations, initial: InitialPose, centres: np.ndarray, progress: Progress) -> BodyFit:
    """Also sets the corrections in `observations`: the aims of several cameras, or the tilt of a lone one."""
    views = observations.views
    motion = initial.motion
    times = np.array(views.times)
    motion.hands[:] = hand_poses(times, (observations[frame].values() for frame in range(len(times))))
    seen = [frame for frame, labels in enumerate(initial.trusted) if labels]
    is_monocular = all(len(labels) < 2 for labels in initial.trusted)
    label = min(initial.trusted[seen[0]])
    eyes = np.array([views.camera(label, frame).position for frame in range(len(views))])

    def frame_data(frames: list[int]) -> FrameData:
        trusted = [{k: s for k, s in observations[frame].items() if k in initial.trusted[frame]} for frame in frames]
        return FrameData(times[frames], trusted, centres[frames])

    def rescaled(shape: Shape) -> Shape:
        factor = scale_factor(shape, motion[keys], key_frames, eyes[keys], views.origin.placed) if is_monocular else 1
        motion.pelvis[:] = eyes + factor * (motion.pelvis - eyes)
        return shape.scaled(factor)

    may_lean = observations.framing.upright and (views.origin.placed or not views.calibrated)
    keys = spread_over(seen, _SHAPE_FRAMES)
    shape = Shape.mean(motion.body)
    poses = motion[keys]
    key_frames = frame_data(keys)
    for index in track(range(len(_SHAPE_STEPS)), "Fitting the body's build", progress):
        shape, poses = step_shape(shape, poses, key_frames, _SHAPE_STEPS[index])
        if is_monocular and may_lean and 4 <= index < len(_SHAPE_STEPS) - 2:
            tilt = observations.tilt - _lean(shape, poses, eyes[keys])
            observations.tilt = np.clip(tilt, -_MAX_TILT, _MAX_TILT)
        elif not is_monocular and _SHAPE_STEPS[index].silhouettes and index < len(_SHAPE_STEPS) - 1:
            _correct_aims(observations, shape, poses, key_frames, keys)
        motion.pelvis[:] += np.median(poses.pelvis - motion.pelvis[keys], 0)
        motion[keys] = poses
        key_frames = frame_data(keys)
    shape = rescaled(shape)
    floor = floor_height(shape, motion[keys], key_frames)

    for start in track(range(0, len(times), _WINDOW), "Fitting the body's motion", progress):
        window = list(range(max(start - 2, 0), min(start + _WINDOW + _LOOKAHEAD, len(times))))
        poses = motion[window]
        frames = frame_data(window)
        for objective in _MOTION_STEPS:
            poses = step_motion(shape, poses, frames, objective, floor, start - window[0])
        motion[window] = poses
    return BodyFit(observations, centres, rescaled(shape), motion, seen, initial.trusted)


def _lean(shape: Shape, poses: Motion, eyes: np.ndarray) -> float:
    """The slope at which the subject usually leans away from the camera while standing.

    Nobody stands leaning for long, so it is the error in the pitch that was guessed for the camera.
    """
    offsets, standing = standing_rises(shape, poses)
    away = unit((poses.pelvis - eyes) * (1, 1, 0))
    if not standing.any():
        return 0
    return float(np.median((offsets * away).sum(1)[standing] / offsets[standing, 2].clip(0.3)))


def floor_height(shape: Shape, poses: Motion, frames: FrameData) -> float | None:
    """The height of the ground, if the feet show."""
    soles = shape.body.keypoint_indices(*shape.body.soles)
    heights = [
        points[:, 2].min()
        for points, observations in zip(keypoints_of(shape, poses), frames.observations, strict=True)
        if any(s.silhouette.knows(s.silhouette.camera.project(points[soles])).all() for s in observations.values())
    ]
    return float(np.quantile(heights, 0.3)) if heights else None


def _correct_aims(observations: Observations, shape: Shape, poses: Motion, frames: FrameData, keys: list[int]) -> None:
    """Turn each camera a little, so that its silhouettes lie on the body that all the cameras agree on."""
    body = shape.body
    rest, joints = shape.rest()
    bones = poses.bones(joints)
    sums = {label: np.zeros((2, 3)) for label in observations.aims}
    for index, frame in enumerate(keys):
        vertices = bones[index].skin(rest, body.weights)
        normals = vertex_normals(vertices, body.faces)
        for label, observation in frames.observations[index].items():
            camera = observations.corrected(label, frame)
            residuals = no_residuals(body)
            add_silhouette_term(residuals, observation, vertices, normals)
            # Turning the camera by an angle moves the subject across its view by the angle times the distance.
            jacobian = camera.camera_to_world[:3, :2] * camera.project(poses.pelvis[index])[2]
            projected = jacobian.T @ residuals.sum(0)
            sums[label] += np.c_[projected[:, :3] @ jacobian, projected[:, 3]]
    for label, aim in observations.aims.items():
        hessian, gradient = sums[label][:, :2], sums[label][:, 2]
        # Most calibrations are good, so a prior draws the correction back to zero.
        prior = _AIM_PRIOR * np.trace(hessian) / 2 + 1
        tilt, pan, _ = Rotation.from_matrix(aim).as_rotvec()
        right, down = np.linalg.solve(hessian + prior * np.eye(2), gradient - prior * np.array([pan, -tilt]))
        observations.aims[label] = aim @ Rotation.from_rotvec([-down, right, 0]).as_matrix()
