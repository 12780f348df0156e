"""What a camera follows: a joint of the first actor, or a point."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.model import Avatar, avatars_of
from flex4d.bodies.mixamo import MIXAMO_NAMES
from flex4d.cameras.paths import interpolated, steady_path
from flex4d.errors import InputError
from flex4d.rendering.ensemble import PlacedActor, solid_points
from flex4d.splats.actor import Actor

_HEAD = "head"
_MARGIN = 1.3  # × the head's radius: what a close-up shows about its target
_RADIUS_QUANTILE = 0.95  # of the head's points
_HEAD_SHARE = 0.15  # of the height of a subject that has no skeleton
_TOP_QUANTILE = 0.995


@dataclass(frozen=True)
class CloseUp:
    member: PlacedActor
    times: np.ndarray
    """[frames], on the actor's clock."""
    positions: np.ndarray
    """[frames, 3], in the actor's world."""
    radius: float
    note: str | None = None

    def extent(self, times: Sequence[float]) -> tuple[np.ndarray, float]:
        """A calm path near the target [len(times), 3], and the distance from it within which the target stays."""
        distinct = np.unique(times)
        positions = interpolated(self.member.moments(distinct), self.times, self.positions)
        radii = np.full(len(distinct), _MARGIN * self.radius * self.member.place.scale)
        path, reach = steady_path(distinct.tolist(), self.member.to_world(positions), radii)
        return interpolated(times, distinct, path), reach


def close_up(member: PlacedActor, name: str) -> CloseUp:
    """On a joint of the actor's first avatar, by its own name or Mixamo's."""
    actor = member.actor
    if _plain(name) == _HEAD and not actor.avatar_folders():
        note = f"{actor.path.parent} has no avatar, so its top was taken for its head. --look-at also takes X,Y,Z."
        return CloseUp(member, *_top(actor), note)
    avatar = next(iter(avatars_of(actor).values()))
    joint = _joint(avatar, name)
    head = avatar.skeleton.names.index(_HEAD)
    centre, radius = _sphere(avatar.gaussians.vertices[avatar.gaussians.weights.argmax(1) == head])
    at_rest = centre if joint == head else avatar.skeleton.joints[joint]  # the head's joint is at its base
    bones = avatar.skeleton.pose(Rotation.from_rotvec(avatar.rotations).as_matrix(), avatar.pelvis)
    positions = bones.rotations[:, joint] @ at_rest + bones.shifts[:, joint]
    return CloseUp(member, avatar.times + avatar.start - actor.origin.start, positions, radius)


def _plain(name: str) -> str:
    return re.sub("[-_ ]", "", name).lower()


def _joint(avatar: Avatar, name: str) -> int:
    names = avatar.skeleton.names
    for index, own in enumerate(names):
        if _plain(name) in (_plain(own), _plain(MIXAMO_NAMES.get(own, own))):
            return index
    listed = ", ".join(own for own in names if not own[-1].isdecimal())
    raise InputError(f"The actor has no joint {name!r}. Give --look-at a point as X,Y,Z, or one of {listed}.")


def _sphere(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and radius of all but the outliers among points [N, 3]."""
    centre = np.quantile(points, (1 - _RADIUS_QUANTILE, _RADIUS_QUANTILE), axis=0).mean(0)
    return centre, float(np.quantile(np.linalg.norm(points - centre, axis=1), _RADIUS_QUANTILE))


def _top(actor: Actor) -> tuple[np.ndarray, np.ndarray, float]:
    """The times at which the subject shows, the middle of its top then, and that top's usual radius."""
    rows = []
    for time in actor.times:
        points = solid_points(actor.at(time))
        if len(points):
            bottom, top = np.quantile(points[:, 2], (1 - _TOP_QUANTILE, _TOP_QUANTILE))
            centre, radius = _sphere(points[points[:, 2] >= top - _HEAD_SHARE * (top - bottom)])
            rows.append((time, radius, *centre))
    if not rows:
        raise InputError(f"{actor.path.parent} shows nothing to look at. Give --look-at a point as X,Y,Z.")
    table = np.array(rows)
    return table[:, 0], table[:, 2:], float(np.median(table[:, 1]))
