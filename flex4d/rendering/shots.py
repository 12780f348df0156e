"""Planning a video: which camera sees which moment of the actor in each frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flex4d.cameras import Camera, orbit_camera
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.settings import MAX_FRAMES
from flex4d.splats.actor import Actor
from flex4d.views.views import nearest_frames

PITCH = 10.0
FOCAL = 1.3
"""The orbit's focal length, in the picture's shorter sides."""

_TURN = 8.0  # seconds that a turn takes in a long clip
_SHORTEST = 4.0  # seconds; a shorter clip repeats, so that its turn is not a blur
_SMOOTH = 23.9  # frames a second


@dataclass(frozen=True)
class Timing:
    """Which part of the actor plays, and how fast. Times are seconds into the clip."""

    start: float | None = None
    end: float | None = None
    speed: float = 1
    freeze: float | None = None

    def span(self, actor: Actor) -> tuple[float, float]:
        """The first moment and the end. The last filmed moment lasts for a frame, like the others."""
        length = actor.times[-1] + 1 / actor.fps
        start, end = self.start or 0, length if self.end is None else min(self.end, length)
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

    def moments(self, actor: Actor, elapsed: np.ndarray) -> np.ndarray:
        """The actor's time after each number of seconds of playing."""
        start, _ = self.span(actor)
        moments = start + elapsed * self.speed if self.freeze is None else 0 * elapsed + self.freeze
        return moments.clip(actor.times[0], actor.times[-1])

    def samples(self, actor: Actor, fps: float | None) -> list[float]:
        """The filmed moments in this part, or those of an even rate."""
        if self.freeze is not None:
            return self.moments(actor, np.zeros(1)).tolist()
        return self.within(actor, actor.frame_times(fps) if fps else actor.times)

    def within(self, actor: Actor, times: Sequence[float]) -> list[float]:
        start, end = self.span(actor)
        if not (kept := [time for time in times if start - 1e-6 <= time < end - 1e-6]):
            raise InputError(f"No frame lies from {start:g} s to {end:g} s. Change --start or --end.")
        return kept

    def is_live(self, actor: Actor) -> bool:
        """Whether the actor moves at its filmed speed, so that the source's sound fits."""
        return self.freeze is None and self.speed == 1 and len(actor.times) > 1


@dataclass(frozen=True)
class Shot:
    fps: float
    times: Sequence[float]
    """The actor's time in each frame."""
    camera: Callable[[int], Camera]
    live: tuple[float, float] | None = None
    """The start and length of the stretch that plays over and over at its filmed speed, if one does."""

    def thinned(self, fps: float) -> "Shot":
        """Every nth frame, so that the rate is at most `fps`."""
        step = math.ceil(self.fps / fps)
        return Shot(self.fps / step, self.times[::step], lambda frame: self.camera(frame * step), self.live)


def orbit_distance(reach: float) -> float:
    """From where a subject within `reach` metres of its middle just fits the picture."""
    return reach * math.hypot(2 * FOCAL, 1)


def standing_extent(centres: np.ndarray, reach: float) -> tuple[np.ndarray, float]:
    """The middle [3] and reach of all that a subject covers along a path."""
    middle = (centres.min(0) + centres.max(0)) / 2
    return middle, reach + float(np.linalg.norm(centres - middle, axis=1).max())


def reframed(camera: Camera, size: tuple[int, int]) -> Camera:
    """The camera at another size, with the same vertical field of view and no stretch."""
    scale, (width, height) = size[1] / camera.height, size
    cx, cy = (camera.cx - camera.width / 2) * scale + width / 2, camera.cy * scale
    return Camera(camera.camera_to_world, camera.fx * scale, camera.fy * scale, cx, cy, width, height)


def orbit(actor: Actor, timing: Timing, size: tuple[int, int], fps: float | None = None) -> Shot:
    """Whole turns about the subject, starting from the front.

    Unless a rate or speed is asked for, only filmed moments show: those in between can blur a fast limb.
    """
    start, end = timing.span(actor)
    is_as_filmed = fps is None and timing.is_live(actor)
    fps = fps or actor.fps * math.ceil(_SMOOTH / actor.fps)
    is_still = timing.freeze is not None or len(actor.times) == 1
    count = max(round((_SHORTEST if is_still else (end - start) / timing.speed) * fps), 1)
    repeats = math.ceil(0.95 * _SHORTEST * fps / count)
    _check_length(count * repeats)
    moments = timing.moments(actor, np.arange(count) / fps)
    times = np.tile(
        np.take(actor.times, nearest_frames(actor.times, moments)) if is_as_filmed else moments, repeats
    ).tolist()
    turns, (width, height), focal = max(round(len(times) / fps / _TURN), 1), size, FOCAL * min(size)
    centres, reach = actor.extent(np.tile(moments, repeats).tolist())
    if repeats > 1:  # a camera that followed the subject would jump at each repeat
        middle, reach = standing_extent(centres, reach)
        centres = np.tile(middle, (len(times), 1))

    def camera(frame: int) -> Camera:
        azimuth, distance = 360 * turns * frame / len(times), orbit_distance(reach)
        return orbit_camera(azimuth, PITCH, distance, centres[frame], width=width, height=height, focal=focal)

    return Shot(fps, times, camera, (start, count / fps) if timing.is_live(actor) else None)


def follow(
    actor: Actor, timing: Timing, path: CameraPath, size: tuple[int, int] | None = None, fps: float | None = None
) -> Shot:
    """The path's cameras. The actor plays in a loop, unless the path says which moment each frame shows."""
    start, end = timing.span(actor)
    fps, count = fps or path.rate, len(path.camera_path)
    _check_length(count)
    period = max(round((end - start) / timing.speed * fps), 1)
    times = timing.moments(actor, np.arange(count) % period / fps)
    shares = np.array([entry.render_time for entry in path.camera_path], float)
    is_timed = timing.freeze is None and np.isfinite(shares).all()
    if is_timed:
        times = (start + shares.clip(0, 1) * (min(end, actor.times[-1]) - start)).clip(actor.times[0], actor.times[-1])
    live = (start, period / fps) if timing.is_live(actor) and not is_timed else None
    frame_size = size or (path.render_width, path.render_height)
    return Shot(fps, times.tolist(), lambda frame: reframed(path.camera(frame), frame_size), live)


def _check_length(frames: int) -> None:
    if frames > 20 * MAX_FRAMES:
        raise InputError(f"The video would have {frames:,} frames. Raise --speed, or lower --fps.")
