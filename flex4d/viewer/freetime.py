"""FreeTimeGS Gaussians as a table of actor.f4d. player/freetime.js reads it."""

from collections.abc import Sequence

import numpy as np

from flex4d.splats.gaussians import Gaussians
from flex4d.splats.packing import ready_for_table
from flex4d.splats.splats import Splats
from flex4d.storage.tables import quantise, table

BYTES_PER_GAUSSIAN = 14
"""Roughly, once deflated."""

_STEPS_PER_FRAME = 32  # of quantised time
_DURATION_STEP = 1 / 16  # of its logarithm
_STEPS_PER_RADIUS = 2048  # of quantised position
_MAX_RADIUS = 1.4  # metres: a group that is spread wider has no coarser detail than one person


def freetime_table(block: Gaussians, radius: float, fps: float) -> list[bytes]:
    """The columns are in the order of the player's texture."""
    time_step = 1 / (_STEPS_PER_FRAME * fps)
    position_step = min(radius, _MAX_RADIUS) / _STEPS_PER_RADIUS
    block = block._replace(log_durations=block.log_durations.clamp(-12, 10))
    block, travels = ready_for_table(block, time_step, _DURATION_STEP)
    fields = (
        (block.times, time_step),
        (travels, 2 * position_step),
        (block.log_durations, _DURATION_STEP),
        (block.log_scales.clamp(min=np.log(position_step / 4)), 1 / 12),
        (block.logit_opacities.sigmoid().sqrt(), 1 / 63),
        (by_largest(block.quats.numpy()), 1 / 31),
        (block.sh[:, 0], 1 / 20),
        (block.sh[:, 1:], 1 / 16),
    )
    columns = [column for values, step in fields for column in quantise(np.asarray(values), step)]
    return table(quantise(block.means.numpy(), position_step, is_delta=True) + columns)


def by_largest(quats: np.ndarray) -> np.ndarray:
    """Quaternions (N, 4) whose largest components are 1: any length will do, and a 1 costs almost nothing."""
    largest = np.take_along_axis(quats, np.abs(quats).argmax(1, keepdims=True), 1).astype(np.float64)
    return quats / np.where(largest == 0, 1, largest)


def visible(block: Gaussians, start: float, end: float) -> Gaussians:
    """Those that show at some time between two."""
    births, deaths = block.lifetimes()
    return block.select((births <= end) & (deaths >= start))


class Timeline:
    """Finds what some blocks of Gaussians show at a time."""

    def __init__(self, blocks: Sequence[Gaussians]) -> None:
        self._blocks = blocks
        lifetimes = [block.lifetimes() for block in blocks]
        self._firsts = np.array([np.fmin.reduce(births.numpy()) for births, _ in lifetimes])
        self._lasts = np.array([np.fmax.reduce(deaths.numpy()) for _, deaths in lifetimes])

    def at(self, time: float) -> list[Splats]:
        indices = np.flatnonzero((self._firsts <= time) & (time <= self._lasts)).tolist()
        return [visible(self._blocks[index], time, time).pose(float(time)) for index in indices]
