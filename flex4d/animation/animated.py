"""An avatar with a new motion in place of its own."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.animation.editing import looped, without_travel
from flex4d.animation.look import resting_look
from flex4d.animation.retargeting import retargeted
from flex4d.animation.sources import SourceMotion, open_motion
from flex4d.avatar.model import Avatar, avatars_of
from flex4d.errors import InputError
from flex4d.media.encode import check_rate
from flex4d.settings import MAX_FRAMES
from flex4d.splats.actor import Actor, ActorSource
from flex4d.views import Origin, Views

_MAX_DEFAULT_FPS = 30.5  # a faster capture is thinned by a whole factor, as the actor moves between its frames anyway
_TIME_TOLERANCE = 1e-4  # seconds


@dataclass(frozen=True)
class Edit:
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    in_place: bool = False
    loop: bool = False

    def __post_init__(self) -> None:
        check_rate(self.fps)

    def rate(self, source: SourceMotion) -> float:
        return self.fps or source.fps / math.ceil(source.fps / _MAX_DEFAULT_FPS)


def animated_views(actor: Actor, motion: ActorSource, edit: Edit, folder: Path) -> Views:
    """Store the actor's first avatar in `folder` with a new motion. Gives views of it that have no cameras."""
    index, avatar = next(iter(avatars_of(actor).items()))
    source = open_motion(motion, avatar)
    result = animated(avatar, source, edit, folder)
    result.save()
    known = actor.subjects[index] if actor.subjects else actor.origin
    origin = Origin(subject=known.subject, generator=known.generator, method="fitted body, with new motion")
    if actor.subjects:
        origin = origin.but(f"Of the actor's {len(actor.subjects)} subjects, this is number {index + 1} alone.")
    return Views({}, result.times.tolist(), edit.rate(source), origin=origin, avatar_folder=folder)


def animated(avatar: Avatar, source: SourceMotion, edit: Edit, folder: Path) -> Avatar:
    """The avatar in its resting look, performing the source's motion. It is not saved."""
    fps = edit.rate(source)
    source = _trimmed(source, edit)
    count = int((source.times[-1] + _TIME_TOLERANCE) * fps) + 1
    if count > MAX_FRAMES:
        raise InputError(f"That is {count:,} frames, and the limit is {MAX_FRAMES:,}. Use --start, --end or --fps.")
    still = replace(avatar, folder=folder, gaussians=resting_look(avatar), start=0, has_residuals=False)
    moving = _performing(still, source.times, *retargeted(source, avatar))
    times = np.arange(count) / fps
    rotations, pelvis = moving.poses(times)
    if edit.in_place:
        pelvis = without_travel(pelvis, fps)
    if edit.loop:
        rotations, pelvis = looped(rotations, pelvis, fps)
    return _performing(still, times, rotations, pelvis)


def _performing(avatar: Avatar, times: np.ndarray, rotations: np.ndarray, pelvis: np.ndarray) -> Avatar:
    return replace(avatar, times=times, rotations=Rotation.from_matrix(rotations).as_rotvec(), pelvis=pelvis)


def _trimmed(source: SourceMotion, edit: Edit) -> SourceMotion:
    times = source.times + _TIME_TOLERANCE
    frames = np.flatnonzero((times >= (edit.start or 0)) & (times < (math.inf if edit.end is None else edit.end)))
    if not len(frames):
        length = source.times[-1] + 1 / source.fps
        raise InputError(f"The motion runs from 0 to {length:.2f} s. Choose a --start and a later --end within that.")
    return source.select(frames)
