"""Fitting one window of frames."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flex4d.splats.fit.colours import ColourMaps
from flex4d.splats.fit.hidden import hidden_pixels
from flex4d.splats.fit.hull import hull_points
from flex4d.splats.fit.loss import loss_gradients
from flex4d.splats.fit.optimiser import Optimiser, pack
from flex4d.splats.fit.optimiser_cpu import optimiser_for
from flex4d.splats.fit.plan import Plan, Window
from flex4d.splats.fit.relocation import relocate
from flex4d.splats.fit.seeds import BRIEFEST, seed_gaussians
from flex4d.splats.fit.targets import Target, load_frame
from flex4d.splats.gaussians import Gaussians, concatenate, shapes
from flex4d.splats.raster import rasterise
from flex4d.views import Views

_RELOCATE_EVERY = 100
_VISIT = 2  # steps on one frame in a row, while its Gaussians are in the processor's cache
_REAL_SHARE = 0.4  # of the steps go to real cameras, when generated ones outnumber them
_FADED = 3.3  # durations from its peak at which a Gaussian is invisible
_FEWEST_FRAMES = 4  # a shorter clip gets the steps of this many: neighbours no longer help it along
_SPARE = 0.3  # dead Gaussians to begin with, for relocation to put to use, as a share of the seeds


def steps_for(window: Window, plan: Plan) -> int:
    return plan.steps * max(len(window.fitted), _FEWEST_FRAMES)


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
    rng, clock = np.random.default_rng([seed, window.index]), _Clock(views, window)
    frames = {}
    for frame in window.fitted:
        frames[frame] = load_frame(views, frame, plan.side)
        report(0.05 * len(frames) / len(window.fitted))
    if not (seeds := list(_seeds(views, window, frames, plan, clock, rng, report))):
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
    _optimise(
        optimiser, views, frames, clock, size, steps_for(window, plan), rng, lambda done: report(0.1 + 0.9 * done)
    )
    result = optimiser.gaussians.select(slice(free)).to("cpu")
    result = result.select(clock.owns(result.times) & (result.logit_opacities.sigmoid() > 0.01))
    return result._replace(times=result.times + clock.zero) if len(result.times) else None


class _Clock:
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


def _seeds(
    views: Views,
    window: Window,
    frames: dict[int, list[Target]],
    plan: Plan,
    clock: _Clock,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Iterator[Gaussians]:
    seeded = window.own if window.is_bridge else window.fitted
    for done, frame in enumerate(seeded, 1):
        points = views.points(frame) or hull_points(frames, frame, views.times, 2 * plan.density)
        if points is not None and len(points.positions):
            time, period = clock.times[frame], clock.periods[frame]
            # Near the clip's ends a lasting Gaussian has no like ones beyond it to make up the numbers.
            ends = min(time - clock.times[0], clock.times[-1] - time) + period
            longest = min(float(clock.longest(torch.tensor(time))), ends / 2)
            # A hull lies too far from the true surface to carry a picture's pixels.
            references = [t for t in frames[frame] if views.point_files and t.is_real]
            yield seed_gaussians(points, references, time, period, longest, plan, rng)
        report(0.05 + 0.05 * done / len(seeded))


def _rates(like: Gaussians, size: float, period: float, done: float) -> Tensor:
    """The learning rate of each column. All decay exponentially; those of position and velocity furthest."""
    rates = {
        "means": 6e-4 * size * 0.03**done,
        "velocities": 6e-4 * size / period * 0.01**done,
        "times": 0.005 * period * 0.4**done,
        "log_durations": 0.005 * 0.4**done,
        "log_scales": 0.05 * 0.4**done,
        "quats": 0.006 * 0.4**done,
        "logit_opacities": 0.08 * 0.4**done,
        "sh": 0.002 * 0.4**done,
    }
    row = Gaussians(**{name: torch.full(shape, rates[name]) for name, shape in shapes(1, like.sh.shape[1]).items()})
    row.sh[:, 0] *= 10
    return pack(row)[0].to(like.sh.device)


def _turns(targets: Sequence[Target], rng: np.random.Generator) -> Iterator[int]:
    """Indices of a frame's targets, in endless shuffled rounds in which the real ones come up more often."""
    real = np.array([target.is_real for target in targets])
    repeats = max(2, round(_REAL_SHARE / (1 - _REAL_SHARE) * (~real).sum() / real.sum())) if 0 < real.mean() < 1 else 1
    while True:
        yield from rng.permutation(np.repeat(np.arange(len(targets)), np.where(real, repeats, 1))).tolist()


def _telling(views: Views, frames: dict[int, list[Target]], device: torch.device) -> dict[tuple[int, int], Tensor]:
    """By frame and camera, where it is not all of them: the pixels that say anything about the subject."""
    found = {}
    for frame, targets in frames.items():
        if surface := views.points(frame):
            for target in targets:
                if target.is_real and (hidden := hidden_pixels(surface, target)) is not None:
                    found[frame, target.index] = torch.from_numpy(~hidden).to(device)
    return found


def _optimise(
    optimiser: Optimiser,
    views: Views,
    frames: dict[int, list[Target]],
    clock: _Clock,
    size: float,
    steps: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> None:
    is_real = np.array([track.real for track in views.tracks.values()])
    colours, free = ColourMaps(is_real), optimiser.gaussians.select(slice(optimiser.free))
    pixels = {
        f: [torch.from_numpy(t.pixels).to(optimiser.table.device) for t in targets] for f, targets in frames.items()
    }
    telling = _telling(views, frames, optimiser.table.device)
    turns = {frame: _turns(targets, rng) for frame, targets in frames.items()}
    order = np.concatenate([rng.permutation(list(frames)) for _ in range(steps // (_VISIT * len(frames)) + 1)])
    for step, frame in enumerate(order.repeat(_VISIT)[:steps].tolist()):
        done, time = step / steps, float(clock.times[frame])
        if step % _RELOCATE_EVERY == 0:
            if 0.1 < done < 0.7:
                relocate(optimiser, rng, math.ceil(optimiser.free * _RELOCATE_EVERY / steps))
            clock.confine(free)
            free.log_scales.clamp_(math.log(1e-5 * size), math.log(0.05 * size))
            births, deaths = optimiser.gaussians.lifetimes()
        if step % _VISIT == 0:
            rows = ((births <= time) & (time <= deaths)).nonzero()[:, 0]
        if step % 20 == 0:
            rates = _rates(free, size, clock.period, done)
            report(done)
        turn = next(turns[frame])
        target = frames[frame][turn]
        image = rasterise(optimiser.pose(rows, time), target.camera)
        d_image, d_colours = loss_gradients(image, pixels[frame][turn], colours[target.index], rng.random(3))
        if (mask := telling.get((frame, target.index))) is not None:
            d_image *= mask
        image.backward(d_image)
        optimiser.descend(rates)
        colours.descend(target.index, d_colours, 0.1**done)
    clock.confine(free)
    report(1)
