"""A first pose for every frame, straight from the network's keypoints, and which observations to believe."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import PATCH
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.orientation import orient
from flex4d.avatar.pose.trunk_flow import TrunkPatch
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import HINGES
from flex4d.bodies.human.skeleton import HIGHEST, JOINTS, LIMBS, LOWEST, PARENTS, turn_onto
from flex4d.meshes import unit
from flex4d.runtime.threads import prefetched

_TRUNK = ("pelvis", "waist", "ribs", "chest", "neck", "hip", "shoulder", "breast", "back", "belly", "seat")
_UNSEEN_SIGMA = 0.07  # metres: a keypoint's expected error at which it is half believed
_HANGING = np.array([0, 0, -1])
_TWISTS = np.radians(np.arange(0, 360, 10))  # that are tried for a limb
_DIRECTION_SIGMA = 0.25  # radians by which a bone's direction is misread


@dataclass(frozen=True)
class InitialPose:
    motion: Motion
    trusted: list[set[str]]  # for each frame, the cameras whose observations agree with their neighbours'


def initial_pose(observations: Observations) -> InitialPose | None:
    """None if the subject never shows. Also sets the reversals in `observations`.

    A frame without a trusted observation gets a pose between those of the frames that have one.
    """
    times = np.array(observations.views.times)
    observations.reversals = set()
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
    motion = Motion(pelvis[chosen], roots[chosen], angles[chosen])
    return InitialPose(_interpolated(motion, known, times, orientation.twists), trusted)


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
    return Motion(pelvis, root.as_matrix(), angles)


def _pose_from(observation: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pelvis, the root's rotation and the joint angles, by analytic inverse kinematics."""
    body = load_body()
    camera = observation.camera
    names = [*JOINTS, *body.landmarks]
    rest = body.keypoints(body.vertices, body.joints)
    points = observation.keypoints @ camera.camera_to_world[:3, :3].T
    # The parts that show count most, which for a head and shoulders leaves out the hips.
    weights = np.array([name.split("_")[-1] in _TRUNK for name in names]) / observation.sigma[:, 0]
    middle, rest_middle = (np.average(p, 0, weights**2) for p in (observation.keypoints, rest))
    seen = weights[:, None] * (points - camera.camera_to_world[:3, :3] @ middle)
    template = weights[:, None] * (rest - rest_middle)
    root = _align(seen, template)
    pixels_per_metre = max(float(np.linalg.norm(seen) / np.linalg.norm(template)), 1)
    pelvis = camera.unproject(middle[:2], (camera.fx + middle[2]) / pixels_per_metre) + root @ (rest[0] - rest_middle)

    angles = np.zeros((len(JOINTS), 3))
    middles = np.array(list(HINGES))
    tops, ends = PARENTS[middles], [LIMBS[joint][0] for joint in middles]
    local = points @ root
    certainties = 1 / (1 + (observation.sigma[:, :1] / pixels_per_metre / _UNSEEN_SIGMA) ** 4)
    # A bone whose end is only a guess hangs down.
    upper, lower = (
        unit(certainties[end] * unit(local[end] - local[start]) + (1 - certainties[end]) * _HANGING)
        for start, end in ((tops, middles), (middles, ends))
    )
    angles[tops], angles[middles] = _limb_angles(upper, lower)
    return pelvis, root, angles.clip(LOWEST, HIGHEST)[1:]


def _limb_angles(upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation vectors (4, 3) at each limb's top and at its hinge, from the directions (4, 3) of its two bones.

    A straight limb does not show its twist, so that is the one which best suits both the lower bone and the joint.
    """
    tops = PARENTS[list(HINGES)]
    hinges = np.array(list(HINGES.values()))
    along = np.array([LIMBS[top][1] for top in tops])
    swings = Rotation.from_matrix([turn_onto(*pair) for pair in zip(along, upper, strict=True)])
    rotations = swings * Rotation.from_rotvec(_TWISTS[:, None, None] * along)
    folds = rotations.apply(np.cross(hinges, along))
    bends = np.abs(np.arctan2((folds * lower).sum(-1).clip(0), (upper * lower).sum(-1)))[..., None]
    misses = np.cos(bends) * upper + np.sin(bends) * folds - lower
    angles = rotations.as_rotvec()
    strains = angles / np.where(angles > 0, HIGHEST[tops], LOWEST[tops])
    costs = np.square(misses / _DIRECTION_SIGMA).sum(-1) + (strains**2 + strains**6).sum(-1)
    best = costs.argmin(0), np.arange(len(tops))
    return angles[best], bends[best] * hinges


def _align(targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The rotation that best takes the source vectors to the targets (Kabsch). Unlike SciPy's, it never warns."""
    u, _, vt = np.linalg.svd(targets.T @ sources)
    return u * (1, 1, np.linalg.det(u @ vt)) @ vt
