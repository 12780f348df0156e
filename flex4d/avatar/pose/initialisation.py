"""A first pose for every frame, straight from the network's keypoints, and which observations to believe."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import PATCH
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.limbs import JOINT_ANGLES, best_rotation
from flex4d.avatar.pose.orientation import orient
from flex4d.avatar.pose.strides import exchanges, gap_between
from flex4d.avatar.pose.trunk_flow import TrunkPatch
from flex4d.runtime.threads import prefetched

_TRUNK = ("pelvis", "waist", "ribs", "chest", "neck", "hip", "shoulder", "breast", "back", "belly", "seat", "flank")
_UNSEEN_SIGMA = 0.07  # metres: a keypoint's expected error at which it is half believed


@dataclass(frozen=True)
class InitialPose:
    motion: Motion
    trusted: list[set[str]]  # for each frame, the cameras whose observations agree with their neighbours'

    def middles(self) -> np.ndarray:
        """(T, 3) of a body as large as the template."""
        body = self.motion.body
        return self.motion.bones(body.joints).joints[:, body.anatomy.joint[body.middle]]


def initial_pose(observations: Observations) -> InitialPose | None:
    """None if the subject never shows. Also sets the reversals and the exchanges in `observations`.

    A frame without a trusted observation gets a pose between those of the frames that have one.
    """
    times = np.array(observations.views.times)
    observations.reversals, observations.exchanges = set(), {}
    rows, turns = _read(observations)
    if not rows:
        return None
    labels, frames, sigmas, pelvis, roots, angles = (np.array(column) for column in zip(*rows, strict=True))
    orientation = orient(times, turns, frames, roots, sigmas)
    trusted: list[set[str]] = [set() for _ in times]
    best: dict[int, int] = {}
    for index in np.argsort(-sigmas):  # the most certain comes last, and stays
        label, frame = str(labels[index]), int(frames[index])
        if orientation.is_trusted[index]:
            trusted[frame].add(label)
            best[frame] = index
        if orientation.is_reversed[index]:
            observations.reversals.add((label, frame))
    known = sorted(best)
    indices = [best[frame] for frame in known]
    chosen = indices, orientation.is_reversed[indices].astype(int)
    motion = Motion(observations.framing.body, pelvis[chosen], roots[chosen], angles[chosen])
    _follow_strides(observations, trusted)
    for row, (frame, index) in enumerate(zip(known, indices, strict=True)):
        if (labels[index], frame) in observations.exchanges:
            motion.angles[row] = _pose_from(observations[frame][labels[index]])[2]
    return InitialPose(_interpolated(motion, known, times, orientation.twists), trusted)


def _follow_strides(observations: Observations, trusted: list[set[str]]) -> None:
    limbs = observations.framing.body.twin_limbs
    readings = defaultdict(list)
    for frame, labels in enumerate(trusted if limbs else ()):
        for label, seen in observations[frame].items():
            metres = apparent_distance(seen) / seen.camera.fx
            for limb in limbs if label in labels else ():
                readings[label, limb].append((frame, *gap_between(seen, limb, metres)))
    for (label, limb), rows in readings.items():
        frames, gaps, sigmas = map(np.array, zip(*rows, strict=True))
        for frame in frames[exchanges(np.take(observations.views.times, frames), gaps, sigmas)].tolist():
            observations.exchanges.setdefault((label, frame), []).append(limb)


def _read(observations: Observations) -> tuple[list[tuple], np.ndarray]:
    """A row for each observation, with its pose as it stands and reversed, and the trunk's turn after each frame."""
    views = observations.views

    def read(frame: int) -> tuple[list[tuple], dict[str, TrunkPatch]]:
        rows, patches = [], {}
        for label, observation in observations[frame].items():
            pelvis, roots, angles = zip(
                _pose_from(observation), _pose_from(observation.reversed_in_depth()), strict=True
            )
            rows.append((label, frame, observation.sigma.mean() / PATCH, pelvis, roots, angles))
            if observations.framing.upright:  # only an upright trunk turns about its spine
                camera = observations.corrected(label, frame)
                distance = float(np.linalg.norm(pelvis[0] - camera.position))
                patches[label] = TrunkPatch.of(views.picture(label, frame), camera, observation, distance)
        return rows, patches

    rows, turns = [], []
    earlier: dict[str, TrunkPatch] = {}
    with prefetched(read, range(len(views)), views.threads) as found:
        for frame_rows, patches in found:
            rows += frame_rows
            seen = [earlier[label].turn_to(patch) for label, patch in patches.items() if label in earlier]
            turns.append(sum(seen) / max(len(seen), 1))
            earlier = patches
    return rows, np.array(turns[1:], complex)


def _interpolated(motion: Motion, known: list[int], times: np.ndarray, twists: np.ndarray) -> Motion:
    """Every frame's pose from those of the known frames. Between them the trunk turns as the `twists` do."""
    place = np.interp(times, times[known], np.arange(len(known)))
    before, after, share = np.floor(place).astype(int), np.ceil(place).astype(int), place[:, None] % 1
    about_spine = Rotation.from_rotvec(np.outer(twists, (0, 0, 1)))
    untwisted = Rotation.from_matrix(motion.root) * about_spine[known].inv()
    arcs = (untwisted[before].inv() * untwisted[after]).as_rotvec()
    root = untwisted[before] * Rotation.from_rotvec(share * arcs) * about_spine
    pelvis = motion.pelvis[before] + share * (motion.pelvis[after] - motion.pelvis[before])
    angles = motion.angles[before] + share[..., None] * (motion.angles[after] - motion.angles[before])
    return Motion(motion.body, pelvis, root.as_matrix(), angles)


def apparent_distance(observation: Observation) -> float:
    """Metres from the camera at which the template would look as large as the subject does."""
    return float(np.linalg.norm(_trunk_from(observation)[0] - observation.camera.position))


def _pose_from(observation: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pelvis, the root's rotation and the joint angles, by analytic inverse kinematics."""
    body = observation.framing.body
    pelvis, root, pixels_per_metre = _trunk_from(observation)
    points = observation.keypoints @ observation.camera.camera_to_world[:3, :3].T
    certainties = 1 / (1 + (observation.sigma[:, :1] / pixels_per_metre / _UNSEEN_SIGMA) ** 4)
    return pelvis, root, JOINT_ANGLES[body.name](body, points @ root, certainties)[1:]


def _trunk_from(observation: Observation) -> tuple[np.ndarray, np.ndarray, float]:
    """The pelvis, the root's rotation, and the pixels that a metre of the template takes."""
    body = observation.framing.body
    camera = observation.camera
    names = body.keypoint_names[: len(observation.keypoints)]
    rest = body.keypoints(body.vertices, body.joints)
    points = observation.keypoints @ camera.camera_to_world[:3, :3].T
    # The parts that show count most, which for a head and shoulders leaves out the hips.
    weights = np.array([name.split("_")[-1] in _TRUNK for name in names]) / observation.sigma[:, 0]
    middle, rest_middle = (np.average(p, 0, weights**2) for p in (observation.keypoints, rest))
    seen = weights[:, None] * (points - camera.camera_to_world[:3, :3] @ middle)
    template = weights[:, None] * (rest - rest_middle)
    root = best_rotation(seen.T @ template)
    pixels_per_metre = max(float(np.linalg.norm(seen) / np.linalg.norm(template)), 1)
    pelvis = camera.unproject(middle[:2], (camera.fx + middle[2]) / pixels_per_metre) + root @ (rest[0] - rest_middle)
    return pelvis, root, pixels_per_metre
