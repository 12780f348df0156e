"""What the fit of a window starts from: its pictures and first Gaussians. All of it is the CPU's work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from flex4d.fitting.data import Target, load_frame, mark_occluded
from flex4d.fitting.init.hull import hull_points
from flex4d.fitting.init.seeds import seed_gaussians
from flex4d.fitting.plan import Plan
from flex4d.fitting.windows import Clock, Window
from flex4d.runtime.threads import prefetched, thread_count
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.views import Views

_SPARE = 0.3  # dead Gaussians to begin with, for relocation to put to use, as a share of the seeds
_DEAD_LOGIT = -20


class Start(NamedTuple):
    frames: dict[int, list[Target]]
    gaussians: Gaussians
    size: float
    """The subject's, in metres."""


def prepare(views: Views, window: Window, plan: Plan, seed: int, report: Callable[[float], None]) -> Start | None:
    """None if the window shows nothing. `report` takes the share of the work that is done."""
    clock = Clock(views, window)
    frames = {}
    parts = []
    for frame in window.fitted:
        frames[frame] = load_frame(views, frame, plan.side)
        report(0.5 * len(frames) / len(window.fitted))

    def seed_frame(frame: int) -> Gaussians | None:
        return _seeds(views, window, frames, frame, plan, clock, seed)

    with prefetched(seed_frame, frames, thread_count()) as seeded:
        for done, part in enumerate(seeded, 1):
            if part:
                parts.append(part)
            report(0.5 + 0.5 * done / len(frames))
    if not parts:
        return None
    seeds = concatenate(parts)
    size = float(np.median([np.ptp(part.means.numpy(), axis=0).max() for part in parts])) + 1e-6
    spare = seeds.select(torch.zeros(int(_SPARE * len(seeds.means)), dtype=torch.long))
    spare.logit_opacities.fill_(_DEAD_LOGIT)
    return Start(frames, concatenate([seeds, spare]), size)


def _seeds(
    views: Views, window: Window, frames: dict[int, list[Target]], frame: int, plan: Plan, clock: Clock, seed: int
) -> Gaussians | None:
    """A frame's first Gaussians, if this window supplies them. Also marks what hides the subject in its pictures."""
    surface = views.points(frame)
    seeds = None
    # A hull lies too far from the true surface to carry a picture's pixels.
    references = [target for target in frames[frame] if surface and target.is_real]
    if frame in (window.own if window.is_bridge else window.fitted):
        points = surface or hull_points(frames, frame, views.times, 2 * plan.density)
        if points is not None and len(points.positions):
            time = clock.times[frame]
            period = clock.periods[frame]
            # Near the clip's ends a lasting Gaussian has no like ones beyond it to make up the numbers.
            ends = min(time - clock.times[0], clock.times[-1] - time) + period
            longest = min(float(clock.max_durations(torch.tensor(time))), ends / 2)
            rng = np.random.default_rng([seed, window.index, frame])
            seeds = seed_gaussians(points, references, time, period, longest, plan, rng)
    if surface:
        for target in references:
            mark_occluded(surface, target)
    return seeds
