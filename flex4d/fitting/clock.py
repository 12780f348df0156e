"""The times within a window, and the limits that they set on its Gaussians."""

import math

import numpy as np
import torch
from torch import Tensor

from flex4d.fitting.init.seeds import BRIEFEST
from flex4d.fitting.plan import Window
from flex4d.splats.gaussians import Gaussians
from flex4d.views import Views

_FADED = 3.3  # durations from its peak at which a Gaussian is invisible


class Clock:
    """A window's times. They count from its first frame, as float32 could not take small steps late in a long clip."""

    def __init__(self, views: Views, window: Window) -> None:
        self.zero = views.times[window.fitted[0]]
        self.times = np.subtract(views.times, self.zero)
        gaps = np.diff(self.times) if len(views) > 1 else np.array([1 / views.fps])
        self.periods = np.maximum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        self.period = float(np.median(self.periods[window.fitted]))
        padded = np.r_[-np.inf, self.times, np.inf]
        self._unfitted = float(padded[window.fitted.start]), float(padded[window.fitted.stop + 1])
        own = [float(padded[edge : edge + 2].mean()) for edge in (window.own.start, window.own.stop)]
        self._kept = self._unfitted if window.is_bridge else own
        self._range = self.times[window.fitted[0]] - self.period, self.times[window.fitted[-1]] + self.period

    def longest(self, times: Tensor) -> Tensor:
        """The durations beyond which Gaussians would show in frames that this window is not fitted to."""
        return (torch.minimum(times - self._unfitted[0], self._unfitted[1] - times) / _FADED).clamp(1e-6, 1e3)

    def confine(self, gaussians: Gaussians) -> None:
        gaussians.times.clamp_(*self._range)
        shortest = torch.full_like(gaussians.times, math.log(BRIEFEST * self.period))
        gaussians.log_durations.clamp_(shortest, self.longest(gaussians.times).log())

    def owns(self, times: Tensor) -> Tensor:
        return (times >= self._kept[0]) & (times < self._kept[1])
