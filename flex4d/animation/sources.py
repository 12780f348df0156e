"""The motion of a BVH file or of another actor, as rotations of an avatar's own joints."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.animation.legs import is_animal
from flex4d.avatar.model import Avatar, avatars_of
from flex4d.bodies.bvh import BvhFile, axes_from, open_bvh
from flex4d.bodies.human.bvh import clip_of, matching_bones, upright_axes
from flex4d.bodies.human.captures import calibrated
from flex4d.bodies.human.skeleton import JOINTS, OWNERS
from flex4d.bodies.mixamo import MIXAMO_NAMES
from flex4d.bodies.skinning import relative_to
from flex4d.errors import InputError
from flex4d.splats.actor import MODEL_FILE, Actor, ActorSource, open_actor

_RATE_TOLERANCE = 2e-4  # of a whole rate, which a frame time's few digits cannot state
_CUT = 3  # times the steps after it, above which the first frame is a reference pose and no part of the motion
_LEAST_CUT = 0.05  # of the distance from the pelvis to the feet
_FEWEST_STEPS = 4  # to judge that by


@dataclass(frozen=True)
class SourceMotion:
    times: np.ndarray  # (T,) seconds from 0
    fps: float
    rotations: np.ndarray  # (T, J, 3, 3) relative to the parents
    joints: np.ndarray  # (T, J, 3) the performer's own, in our axes and any unit; NaN for those that it lacks

    def select(self, frames: np.ndarray) -> SourceMotion:
        times = self.times[frames] - self.times[frames[0]]
        return SourceMotion(times, self.fps, self.rotations[frames], self.joints[frames])


def source_file(source: ActorSource) -> Path:
    if isinstance(source, Actor):
        return source.path
    return Path(source, MODEL_FILE) if Path(source).is_dir() else Path(source)


def open_motion(source: ActorSource, avatar: Avatar) -> SourceMotion:
    """The joints that the source lacks, such as fingers, keep the avatar's usual pose."""
    path = source_file(source)
    if path.suffix == Path(MODEL_FILE).suffix:
        return _from_actor(open_actor(source), avatar)
    if not path.is_file():
        raise InputError(f"There is no motion {source}. Give a .bvh file or an actor folder.")
    with open_bvh(path) as file:
        _check_kind(source, "leftear" in file.names and "tail4" in file.names, avatar)
        return _without_reference_pose(_from_bvh(file, avatar))


def _check_kind(source: object, is_of_animal: bool, avatar: Avatar) -> None:
    if is_of_animal and not is_animal(avatar.skeleton.names):
        raise InputError(f"{source} is an animal's motion, and the actor is a person. Give a person's motion.")
    if is_animal(avatar.skeleton.names) and not is_of_animal:
        raise InputError(
            f"The actor is a four-legged animal, and {source} does not have its skeleton. Give another animal's actor, "
            "or a BVH with the joints that `flex4d export --format bvh` writes for this one."
        )


def _usual(avatar: Avatar, times: np.ndarray, fps: float) -> SourceMotion:
    pose = Rotation.from_rotvec(np.median(avatar.rotations, 0)).as_matrix()
    joints = np.full((len(times), len(pose), 3), np.nan)
    return SourceMotion(times, fps, np.tile(pose, (len(times), 1, 1, 1)), joints)


def _from_actor(actor: Actor, avatar: Avatar) -> SourceMotion:
    performer = next(iter(avatars_of(actor).values()))
    _check_kind(actor.path.parent, is_animal(performer.skeleton.names), avatar)
    times = np.array(actor.frame_times())
    rotations, pelvis = performer.poses(times + actor.origin.start - performer.start)
    theirs = [joint for joint, name in enumerate(performer.skeleton.names) if name in avatar.skeleton.names]
    ours = [avatar.skeleton.names.index(performer.skeleton.names[joint]) for joint in theirs]
    motion = _usual(avatar, times - times[0], actor.fps)
    motion.rotations[:, ours] = rotations[:, theirs]
    motion.joints[:, ours] = performer.skeleton.pose(rotations, pelvis).joints[:, theirs]
    return motion


def _from_bvh(file: BvhFile, avatar: Avatar) -> SourceMotion:
    skeleton = avatar.skeleton
    is_whole = abs(file.fps - round(file.fps)) < _RATE_TOLERANCE * file.fps
    fps = round(file.fps) if is_whole else file.fps
    motion = _usual(avatar, np.arange(len(file.values)) / fps, fps)
    names = [MIXAMO_NAMES[name].lower() for name in skeleton.names]
    named = np.array([file.names.index(name) if name in file.names else -1 for name in names])
    if is_animal(skeleton.names):
        if named.min() < 0:
            raise ValueError(f"it has no joint {MIXAMO_NAMES[skeleton.names[int(named.argmin())]]}")
        rest = dict(zip(skeleton.names, file.rest[named], strict=True))
        axes = axes_from(rest["left_hip"] - rest["right_hip"], rest["left_hip"] - rest["left_hindpaw"])
        world = _in_our_axes(file, named, axes)
        motion.rotations[:] = relative_to(skeleton.parents, world)
        motion.joints[:] = file.positions[named].swapaxes(0, 1) @ axes.T
        return motion
    axes, matched = upright_axes(file), matching_bones(file)
    clip = clip_of(file)
    # A file that has all of a rig's joints was made on that rig, and has none of the bias of markers.
    is_rigged = named[: len(JOINTS)].min() >= 0
    motion.rotations[:, : len(JOINTS)] = clip.rotations if is_rigged else calibrated([clip])[0].rotations
    motion.joints[:, : len(JOINTS)] = file.positions[matched].swapaxes(0, 1) @ axes.T
    if named.min() >= 0:
        # The fingers take the turn by which their hand's rest pose differs from ours.
        world = _in_our_axes(file, named, axes)
        hands = skeleton.pose(motion.rotations[0], np.zeros(3)).world
        world = world @ (world[0].mT @ hands)[OWNERS[: len(named)]]
        motion.rotations[:, len(JOINTS) :] = relative_to(skeleton.parents, world)[:, len(JOINTS) :]
    return motion


def _in_our_axes(file: BvhFile, bones: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return axes @ file.rotations[bones].swapaxes(0, 1) @ axes.T


def _without_reference_pose(motion: SourceMotion) -> SourceMotion:
    """Many files open with one frame of T-pose. The second frame then stands in for it, so that the times stay."""
    if len(motion.times) <= _FEWEST_STEPS + 1:
        return motion
    opening = motion.joints[: _FEWEST_STEPS + 2]
    steps = np.nanmean(np.linalg.norm(np.diff(opening, axis=0), axis=2), 1)
    size = np.nanmax(np.linalg.norm(opening[0] - opening[0, 0], axis=1))
    if steps[0] < max(_CUT * steps[1:].max(), _LEAST_CUT * size):
        return motion
    return replace(motion.select(np.arange(len(motion.times)).clip(1)), times=motion.times)
