"""Fitting one window of frames."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from flex4d.fitting.clock import Clock
from flex4d.fitting.init.start import Start
from flex4d.fitting.plan import Plan, Window
from flex4d.fitting.trainer import descend, optimiser_for
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.views import Views


def fit_window(
    views: Views,
    window: Window,
    start: Start,
    plan: Plan,
    neighbours: Sequence[Gaussians],
    device: torch.device,
    seed: int,
    report: Callable[[float], None],
) -> Gaussians | None:
    """The window's own Gaussians, or None if none are left. `report` takes the share of the work that is done."""
    clock, free, held = Clock(views, window), len(start.gaussians.means), []
    for part in neighbours:
        part = part._replace(times=part.times - clock.zero)
        births, deaths = part.lifetimes()
        held.append(part.select((deaths >= 0) & (births <= clock.times[window.fitted[-1]])))
    optimiser = optimiser_for(concatenate([start.gaussians, *held]).to(device), free)
    is_real, rng = [track.real for track in views.tracks.values()], np.random.default_rng([seed, window.index])
    descend(optimiser, start.frames, is_real, clock, start.size, plan.steps, rng, report)
    result = optimiser.gaussians.select(slice(free))
    result = result.select(clock.owns(result.times) & (result.logit_opacities.sigmoid() > 0.01)).to("cpu")
    return result._replace(times=result.times + clock.zero) if len(result.times) else None
