"""A stretch of a video's sound, to lay under new pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np

from flex4d.errors import InputError
from flex4d.media.video import Video, open_container, picture_stream

RATE = 48_000
_GAP = RATE // 50  # smaller jumps between timestamps are rounding, not silence


@dataclass(frozen=True)
class Sound:
    path: Path
    start: float
    """Seconds after the video's first picture."""
    seconds: float
    total: float
    """Seconds to fill, by repeating the stretch."""

    def chunks(self) -> Iterator[np.ndarray]:
        """float32 [2, samples] at `RATE`, with silence wherever the source has no sound."""
        whole = round(self.total * RATE)
        period = round(self.seconds * RATE)
        zero = self._first_picture() + self.start
        for first in range(0, whole, period):
            at = 0
            total = min(period, whole - first)
            for position, samples in self._decoded(zero):
                if abs(position - at) > _GAP or at == 0:
                    yield from _silence(min(position, total) - at)
                    samples = samples[:, max(at - position, 0) :]
                    at = max(at, min(position, total))
                samples = samples[:, : total - at]
                if samples.size:
                    yield samples
                at += samples.shape[1]
                if at == total:
                    break
            yield from _silence(total - at)

    def _first_picture(self) -> float:
        """Seconds on the file's clock. In a trimmed video this is later than the start that its header gives."""
        with self._opened() as container:
            has_pictures = picture_stream(container) is not None
        return Video(self.path).start if has_pictures else 0

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with open_container(self.path) as container:
                yield container
        except (av.FFmpegError, ValueError) as error:
            raise InputError(f"The sound of {self.path} does not decode ({error}). Pass --mute.") from error

    def _decoded(self, zero: float) -> Iterator[tuple[int, np.ndarray]]:
        """Pieces of sound, each with the number of its first sample counted from `zero` on the file's clock."""
        with self._opened() as container:
            resampler = av.AudioResampler("fltp", "stereo", RATE)
            position = -round(zero * RATE)
            if zero > 2 and container.format.name.split(",")[0] in ("mov", "matroska"):  # these seek exactly
                container.seek(round((zero - 1) * av.time_base))
            for frame in chain(container.decode(container.streams.best("audio")), [None]):
                for piece in resampler.resample(frame):
                    position = position if piece.time is None else round((piece.time - zero) * RATE)
                    yield position, piece.to_ndarray()
                    position += piece.samples


def has_sound(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with open_container(path) as container:
            return container.streams.best("audio") is not None
    except av.FFmpegError:  # a photo, for one
        return False


def _silence(count: int) -> Iterator[np.ndarray]:
    for first in range(0, count, RATE):
        yield np.zeros((2, min(RATE, count - first)), np.float32)
