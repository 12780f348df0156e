"""Tying a fitted body to its world: where its floor and its middle are, and so how large one camera should take it."""

from typing import NamedTuple

import numpy as np

from flex4d.avatar.coverage import distance_unseen
from flex4d.avatar.pose.kinematics import Motion, Shape, keypoints_of, soles_of
from flex4d.avatar.pose.solver import FrameData
from flex4d.calibration.travel import sliding_costs
from flex4d.meshes import unit
from flex4d.meshes.geometry import vertex_areas

_SPINE = ("head", "neck", "chest", "ribs", "waist", "pelvis")
_HEAD_TO_FOOT = [(*_SPINE, f"{side}_hip", f"{side}_knee", f"{side}_ankle") for side in ("left", "right")]
_UPRIGHT_COSINE = 0.5  # between the trunk's own up and the world's
_STANDING_SHARE = 0.84  # of the pelvis's height at rest, above which the subject stands
_NEARLY_SEEN = 0.05  # metres beyond a picture, at a scale of 1, within which the fit still knows a point
_LEAST_CONTACTS = 0.25  # the share of the frames that must show the lowest point, for these alone to give the floor
# Over the frames. A jump lifts the lowest point, and a crouch lowers the floor that a standing person would have.
_SEEN_QUANTILE, _UNSEEN_QUANTILE = 0.3, 0.85
_RUNNING_QUANTILE = 0.05  # for someone whom the camera follows, who may be in the air most of the time
_SUPPORTED_QUANTILE = 0.5  # on four legs, of which one is nearly always down, and the lowest is fitted too low
_FLOOR_SIGMA = 0.015  # metres between the lowest point and the floor
_FLOOR_REACH = 0.08  # metres from the lowest point, beyond which a calibrated world's z = 0 is not its floor...
_FLOOR_REACH_SIGMAS = 2.5  # ...or this many times what the doubt in the subject's distance would move that point
_DEPTH_SIGMA = 0.075  # of the depth at which the subject is expected, in a world that was placed from the video
_OFF_CENTRE_SIGMA = 0.05  # metres...
_OFF_CENTRE_SHARE = 0.2  # ...and of the length from the pelvis to the head, along the line of sight
_MOST_RESCALING = 0.15  # of that depth, for the floor's sake
_FOOTING_SIGMA = 0.03  # of the logarithm of the size that these give
_RESCALINGS = np.arange(-200, 201) / 2000  # likewise, that are tried


class Footing(NamedTuple):
    middles: np.ndarray
    """(T, 3) the body's middle, or where that is out of the picture, the centroid of the skin in it, less the arms."""
    floor: float
    is_floor_seen: bool
    """If not, the subject is taken to stand."""
    floor_sigma: float = _FLOOR_SIGMA
    """Metres. It grows if the lowest point rises and falls, as a dancer's does."""


def find_footing(
    shape: Shape, poses: Motion, frames: FrameData, dressed: np.ndarray | None = None, quantile: float = _SEEN_QUANTILE
) -> Footing:
    """`dressed` (V, 3) is the body at rest with its shoes and clothes, if they are known."""
    body = shape.body
    middle = body.anatomy.joint[body.middle]
    chains = [body.keypoint_indices(*names) for names in _HEAD_TO_FOOT]
    bare, rest_joints = shape.rest()
    rest = bare if dressed is None else dressed[: len(bare)]
    standing_heights = rest_joints[:, 2] - rest[:, 2].min()
    areas = vertex_areas(rest, body.faces)
    is_axial = body.share("shoulder", "elbow", "wrist") < 0.5
    bones = poses.bones(rest_joints)
    middles = bones.joints[:, middle].copy()
    floors, contacts = [], []
    for frame, observations in enumerate(frames.observations):
        vertices = bones[frame].skin(rest, body.weights)
        joints = bones[frame].joints
        beyond = distance_unseen(vertices, observations.values())
        is_skin_seen = beyond < _NEARLY_SEEN * shape.scale
        is_joint_seen = distance_unseen(joints, observations.values(), misfit=0) < _NEARLY_SEEN * shape.scale
        if not is_skin_seen.any():
            continue
        if not is_joint_seen[middle] and (shown := is_axial & (beyond < 0)).any():
            middles[frame] = np.average(vertices[shown], 0, areas[shown])
        lowest = vertices[:, 2].argmin()
        floor = vertices[lowest, 2]
        if is_skin_seen[lowest]:
            contacts.append(floor)
        elif bones.world[frame, body.anatomy.joint["ribs"], 2, 2] > _UPRIGHT_COSINE:
            # The pose of unseen legs is a guess, so they hang straight down from the last joint that shows.
            last_seen = [joint for chain in chains for joint in np.compress(is_joint_seen[chain], chain)[-1:]]
            floor = min((joints[joint, 2] - standing_heights[joint] for joint in last_seen), default=floor)
        floors.append(floor)
    if body.supports:
        quantile = _SUPPORTED_QUANTILE
    if len(contacts) > _LEAST_CONTACTS * len(floors):
        return Footing(middles, float(np.quantile(contacts, quantile)), True, np.hypot(_FLOOR_SIGMA, np.std(contacts)))
    floors = floors or list(middles[:, 2] - standing_heights[middle])
    return Footing(middles, float(np.quantile(floors, _UNSEEN_QUANTILE)), False)


def standing_rises(shape: Shape, poses: Motion) -> tuple[np.ndarray, np.ndarray]:
    """The way (T, 3) from the middle of the feet to the centre of mass, and (T,) whether the subject stands."""
    body = shape.body
    keypoints = keypoints_of(shape, poses)
    rises = np.array([*body.balance.values()]) @ keypoints[:, body.keypoint_indices(*body.balance)]
    if body.supports:  # however it sits or stretches, its feet lie along the floor
        ends = [keypoints[:, body.keypoint_indices(*names)].mean(1) for names in body.supports]
        along = unit(ends[0] - ends[1])
        rises -= along * np.vecdot(rises, along)[:, None]
    rest, joints = shape.rest()
    heights = poses.pelvis[:, 2] - keypoints[:, body.keypoint_indices(*body.soles), 2].min(1)
    return rises, heights > _STANDING_SHARE * (joints[0, 2] - rest[:, 2].min())


def depth_axis(rays: np.ndarray) -> np.ndarray:
    """The direction (3,) in which distance along rays (N, 3) counts: level, unless they point steeply down."""
    ray = unit(unit(rays).mean(0))
    return unit(ray * (1, 1, np.interp(abs(ray[2]), (0.5, 0.85), (0, 1))))


def scale_factor(
    shape: Shape, poses: Motion, frames: FrameData, eyes: np.ndarray, placed: bool, dressed: np.ndarray | None = None
) -> float:
    """One camera cannot tell large and far from small and near. This is how much larger and farther the body is.

    Its middle is as deep as the centres, and it rests on z = 0 if that can be the floor: least squares weighs the two.
    """
    travels = placed and np.ptp(eyes, axis=0).any()
    footing = find_footing(shape, poses, frames, dressed, _RUNNING_QUANTILE if travels else _SEEN_QUANTILE)
    rays = frames.centres - eyes
    axes = np.array([depth_axis(ray[None]) for ray in rays])  # each frame's own, as the camera may go round
    depth = np.vecdot(rays, axes).mean()
    factor = depth / np.vecdot(footing.middles - eyes, axes).mean()
    if not footing.is_floor_seen:
        return float(factor)
    # The middle is seldom just where cameras converge, least of all in a long body that is seen end on, but it goes
    # round that place as the subject turns.
    joints = shape.rest()[1]
    length = factor * (joints[shape.body.anatomy.joint["head"], 1] - joints[0, 1])
    length *= np.vecdot(poses.root[:, :, 1], axes).mean()
    off_centre = np.hypot(_OFF_CENTRE_SIGMA, _OFF_CENTRE_SHARE * length) * np.linalg.norm(poses.root[:, :2, 0].mean(0))
    depth_sigma = _DEPTH_SIGMA if placed else off_centre / depth
    height = eyes[:, 2].mean()
    drop = factor * (height - footing.floor)
    change = (
        drop
        * (height - drop)
        * depth_sigma**2
        / ((drop * depth_sigma) ** 2 + (_FLOOR_SIGMA if placed else footing.floor_sigma) ** 2)
    )
    reach = max(_FLOOR_REACH, _FLOOR_REACH_SIGMAS * abs(drop) * depth_sigma)
    is_floor = 1 if placed else np.exp(-(((height - drop) / reach) ** 4))
    factor *= 1 + np.clip(is_floor * change, -_MOST_RESCALING, _MOST_RESCALING)
    # A camera that travels sees planted feet from several places, which tells their distance better still.
    feet = factor * (soles_of(shape, poses) - eyes[:, None])
    costs = sliding_costs(eyes, feet, frames.times, np.exp(-_RESCALINGS)) + np.square(_RESCALINGS / _FOOTING_SIGMA) / 2
    return float(factor * np.exp(_RESCALINGS[costs.argmin()]))
