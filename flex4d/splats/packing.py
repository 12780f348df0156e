"""A block of Gaussians in about a third of their bytes: rounded finer than a picture shows, and entropy-coded."""

import numpy as np
import torch

from flex4d.splats.formats.fields import spatial_order
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.harmonics import DC
from flex4d.storage.tables import packed_table, quantise, quantise_colours, restored_colours, unpacked_table

_PLACE_STEP = 1 / 24  # of the median Gaussian's longest standard deviation
_TIME_STEP, _BRIEF = 1 / 6, 0.05  # of the duration at this quantile
_LOG_STEP = 0.06  # of a duration's or a scale's logarithm
_TURN_STEP = 1 / 96  # of a quaternion's stereographic projection
_LOGIT_STEP = 0.2
_COLOUR_STEP = 2 / 255 / DC
_WIDTHS = 3, 3, 1, 1, 3, 3, 1  # columns of the fields before the harmonics


def ready_for_table(block: Gaussians, time_step: float, log_step: float) -> tuple[Gaussians, np.ndarray]:
    """The rows along a Morton curve, with their times and durations rounded; and how far each travels in its duration.

    In that order places, paths and colours differ little from the last. The travel is what to round, as a velocity's
    error grows with the time from the peak.
    """
    times = (block.times / time_step).round() * time_step
    block = block._replace(
        means=block.means + block.velocities * (times - block.times)[:, None],
        times=times,
        log_durations=(block.log_durations / log_step).round() * log_step,
    )
    block = block.select(torch.from_numpy(spatial_order(block.means.numpy()).astype(np.int64)))
    return block, (block.velocities * block.log_durations.exp()[:, None]).numpy()


def pack_block(block: Gaussians) -> bytes:
    block = Gaussians(*(field.double() for field in block))
    place_step = _PLACE_STEP * float(block.log_scales.amax(1).median().exp())
    time_step = _TIME_STEP * float(block.log_durations.quantile(_BRIEF).exp())
    block, travels = ready_for_table(block, time_step, _LOG_STEP)
    means, _, times, log_durations, log_scales, quats, logits, sh = (field.numpy() for field in block)
    quats *= np.where(quats[:, :1] < 0, -1, 1) / np.linalg.norm(quats, axis=1, keepdims=True).clip(1e-12)
    return packed_table(
        [
            *quantise(means, place_step, is_delta=True),
            *quantise(travels, place_step, is_delta=True),
            *quantise(times, time_step),
            *quantise(log_durations, _LOG_STEP),
            *quantise(log_scales, _LOG_STEP),
            *quantise(quats[:, 1:] / (1 + quats[:, :1]), _TURN_STEP),
            *quantise(logits, _LOGIT_STEP),
            *quantise_colours(sh, _COLOUR_STEP, is_delta=True),
        ]
    )


def unpack_block(data: bytes, count: int, coefficients: int) -> Gaussians:
    """Raises ValueError unless the data hold that many rows, with that many coefficients of each colour."""
    values = unpacked_table(data, count, sum(_WIDTHS) + 3 * coefficients)
    means, travels, times, log_durations, log_scales, turns, logits, colours = torch.from_numpy(values).split(
        [*_WIDTHS, 3 * coefficients], 1
    )
    quats = torch.cat([1 - turns.square().sum(1, keepdim=True), 2 * turns], 1)
    sh = torch.from_numpy(restored_colours(colours.numpy().reshape(count, coefficients, 3)))
    velocities = travels / log_durations.exp()
    fields = means, velocities, times[:, 0], log_durations[:, 0], log_scales, quats, logits[:, 0], sh
    return Gaussians(*(field.contiguous() for field in fields))
