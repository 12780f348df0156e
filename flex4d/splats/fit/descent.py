"""The loop of gradient steps: which pictures each one takes, how large it is, and the upkeep between steps."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flex4d.devices import send
from flex4d.splats.fit.clock import Clock
from flex4d.splats.fit.colours import ColourMaps
from flex4d.splats.fit.optimiser import Optimiser, Shot, pack
from flex4d.splats.fit.optimiser_cpu import CpuOptimiser
from flex4d.splats.fit.optimiser_gpu import GpuOptimiser
from flex4d.splats.fit.relocation import relocate
from flex4d.splats.fit.targets import Target
from flex4d.splats.gaussians import Gaussians, shapes

FEWEST_FRAMES = 4
"""A shorter clip is shown as many pictures as one of this length: neighbours no longer help it along."""
_UPKEEPS = 20  # in a whole fit
_VISIT = 2  # steps on one frame in a row, while its Gaussians are in the processor's cache
_REAL_SHARE = 0.4  # of the pictures are real cameras', when generated ones outnumber them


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


def _steps(
    frames: dict[int, list[Target]], clock: Clock, at_once: bool, rng: np.random.Generator
) -> Iterator[list[Shot]]:
    """Endless steps: of a picture from every frame at once, or of one picture each."""
    turns = {frame: _turns(targets, rng) for frame, targets in frames.items()}

    def shot(frame: int) -> Shot:
        return Shot(float(clock.times[frame]), frames[frame][next(turns[frame])])

    while True:
        if at_once:
            yield [shot(frame) for frame in list(frames) * math.ceil(FEWEST_FRAMES / len(frames))]
        else:
            yield from ([shot(frame)] for frame in rng.permutation(list(frames)).repeat(_VISIT).tolist())


def descend(
    optimiser: Optimiser,
    frames: dict[int, list[Target]],
    is_real: Sequence[bool],
    clock: Clock,
    size: float,
    pictures: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> None:
    """Show the optimiser this many pictures. `is_real` is by camera, and `size` is the subject's in metres."""
    device, free = optimiser.table.device, optimiser.gaussians.select(slice(optimiser.free))
    colours, shown, upkeeps = ColourMaps(torch.tensor(is_real, device=device)), 0, 0
    for step, shots in enumerate(_steps(frames, clock, isinstance(optimiser, GpuOptimiser), rng)):
        if (done := shown / pictures) >= 1:
            break
        if done * _UPKEEPS >= upkeeps:
            upkeeps += 1
            if 0.1 < done < 0.7:
                relocate(optimiser, rng, math.ceil(optimiser.free / _UPKEEPS))
            clock.confine(free)
            free.log_scales.clamp_(math.log(1e-5 * size), math.log(0.05 * size))
            optimiser.survey([float(clock.times[frame]) for frame in frames])
        if step % 20 == 0:
            rates = _rates(free, size, clock.period, done)
            report(done)
        cameras = send([shot.target.index for shot in shots], device, torch.long)
        d_colours = optimiser.step(shots, colours[cameras], send(rng.random((len(shots), 3)), device), rates)
        colours.descend(cameras, d_colours, 0.1**done)
        shown += len(shots)
    clock.confine(free)
    report(1)
