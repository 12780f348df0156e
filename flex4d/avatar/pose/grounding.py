"""Tying a fitted body to its world: where its floor and its middle are, and so how large one camera should take it."""

from typing import NamedTuple

import numpy as np

from flex4d.avatar.coverage import distance_unseen
from flex4d.avatar.pose.kinematics import Motion, Shape, keypoints_of
from flex4d.avatar.pose.priors import soles
from flex4d.avatar.pose.solver import FrameData
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.calibration.travel import sliding_costs
from flex4d.meshes import unit
from flex4d.meshes.geometry import vertex_areas

_SPINE = ("head", "neck", "chest", "ribs", "waist", "pelvis")
_HEAD_TO_FOOT = [
    [JOINT[name] for name in (*_SPINE, f"{side}_hip", f"{side}_knee", f"{side}_ankle")] for side in ("left", "right")
]
_UPRIGHT_COSINE = 0.5  # between the trunk and the vertical
_NEARLY_SEEN = 0.05  # metres beyond a picture, at a scale of 1, within which the fit still knows a point
_LEAST_CONTACTS = 0.25  # the share of the frames that must show the lowest point, for these alone to give the floor
# Over the frames. A jump lifts the lowest point, and a crouch lowers the floor that a standing person would have.
_SEEN_QUANTILE, _UNSEEN_QUANTILE = 0.3, 0.85
_RUNNING_QUANTILE = 0.05  # for someone whom the camera follows, who may be in the air most of the time
_FLOOR_SIGMA = 0.015  # metres between the lowest point and the floor
_FLOOR_REACH = 0.08  # metres from the lowest point, beyond which a calibrated world's z = 0 is not its floor
_DEPTH_SIGMA = 0.075  # of the depth at which the subject is expected, in a world that was placed from the video
_OFF_CENTRE_SIGMA = 0.05  # metres
_MOST_RESCALING = 0.15  # of that depth, for the floor's sake
_FOOTING_SIGMA = 0.03  # of the logarithm of the size that these give
_RESCALINGS = np.arange(-200, 201) / 2000  # likewise, that are tried


class Footing(NamedTuple):
    middles: np.ndarray
    """(T, 3) the pelvis, or where that is out of the picture, the centroid of the skin in it, less the arms."""
    floor: float
    is_floor_seen: bool
    """If not, the person is taken to stand."""
    floor_sigma: float = _FLOOR_SIGMA
    """Metres. It grows if the lowest point rises and falls, as a dancer's does."""


def find_footing(
    shape: Shape, poses: Motion, frames: FrameData, dressed: np.ndarray | None = None, quantile: float = _SEEN_QUANTILE
) -> Footing:
    """`dressed` (V, 3) is the body at rest with its shoes and clothes, if they are known."""
    body = load_body()
    bare, rest_joints = shape.rest()
    rest = bare if dressed is None else dressed[: len(bare)]
    standing_heights = rest_joints[:, 2] - rest[:, 2].min()
    areas = vertex_areas(rest, body.faces)
    is_axial = body.share("shoulder", "elbow", "wrist") < 0.5
    bones = poses.bones(rest_joints)
    middles = poses.pelvis.copy()
    floors, contacts = [], []
    for frame, observations in enumerate(frames.observations):
        vertices = bones[frame].skin(rest, body.weights)
        joints = bones[frame].joints
        beyond = distance_unseen(vertices, observations.values())
        is_skin_seen = beyond < _NEARLY_SEEN * shape.scale
        is_joint_seen = distance_unseen(joints, observations.values(), misfit=0) < _NEARLY_SEEN * shape.scale
        if not is_skin_seen.any():
            continue
        if not is_joint_seen[JOINT["pelvis"]] and (shown := is_axial & (beyond < 0)).any():
            middles[frame] = np.average(vertices[shown], 0, areas[shown])
        lowest = vertices[:, 2].argmin()
        floor = vertices[lowest, 2]
        if is_skin_seen[lowest]:
            contacts.append(floor)
        elif unit(joints[JOINT["neck"]] - joints[JOINT["waist"]])[2] > _UPRIGHT_COSINE:
            # The pose of unseen legs is a guess, so they hang straight down from the last joint that shows.
            last_seen = [joint for chain in _HEAD_TO_FOOT for joint in np.compress(is_joint_seen[chain], chain)[-1:]]
            floor = min((joints[joint, 2] - standing_heights[joint] for joint in last_seen), default=floor)
        floors.append(floor)
    if len(contacts) > _LEAST_CONTACTS * len(floors):
        return Footing(middles, float(np.quantile(contacts, quantile)), True, np.hypot(_FLOOR_SIGMA, np.std(contacts)))
    floors = floors or list(middles[:, 2] - standing_heights[JOINT["pelvis"]])
    return Footing(middles, float(np.quantile(floors, _UNSEEN_QUANTILE)), False)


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
    # A pelvis is seldom just where cameras converge, but it goes round that place as the subject turns.
    off_centre = _OFF_CENTRE_SIGMA * np.linalg.norm(poses.root[:, :2, 0].mean(0))
    depth_sigma = _DEPTH_SIGMA if placed else off_centre / depth
    height = eyes[:, 2].mean()
    drop = factor * (height - footing.floor)
    change = (
        drop
        * (height - drop)
        * depth_sigma**2
        / ((drop * depth_sigma) ** 2 + (_FLOOR_SIGMA if placed else footing.floor_sigma) ** 2)
    )
    is_floor = 1 if placed else np.exp(-(((height - drop) / _FLOOR_REACH) ** 4))
    factor *= 1 + np.clip(is_floor * change, -_MOST_RESCALING, _MOST_RESCALING)
    # A camera that travels sees planted feet from several places, which tells their distance better still.
    feet = factor * (keypoints_of(shape, poses)[:, soles()] - eyes[:, None])
    costs = sliding_costs(eyes, feet, frames.times, np.exp(-_RESCALINGS)) + np.square(_RESCALINGS / _FOOTING_SIGMA) / 2
    return float(factor * np.exp(_RESCALINGS[costs.argmin()]))
