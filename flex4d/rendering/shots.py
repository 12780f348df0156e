"""Planning a video: which camera sees which moment of the actor in each frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flex4d.cameras import Camera, orbit_camera
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.media.pictures import Box
from flex4d.rendering.ensemble import TIME_TOLERANCE, Ensemble, clip_length
from flex4d.settings import MAX_FRAMES
from flex4d.splats.actor import Actor
from flex4d.views.views import nearest_frames

PITCH = 10.0
"""The orbit's elevation, in degrees."""
FOCAL = 1.3
"""The orbit's focal length, in the picture's shorter sides."""
CLOSE_UP_FOCAL = 2.6
"""A portrait lens, which keeps far enough away not to enlarge the nose."""

_SECONDS_PER_TURN = 8.0  # in a long clip
_MIN_ORBIT_SECONDS = 4.0  # a shorter clip repeats, so that its turn is not a blur
_MIN_ORBIT_FPS = 23.9  # just under film's 23.976
_MAX_VIDEO_FRAMES = 20 * MAX_FRAMES


@dataclass(frozen=True)
class Timing:
    """Which part of the actor plays, and how fast. Times are seconds into the clip."""

    start: float | None = None
    end: float | None = None
    speed: float = 1
    freeze: float | None = None

    def span(self, actor: Actor | Ensemble) -> tuple[float, float]:
        """The first moment and the end."""
        length = clip_length(actor)
        start = self.start or 0
        end = length if self.end is None else min(self.end, length)
        if not 0.001 <= self.speed <= 1000:
            raise InputError(
                f"--speed {self.speed:g} is not a speed. Give one from 0.001 to 1000; 0.25 is slow motion."
            )
        if self.freeze is not None and not 0 <= self.freeze <= length:
            raise InputError(f"The actor runs from 0 to {length:.2f} s, so it cannot be frozen at {self.freeze:g} s.")
        if not 0 <= start < end:
            raise InputError(
                f"The actor runs from 0 to {length:.2f} s. Choose a --start and a later --end within that."
            )
        return start, end

    def moments(self, actor: Actor | Ensemble, elapsed: np.ndarray) -> np.ndarray:
        """The actor's time after each number of seconds of playing."""
        start, _ = self.span(actor)
        moments = start + elapsed * self.speed if self.freeze is None else 0 * elapsed + self.freeze
        return moments.clip(actor.times[0], actor.times[-1])

    def played(self, actor: Actor | Ensemble, fps: float, is_as_filmed: bool = False) -> list[float]:
        """The moment in each frame of a video that plays this part once, or the filmed moment nearest to it."""
        start, end = self.span(actor)
        count = max(round((end - start) / self.speed * fps), 1)
        _check_length(count)
        moments = self.moments(actor, np.arange(count) / fps)
        return (np.take(actor.times, nearest_frames(actor.times, moments)) if is_as_filmed else moments).tolist()

    def samples(self, actor: Actor | Ensemble, fps: float | None) -> list[float]:
        """The filmed moments in this part, or those of an even rate."""
        if self.freeze is not None:
            return self.moments(actor, np.zeros(1)).tolist()
        return self.within(actor, actor.frame_times(fps) if fps else actor.times)

    def within(self, actor: Actor | Ensemble, times: Sequence[float]) -> list[float]:
        start, end = self.span(actor)
        kept = [time for time in times if start - TIME_TOLERANCE <= time < end - TIME_TOLERANCE]
        if not kept:
            raise InputError(f"No frame lies from {start:g} s to {end:g} s. Change --start or --end.")
        return kept

    def is_live(self, actor: Actor | Ensemble) -> bool:
        """Whether the actor moves at its filmed speed, so that the source's sound fits."""
        return self.freeze is None and self.speed == 1 and len(actor.times) > 1


class Plate(NamedTuple):
    """A frame of footage to draw over."""

    picture: np.ndarray
    """uint8 [height, width, 4], opaque."""
    window: Box
    """The part inside any black bars."""


@dataclass(frozen=True)
class Shot:
    fps: float
    times: Sequence[float]
    """The actor's time in each frame."""
    camera: Callable[[int], Camera]
    live: tuple[float, float] | None = None
    """The start and length of the stretch that plays over and over at its filmed speed, if one does."""
    plate: Callable[[int], Plate] | None = None
    plate_frames: Sequence[int] = ()
    """The footage's frame behind each frame, for `plate`."""

    def thinned(self, fps: float) -> Shot:
        """Every nth frame, so that the rate is at most `fps`."""
        step = math.ceil(self.fps / fps)
        return replace(
            self,
            fps=self.fps / step,
            times=self.times[::step],
            camera=lambda frame: self.camera(frame * step),
            plate_frames=self.plate_frames[::step],
        )


@dataclass(frozen=True)
class Aim:
    """Where an orbit starts, in degrees, and what it follows."""

    azimuth: float = 0
    pitch: float = PITCH
    distance: float | None = None
    """Metres; by default, from where what it follows just fits."""
    turns: bool = True
    """If not, the camera keeps its azimuth, unless the actor is still too."""
    extent: Callable[[Sequence[float]], tuple[np.ndarray, float]] | None = None
    """Like `Actor.extent`, for something other than the whole subject."""
    focal: float = FOCAL


def orbit_distance(radius: float, focal: float = FOCAL) -> float:
    """From where a subject within `radius` metres of its centre just fits the picture."""
    return radius * math.hypot(2 * focal, 1)


def enclosing_sphere(centres: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """The centre [3] and radius of a sphere around all the spheres at `centres` [frames, 3]."""
    centre = (centres.min(0) + centres.max(0)) / 2
    return centre, radius + float(np.linalg.norm(centres - centre, axis=1).max())


def reframed(camera: Camera, size: tuple[int, int]) -> Camera:
    """The camera at another size, with the same vertical field of view and no stretch."""
    width, height = size
    scale = height / camera.height
    cx = (camera.cx - camera.width / 2) * scale + width / 2
    cy = camera.cy * scale
    return Camera(camera.camera_to_world, camera.fx * scale, camera.fy * scale, cx, cy, width, height)


def orbit(
    actor: Actor | Ensemble, timing: Timing, size: tuple[int, int], fps: float | None = None, aim: Aim | None = None
) -> Shot:
    """Whole turns about the subject, starting from the front, unless the `aim` is another.

    Unless a rate or speed is asked for, only filmed moments show: those in between can blur a fast limb.
    """
    aim = aim or Aim()
    start, _ = timing.span(actor)
    is_as_filmed = fps is None and timing.is_live(actor)
    is_still = timing.freeze is not None or len(actor.times) == 1
    is_turning = aim.turns or is_still
    fps = fps or actor.fps * (math.ceil(_MIN_ORBIT_FPS / actor.fps) if is_turning or timing.speed != 1 else 1)
    if is_still:
        moments = shown = timing.moments(actor, np.zeros(max(round(_MIN_ORBIT_SECONDS * fps), 1))).tolist()
    else:
        moments = timing.played(actor, fps)
        shown = timing.played(actor, fps, is_as_filmed)
    repeats = math.ceil(0.95 * _MIN_ORBIT_SECONDS * fps / len(shown)) if is_turning else 1
    _check_length(len(shown) * repeats)
    times = shown * repeats
    turns = max(round(len(times) / fps / _SECONDS_PER_TURN), 1) if is_turning else 0
    centres, radius = (aim.extent or actor.extent)(moments * repeats)
    if repeats > 1 and not aim.extent:  # a camera that followed the subject would jump at each repeat
        centre, radius = enclosing_sphere(centres, radius)
        centres = np.tile(centre, (len(times), 1))
    distance = aim.distance or orbit_distance(radius, aim.focal)
    width, height = size
    focal = aim.focal * min(size)

    def camera(frame: int) -> Camera:
        azimuth = aim.azimuth + 360 * turns * frame / len(times)
        return orbit_camera(azimuth, aim.pitch, distance, centres[frame], width=width, height=height, focal=focal)

    return Shot(fps, times, camera, (start, len(shown) / fps) if timing.is_live(actor) else None)


def follow_path(
    actor: Actor | Ensemble,
    timing: Timing,
    path: CameraPath,
    size: tuple[int, int] | None = None,
    fps: float | None = None,
) -> Shot:
    """The path's cameras. The actor plays in a loop, unless the path says which moment each frame shows."""
    start, end = timing.span(actor)
    fps = fps or path.rate
    count = len(path.camera_path)
    _check_length(count)
    period = max(round((end - start) / timing.speed * fps), 1)
    times = timing.moments(actor, np.arange(count) % period / fps)
    fractions = np.array([entry.render_time for entry in path.camera_path], float)
    is_timed = timing.freeze is None and np.isfinite(fractions).all()
    if is_timed:
        duration = min(end, actor.times[-1]) - start
        times = (start + fractions.clip(0, 1) * duration).clip(actor.times[0], actor.times[-1])
    live = (start, period / fps) if timing.is_live(actor) and not is_timed else None
    frame_size = size or (path.render_width, path.render_height)
    return Shot(fps, times.tolist(), lambda frame: reframed(path.camera(frame), frame_size), live)


def _check_length(frames: int) -> None:
    if frames > _MAX_VIDEO_FRAMES:
        raise InputError(f"The video would have {frames:,} frames. Raise --speed, or lower --fps.")
