"""How a clip is cut into windows of frames, the order in which they are fitted, and the times within each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from flex4d.fitting.plan import pick_recipe
from flex4d.runtime import distributed
from flex4d.splats.gaussians import Gaussians
from flex4d.views import Views

OVERLAP = 2
"""Frames on each side of its own that a window is also fitted to."""
_FADED = 3.3  # durations from its peak at which a Gaussian is invisible


@dataclass(frozen=True)
class Window:
    """Even windows are fitted first and alone. Each odd one is then fitted between its neighbours, which are held
    still, so that the joins are optimised like any other frame and windows of one parity can run side by side."""

    index: int
    own: range
    """The frames whose Gaussians it supplies."""
    fitted: range

    @property
    def is_bridge(self) -> bool:
        return self.index % 2 == 1

    def seeds(self, places: np.ndarray | int) -> np.ndarray:
        """Whether it lays Gaussians at these places among the frames. A bridge has its neighbours' beyond its own."""
        frames = self.own if self.is_bridge else self.fitted
        return np.logical_and(frames.start - 0.5 <= places, places <= frames.stop - 0.5)


def split_clip(frames: int, longest: int) -> list[Window]:
    """Windows of nearly equal length, which own at most `longest` frames each."""
    count = math.ceil(frames / longest)
    edges = [round(index * frames / count) for index in range(count + 1)]
    return [
        Window(index, range(start, stop), range(max(start - OVERLAP, 0), min(stop + OVERLAP, frames)))
        for index, (start, stop) in enumerate(pairwise(edges))
    ]


def schedule(windows: Sequence[Window]) -> list[list[Window]]:
    """This rank's windows in two passes: the even ones, then the bridges. All ranks must finish a pass together."""
    return [list(distributed.shard(parity)) for parity in (windows[::2], windows[1::2])]


class Clock:
    """A window's times. They count from its first frame, as float32 could not take small steps late in a long clip."""

    def __init__(self, views: Views, window: Window) -> None:
        self.origin = views.times[window.fitted[0]]
        self.times = np.subtract(views.times, self.origin)
        gaps = np.diff(self.times) if len(views) > 1 else np.array([1 / views.fps])
        self.periods = np.maximum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        self.period = float(np.median(self.periods[window.fitted]))
        padded = np.r_[-np.inf, self.times, np.inf]
        self._unfitted = float(padded[window.fitted.start]), float(padded[window.fitted.stop + 1])
        own = [float(padded[edge : edge + 2].mean()) for edge in (window.own.start, window.own.stop)]
        self._kept = self._unfitted if window.is_bridge else own
        self._min_duration = pick_recipe(views).min_duration
        self._range = self.times[window.fitted[0]] - self.period, self.times[window.fitted[-1]] + self.period

    def max_durations(self, times: Tensor) -> Tensor:
        """The durations beyond which Gaussians would show in frames that this window is not fitted to."""
        return (torch.minimum(times - self._unfitted[0], self._unfitted[1] - times) / _FADED).clamp(1e-6, 1e3)

    def constrain(self, gaussians: Gaussians) -> None:
        """Clamp their times and durations to the window, in place."""
        gaussians.times.clamp_(*self._range)
        shortest = torch.full_like(gaussians.times, math.log(self._min_duration * self.period))
        gaussians.log_durations.clamp_(shortest, self.max_durations(gaussians.times).log())

    def owns(self, times: Tensor) -> Tensor:
        return (times >= self._kept[0]) & (times < self._kept[1])
