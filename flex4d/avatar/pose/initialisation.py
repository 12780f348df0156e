"""A first pose for every frame, straight from the network's keypoints, and which observations to believe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.observations import Observation, Observations
from flex4d.avatar.pose.kinematics import Motion
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import HIGHEST, JOINT, JOINTS, LOWEST
from flex4d.meshes import unit
from flex4d.views.views import nearest_frames

_TRUNK = ("pelvis", "waist", "ribs", "chest", "neck", "hip", "shoulder", "breast", "back", "belly", "seat")
_FLIP = np.radians(75)  # a root rotation this far from its neighbours' is an outlier
_NEIGHBOURHOOD = 0.35  # seconds either side


@dataclass(frozen=True)
class InitialPose:
    motion: Motion
    trusted: list[set[str]]  # for each frame, the cameras whose observations agree with their neighbours'


def initial_pose(observations: Observations) -> InitialPose | None:
    """None if the subject never shows. A frame without a trusted observation starts from the nearest that has one."""
    times = np.array(observations.views.times)
    frames, labels, rows = [], [], []
    for frame in range(len(times)):
        for label, observation in observations[frame].items():
            frames.append(frame)
            labels.append(label)
            rows.append((*_pose_from(observation), observation.sigma.mean()))
    if not rows:
        return None
    pelvis, root, angles, sigmas = (np.array(column) for column in zip(*rows, strict=True))
    agrees = steady(times[frames], root, 1 / sigmas)
    trusted: list[set[str]] = [set() for _ in times]
    best: dict[int, int] = {}
    for index in np.argsort(-sigmas):  # the most certain comes last, and stays
        if agrees[index]:
            trusted[frames[index]].add(labels[index])
            best[frames[index]] = index
    known = sorted(best)
    chosen = np.array([best[frame] for frame in known])[nearest_frames(times[known], times)]
    return InitialPose(Motion(pelvis[chosen], root[chosen], angles[chosen]), trusted)


def steady(times: np.ndarray, rotations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which rotations (N, 3, 3), at rising times, are near the weighted medoid of their neighbours.

    A front taken for a back, or a left for a right, is half a turn away from it.
    """
    flat = rotations.reshape(-1, 9)
    agrees = np.zeros(len(times), bool)
    neighbourhoods = np.searchsorted(times, times[:, None] + [-_NEIGHBOURHOOD, _NEIGHBOURHOOD])
    for index, (start, end) in enumerate(neighbourhoods):
        apart = np.arccos(((flat[start:end] @ flat[start:end].T - 1) / 2).clip(-1, 1))
        votes = weights[start:end] * (1.2 - np.abs(times[start:end] - times[index]) / _NEIGHBOURHOOD / 2)
        medoid = (apart @ votes).argmin()
        agrees[index] = apart[index - start, medoid] < _FLIP
    return agrees if agrees.any() else ~agrees


def _pose_from(observation: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pelvis, the root's rotation and the joint angles, by analytic inverse kinematics."""
    body = load_body()
    camera = observation.camera
    names = [*JOINTS, *body.landmarks]
    rest = body.keypoints(body.vertices, body.joints)
    points = observation.keypoints @ camera.camera_to_world[:3, :3].T
    trunk = [index for index, name in enumerate(names) if name.split("_")[-1] in _TRUNK]
    seen, template = (p[trunk] - p[trunk].mean(0) for p in (points, rest))
    root = _align(seen, template)
    pixels_per_metre = max(float(np.linalg.norm(seen) / np.linalg.norm(template)), 1)
    pelvis = camera.unproject(observation.keypoints[0, :2], camera.fx / pixels_per_metre)

    angles = np.zeros((len(JOINTS), 3))
    local = points @ root
    for side, x in (("left", 1), ("right", -1)):
        # The limb's joints, its direction in the T-pose, the way that it folds, and the hinge's axis.
        for chain, along, fold, hinge in (
            (("shoulder", "elbow", "wrist"), (x, 0, 0), (0, -1, 0), (0, 0, -x)),
            (("hip", "knee", "ankle"), (0, 0, -1), (0, 1, 0), (1, 0, 0)),
        ):
            top, middle, end = (JOINT[f"{side}_{name}"] for name in chain)
            upper, lower = unit(local[middle] - local[top]), unit(local[end] - local[middle])
            bend = lower - upper * (lower @ upper)
            rotation = _align([10 * upper, bend * np.linalg.norm(bend), 0.15 * np.array(fold)], [along, fold, fold])
            angles[top] = Rotation.from_matrix(rotation).as_rotvec()
            angles[middle] = np.multiply(hinge, np.arccos(np.clip(lower @ upper, -1, 1)))
    return pelvis, root, angles.clip(LOWEST, HIGHEST)[1:]


def _align(targets: Sequence | np.ndarray, sources: Sequence | np.ndarray) -> np.ndarray:
    """The rotation that best takes the source vectors to the targets (Kabsch). Unlike SciPy's, it never warns."""
    u, _, vt = np.linalg.svd(np.transpose(targets) @ np.asarray(sources))
    return u * (1, 1, np.linalg.det(u @ vt)) @ vt
