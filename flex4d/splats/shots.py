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
        moments = self.span(actor)[0] + elapsed * self.speed if self.freeze is None else 0 * elapsed + self.freeze
        return moments.clip(actor.times[0], actor.times[-1])


@dataclass(frozen=True)
class Shot:
    fps: float
    times: Sequence[float]
    """The actor's time in each frame."""
    camera: Callable[[int], Camera]
    repeats: int = 0
    """How many times the actor plays through at its filmed speed; 0 if it does not, so that no sound fits."""


def orbit_distance(reach: float) -> float:
    """From where a subject within `reach` metres of its middle just fits the picture."""
    return reach * math.hypot(2 * FOCAL, 1)


def orbit(actor: Actor, timing: Timing, size: tuple[int, int], fps: float | None = None) -> Shot:
    """Whole turns about the subject, starting from the front."""
    start, end = timing.span(actor)
    fps = fps or actor.fps * math.ceil(_SMOOTH / actor.fps)
    is_still = timing.freeze is not None or len(actor.times) == 1
    count = max(round((_SHORTEST if is_still else (end - start) / timing.speed) * fps), 1)
    repeats = math.ceil(_SHORTEST * fps / count - 0.05)
    _check_length(count * repeats)
    times = np.tile(timing.moments(actor, np.arange(count) / fps), repeats).tolist()
    turns, (width, height) = max(round(len(times) / fps / _TURN), 1), size
    centres, reach = actor.extent(times)
    if repeats > 1:  # a camera that followed the subject would jump at each repeat
        middle = (centres.min(0) + centres.max(0)) / 2
        centres, reach = np.tile(middle, (len(times), 1)), reach + np.linalg.norm(centres - middle, axis=1).max()

    def camera(frame: int) -> Camera:
        azimuth, distance = 360 * turns * frame / len(times), orbit_distance(reach)
        return orbit_camera(
            azimuth, PITCH, distance, centres[frame], width=width, height=height, focal=FOCAL * min(size)
        )

    return Shot(fps, times, camera, 0 if is_still or timing.speed != 1 else repeats)


def follow(actor: Actor, timing: Timing, path: CameraPath, fps: float | None = None) -> Shot:
    """The path's cameras. The actor plays in a loop, unless the path says which moment each frame shows."""
    start, end = timing.span(actor)
    fps, count = fps or path.rate, len(path.camera_path)
    _check_length(count)
    period = max(round((end - start) / timing.speed * fps), 1)
    times = timing.moments(actor, np.arange(count) % period / fps)
    shares = [entry.render_time for entry in path.camera_path]
    is_timed = timing.freeze is None and any(share is not None for share in shares)
    if is_timed:
        last = min(end, actor.times[-1])
        times = np.array([t if s is None else start + s * (last - start) for t, s in zip(times, shares, strict=True)])
    is_live = not is_timed and timing.freeze is None and timing.speed == 1 and len(actor.times) > 1
    return Shot(fps, times.clip(actor.times[0], actor.times[-1]).tolist(), path.camera, is_live * -(-count // period))


def _check_length(frames: int) -> None:
    if frames > 20 * MAX_FRAMES:
        raise InputError(f"The video would have {frames:,} frames. Raise --speed, or lower --fps.")
