"""What the fit of a window starts from: its pictures and first Gaussians. All of it is the CPU's work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flex4d.fitting.data import Target, load_frame, mark_occluded
from flex4d.fitting.init.avatar import AvatarSource
from flex4d.fitting.init.carving import carve
from flex4d.fitting.init.hull import hull_points
from flex4d.fitting.init.seeds import seed_gaussians
from flex4d.fitting.plan import Plan, pick_recipe
from flex4d.fitting.windows import Clock, Window
from flex4d.runtime.threads import prefetched, thread_count
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.views import Views

_DEAD_LOGIT = -20
_MAX_SEEDING_THREADS = 8  # more only wait for the GIL


class Start(NamedTuple):
    frames: dict[int, list[Target]]
    between: dict[float, list[Target]]
    """Pictures of moments between the frames, by the window's time. Their camera index is one past the views'."""
    gaussians: Gaussians
    size: float
    """The subject's, in metres."""


def prepare(views: Views, window: Window, plan: Plan, seed: int, report: Callable[[float], None]) -> Start | None:
    """None if the window shows nothing. `report` takes the share of the work that is done."""
    start = (_from_avatar if views.avatar_folder else _from_points)(views, window, plan, seed, report)
    if start is None:
        return None
    seeds = start.gaussians
    spare = seeds.select(torch.zeros(int(pick_recipe(views).spare * len(seeds.means)), dtype=torch.long))
    spare.logit_opacities.fill_(_DEAD_LOGIT)
    return start._replace(gaussians=concatenate([seeds, spare]))


def _from_avatar(views: Views, window: Window, plan: Plan, seed: int, report: Callable[[float], None]) -> Start:
    assert views.avatar_folder
    source = AvatarSource(views.avatar_folder, views, window, plan)
    rng = np.random.default_rng([seed, window.index])
    parts = list(source.lasting_seeds())
    frames: dict[int, list[Target]] = {}
    between: dict[float, list[Target]] = {}
    for frame in window.fitted:
        frames[frame] = source.targets(frame, rng)
        parts += source.brief_seeds(frame, [target for target in frames[frame] if target.is_real])
        if plan.steps:
            between |= source.between(frame, rng)
        report(len(frames) / len(window.fitted))
    seeds = concatenate(parts)
    carve(seeds, frames, Clock(views, window).times)
    return Start(frames, between, seeds, source.size)


def _from_points(views: Views, window: Window, plan: Plan, seed: int, report: Callable[[float], None]) -> Start | None:
    frames = {}
    for frame in window.fitted:
        frames[frame] = load_frame(views, frame, plan.side)
        report(0.5 * len(frames) / len(window.fitted))
    clock = Clock(views, window)
    parts = []

    def seed_frame(frame: int) -> Gaussians | None:
        return _seeds(views, window, frames, frame, plan, clock, seed)

    threads = min(thread_count(), _MAX_SEEDING_THREADS)
    with threadpool_limits(1, "blas"), prefetched(seed_frame, frames, threads) as seeded:
        for done, part in enumerate(seeded, 1):
            if part:
                parts.append(part)
            report(0.5 + 0.5 * done / len(frames))
    if not parts:
        return None
    size = float(np.median([np.ptp(part.means.numpy(), axis=0).max() for part in parts])) + 1e-6
    return Start(frames, {}, concatenate(parts), size)


def _seeds(
    views: Views, window: Window, frames: dict[int, list[Target]], frame: int, plan: Plan, clock: Clock, seed: int
) -> Gaussians | None:
    """A frame's first Gaussians, if this window supplies them. Also marks what hides the subject in its pictures."""
    surface = views.points(frame)
    seeds = None
    # A hull lies too far from the true surface to carry a picture's pixels.
    references = [target for target in frames[frame] if surface and target.is_real]
    if window.seeds(frame):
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
            mark_occluded(surface.positions, target)
    return seeds
