"""Fitting one window of frames."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from flex4d.splats.fit.clock import Clock
from flex4d.splats.fit.descent import descend, optimiser_for
from flex4d.splats.fit.hidden import mark_hidden
from flex4d.splats.fit.hull import hull_points
from flex4d.splats.fit.plan import Plan, Window
from flex4d.splats.fit.seeds import seed_gaussians
from flex4d.splats.fit.targets import Target, load_frame
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.views import Views
from flex4d.views.threads import ahead, thread_count

_SPARE = 0.3  # dead Gaussians to begin with, for relocation to put to use, as a share of the seeds


def fit_window(
    views: Views,
    window: Window,
    plan: Plan,
    neighbours: Sequence[Gaussians],
    device: torch.device,
    seed: int,
    report: Callable[[float], None],
) -> Gaussians | None:
    """The window's own Gaussians, or None if it shows nothing. `report` takes the share of the work that is done."""
    clock, frames, seeds = Clock(views, window), {}, []
    for frame in window.fitted:
        frames[frame] = load_frame(views, frame, plan.side)
        report(0.1 * len(frames) / len(window.fitted))
    with ahead(lambda f: _prepare(views, window, frames, f, plan, clock, seed), frames, thread_count()) as prepared:
        for done, part in enumerate(prepared, 1):
            seeds += [part] if part else []
            report(0.1 + 0.1 * done / len(frames))
    if not seeds:
        return None
    start = concatenate(seeds)
    size = float(np.median([np.ptp(part.means.numpy(), axis=0).max() for part in seeds])) + 1e-6
    spare = start.select(torch.zeros(int(_SPARE * len(start.means)), dtype=torch.long))
    spare.logit_opacities.fill_(-20)
    free = len(start.means) + len(spare.means)
    held = []
    for part in neighbours:
        part = part._replace(times=part.times - clock.zero)
        births, deaths = part.lifetimes()
        held.append(part.select((deaths >= 0) & (births <= clock.times[window.fitted[-1]])))
    optimiser = optimiser_for(concatenate([start, spare, *held]).to(device), free)
    is_real, rng = [track.real for track in views.tracks.values()], np.random.default_rng([seed, window.index])
    descend(optimiser, frames, is_real, clock, size, plan.steps, rng, lambda done: report(0.2 + 0.8 * done))
    result = optimiser.gaussians.select(slice(free))
    result = result.select(clock.owns(result.times) & (result.logit_opacities.sigmoid() > 0.01)).to("cpu")
    return result._replace(times=result.times + clock.zero) if len(result.times) else None


def _prepare(
    views: Views, window: Window, frames: dict[int, list[Target]], frame: int, plan: Plan, clock: Clock, seed: int
) -> Gaussians | None:
    """A frame's first Gaussians, if this window supplies them. Also marks what hides the subject in its pictures."""
    surface, seeds = views.points(frame), None
    # A hull lies too far from the true surface to carry a picture's pixels.
    references = [target for target in frames[frame] if surface and target.is_real]
    if frame in (window.own if window.is_bridge else window.fitted):
        points = surface or hull_points(frames, frame, views.times, 2 * plan.density)
        if points is not None and len(points.positions):
            time, period = clock.times[frame], clock.periods[frame]
            # Near the clip's ends a lasting Gaussian has no like ones beyond it to make up the numbers.
            ends = min(time - clock.times[0], clock.times[-1] - time) + period
            longest = min(float(clock.longest(torch.tensor(time))), ends / 2)
            rng = np.random.default_rng([seed, window.index, frame])
            seeds = seed_gaussians(points, references, time, period, longest, plan, rng)
    if surface:
        for target in references:
            mark_hidden(surface, target)
    return seeds
