"""The fit of one window: its loop of gradient steps, their learning rates, and the cameras' colour maps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from flex4d.cameras import orbit_camera
from flex4d.fitting.backends.base import Descent, Optimiser, Sample
from flex4d.fitting.backends.numba_optimiser import CpuOptimiser
from flex4d.fitting.backends.torch_optimiser import GpuOptimiser
from flex4d.fitting.data import Target
from flex4d.fitting.density_control import relocate
from flex4d.fitting.init.start import Start
from flex4d.fitting.plan import BETWEEN_SHARE, Plan, Recipe, pick_recipe
from flex4d.fitting.windows import Clock, Window
from flex4d.runtime.devices import send
from flex4d.runtime.progress import Progress
from flex4d.splats.columns import pack
from flex4d.splats.gaussians import Gaussians, concatenate, shapes
from flex4d.splats.raster import rasterise
from flex4d.views import Views

_MIN_ROUND_SAMPLES = 4  # a shorter clip has its frames repeated in each round: neighbours no longer help it along
_ROUGH = 2 / 3  # of the fit, in which steps leave out what hardly shows
_COOLED = 0.05  # of the learning rates, at the end of a cooldown
_REFINEMENTS = 10  # relocations and updates of the active set in a whole fit
_MAX_REFINE_EVERY = 40  # rounds
_RELOCATE_START, _RELOCATE_STOP = 0.1, 0.7  # of the fit
_MIN_SCALE, _MAX_SCALE = 1e-5, 0.05  # of the subject's size
_PRUNE_OPACITY = 0.01
_SHORT_FIT = 300  # rounds; a longer fit can afford to end on smaller steps
_MIN_EXTRA_DECAY = 0.15  # of the learning rates, by the end of the longest fits
_DC_RATE_GAIN = 10  # the base colour's learning rate, over that of the higher harmonics
_COLOUR_MAP_RATE = 4e-3
_COLOUR_MAP_FINAL_SCALE = 0.1  # of that rate, by the end
_COLOUR_MAP_WEIGHT_DECAY = 0.01  # so that a map does not soak up what the splats should explain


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
    clock = Clock(views, window)
    result = start.gaussians
    if plan.steps:
        free, recipe = len(result.means), pick_recipe(views)
        drawn = concatenate([result, *_overlapping(neighbours, clock, window)]).to(device)
        optimiser = _optimiser_for(drawn, free, recipe.descent)
        is_real = [track.real for track in views.tracks.values()] + [False] * bool(start.between)
        rng = np.random.default_rng([seed, window.index])
        _train(optimiser, start, is_real, clock, recipe, plan.steps, rng, report)
        result = optimiser.gaussians.select(slice(free))
    is_kept = clock.owns(result.times) & (result.logit_opacities.sigmoid() > _PRUNE_OPACITY)
    result = result.select(is_kept).to("cpu")
    return result._replace(times=result.times + clock.origin) if len(result.times) else None


def _overlapping(neighbours: Sequence[Gaussians], clock: Clock, window: Window) -> Iterator[Gaussians]:
    """Those of the neighbours' Gaussians that show in the window, in its time."""
    for part in neighbours:
        part = part._replace(times=part.times - clock.origin)
        births, deaths = part.lifetimes()
        yield part.select((deaths >= 0) & (births <= clock.times[window.fitted[-1]]))


def _train(
    optimiser: Optimiser,
    start: Start,
    is_real: Sequence[bool],
    clock: Clock,
    recipe: Recipe,
    rounds: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> None:
    """Each round shows one picture of every frame, and of some moments between them. `is_real` is by camera."""
    device = optimiser.table.device
    trainable = optimiser.gaussians.select(slice(optimiser.free))
    colour_maps = ColourMaps(torch.tensor(is_real, device=device))
    size = start.size
    frames = {float(clock.times[frame]): targets for frame, targets in start.frames.items()}
    samplers = {time: _sampler(targets, recipe.real_share, rng) for time, targets in (frames | start.between).items()}
    round_times = list(frames) * math.ceil(_MIN_ROUND_SAMPLES / len(frames))
    between = _epochs(list(start.between), rng)
    between_count = math.ceil(max(BETWEEN_SHARE, 1 / rounds) * len(start.between))
    refine_every = min(math.ceil(rounds / _REFINEMENTS), _MAX_REFINE_EVERY)
    extra_decay = min(max((_SHORT_FIT / rounds) ** 2, _MIN_EXTRA_DECAY), 1)
    for number in range(rounds):
        done = number / rounds
        report(done)
        if number % refine_every == 0:
            if _RELOCATE_START <= done < _RELOCATE_STOP:
                relocate(optimiser, rng, math.ceil(optimiser.free * refine_every / rounds))
            clock.constrain(trainable)
            trainable.log_scales.clamp_(math.log(_MIN_SCALE * size), math.log(_MAX_SCALE * size))
            optimiser.update_active_set(list(samplers))
        times = rng.permutation([*round_times, *islice(between, between_count)]).tolist()
        samples = [Sample(time, next(samplers[time])) for time in times]
        cameras = send([sample.target.index for sample in samples], device, torch.long)
        backdrops = send(rng.random((len(samples), 3)), device)
        rates = _learning_rates(trainable, size, clock.period, done, recipe.rate_gains) * extra_decay**done
        if 1 - done < recipe.cooldown:
            rates *= max((1 - done) / recipe.cooldown, _COOLED)
        d_maps = optimiser.step(samples, colour_maps[cameras], backdrops, rates, rough=done < _ROUGH)
        colour_maps.step(cameras, d_maps, _COLOUR_MAP_FINAL_SCALE**done)
    clock.constrain(trainable)
    report(1)


def _optimiser_for(gaussians: Gaussians, free: int, descent: Descent) -> Optimiser:
    return (GpuOptimiser if gaussians.means.is_cuda else CpuOptimiser)(gaussians, free, descent)


def _learning_rates(like: Gaussians, size: float, period: float, done: float, gains: Mapping[str, float]) -> Tensor:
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
    rates = {name: rate * gains.get(name, 1) for name, rate in rates.items()}
    row = Gaussians(**{name: torch.full(shape, rates[name]) for name, shape in shapes(1, like.sh.shape[1]).items()})
    row.sh[:, 0] *= _DC_RATE_GAIN
    return send(pack(row)[0], like.sh.device)


def _sampler(targets: Sequence[Target], real_share: float, rng: np.random.Generator) -> Iterator[Target]:
    """A frame's targets, in endless shuffled epochs in which the real ones come up more often."""
    is_real = np.array([target.is_real for target in targets])
    real_repeats = 1
    if 0 < is_real.mean() < 1:
        real_repeats = max(2, round(real_share / (1 - real_share) * (~is_real).sum() / is_real.sum()))
    epoch = np.repeat(np.arange(len(targets)), np.where(is_real, real_repeats, 1))
    return _epochs([targets[index] for index in epoch.tolist()], rng)


def _epochs[T](items: Sequence[T], rng: np.random.Generator) -> Iterator[T]:
    while items:
        yield from (items[index] for index in rng.permutation(len(items)).tolist())


class ColourMaps:
    """Per-camera affine colour maps, which take up differences in exposure and white balance during the fit only.

    The real cameras' maps average to the identity, so that the actor keeps their colours.
    """

    def __init__(self, is_real: Tensor) -> None:
        anchors = (is_real if is_real.any() else ~is_real).float()[:, None, None]
        self._anchors = anchors / anchors.sum()
        self._identity = torch.eye(3, 4, device=is_real.device)
        self._offsets, self._first, self._second = anchors.new_zeros(3, len(is_real), 3, 4)
        self._steps = torch.zeros_like(anchors)

    def __getitem__(self, cameras: Tensor) -> Tensor:
        """[cameras, 3, 4], applied to colour multiplied by alpha, then alpha."""
        return self._identity - (self._anchors * self._offsets).sum(0) + self._offsets.index_select(0, cameras)

    def step(self, cameras: Tensor, gradients: Tensor, rate_scale: float) -> None:
        """One step of Adam for each camera that is named, however often."""
        is_named = torch.zeros_like(self._steps).index_fill_(0, cameras, 1)
        summed = torch.zeros_like(self._offsets).index_add_(0, cameras, gradients)
        gradient = summed.mul_(1 - self._anchors).add_(self._offsets, alpha=_COLOUR_MAP_WEIGHT_DECAY)
        steps = self._steps.add_(is_named).clamp(min=1)
        first = self._first.lerp_(gradient, 0.1 * is_named) / (1 - 0.9**steps)
        second = self._second.lerp_(gradient.square(), 0.01 * is_named) / (1 - 0.99**steps)
        self._offsets.addcdiv_(first * is_named, second.sqrt_().add_(1e-12), value=-_COLOUR_MAP_RATE * rate_scale)


def warm_up(device: torch.device, progress: Progress) -> None:
    """Load the kernels before the work, so that compiling them shows as progress and a fault shows early."""
    stage = "Loading kernels (compiled once)"
    progress(stage, 0, 0)
    _one_step(device)
    progress(stage, 1, 1)


@cache
def _one_step(device: torch.device) -> None:
    gaussian = Gaussians(*map(torch.ones, shapes(1, 1).values()))
    optimiser = _optimiser_for(gaussian.to(device), 1, Descent())
    camera = orbit_camera(0, 0, 9, width=16)
    colour_maps = torch.eye(3, 4, device=device)[None]
    optimiser.update_active_set([1.0])
    sample = Sample(1.0, Target(0, camera, camera, np.zeros((4, 16, 16), np.uint8), False, True))
    optimiser.step([sample], colour_maps, torch.ones(1, 3, device=device), optimiser.table[0] * 0)
    rasterise(optimiser.gaussians.pose(1), camera)
