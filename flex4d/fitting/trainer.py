"""The loop of gradient steps: which pictures they take, how large they are, and the upkeep between them."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flex4d.fitting.backends.base import Optimiser, Shot, pack
from flex4d.fitting.backends.numba_optimiser import CpuOptimiser
from flex4d.fitting.backends.torch_optimiser import GpuOptimiser
from flex4d.fitting.clock import Clock
from flex4d.fitting.colour_maps import ColourMaps
from flex4d.fitting.data import Target
from flex4d.fitting.density_control import relocate
from flex4d.runtime.devices import send
from flex4d.splats.gaussians import Gaussians, shapes

_FEWEST_FRAMES = 4
"""A shorter clip has its frames repeated in each round: neighbours no longer help it along."""
_UPKEEPS, _STALEST = 10, 40  # relocations and surveys in a whole fit, and the most rounds between two
_BRIEF = 300  # rounds; a longer fit can afford to end on smaller steps
_REAL_SHARE = 0.5  # of the pictures are real cameras', when generated ones outnumber them


def optimiser_for(gaussians: Gaussians, free: int) -> Optimiser:
    return (GpuOptimiser if gaussians.means.is_cuda else CpuOptimiser)(gaussians, free)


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
    return send(pack(row)[0], like.sh.device)


def _turns(targets: Sequence[Target], rng: np.random.Generator) -> Iterator[int]:
    """Indices of a frame's targets, in endless shuffled rounds in which the real ones come up more often."""
    real = np.array([target.is_real for target in targets])
    repeats = max(2, round(_REAL_SHARE / (1 - _REAL_SHARE) * (~real).sum() / real.sum())) if 0 < real.mean() < 1 else 1
    while True:
        yield from rng.permutation(np.repeat(np.arange(len(targets)), np.where(real, repeats, 1))).tolist()


def descend(
    optimiser: Optimiser,
    frames: dict[int, list[Target]],
    is_real: Sequence[bool],
    clock: Clock,
    size: float,
    rounds: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> None:
    """Each round shows one picture of every frame. `is_real` is by camera, and `size` is the subject's in metres."""
    device, free = optimiser.table.device, optimiser.gaussians.select(slice(optimiser.free))
    colours = ColourMaps(torch.tensor(is_real, device=device))
    turns = {frame: _turns(targets, rng) for frame, targets in frames.items()}
    shown, every = list(frames) * math.ceil(_FEWEST_FRAMES / len(frames)), min(math.ceil(rounds / _UPKEEPS), _STALEST)
    settling = min(max((_BRIEF / rounds) ** 2, 0.15), 1)
    for number in range(rounds):
        report(done := number / rounds)
        if number % every == 0:
            if 0.1 <= done < 0.7:
                relocate(optimiser, rng, math.ceil(optimiser.free * every / rounds))
            clock.confine(free)
            free.log_scales.clamp_(math.log(1e-5 * size), math.log(0.05 * size))
            optimiser.survey([float(clock.times[frame]) for frame in frames])
        shots = [Shot(float(clock.times[f]), frames[f][next(turns[f])]) for f in rng.permutation(shown).tolist()]
        cameras = send([shot.target.index for shot in shots], device, torch.long)
        backdrops = send(rng.random((len(shots), 3)), device)
        rates = _rates(free, size, clock.period, done) * settling**done
        colours.descend(cameras, optimiser.step(shots, colours[cameras], backdrops, rates), 0.1**done)
    clock.confine(free)
    report(1)
