"""A block of Gaussians in about a third of their bytes: rounded finer than a picture shows, and entropy-coded."""

import numpy as np
import torch

from flex4d.splats.formats.fields import spatial_order
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.harmonics import DC
from flex4d.storage.tables import packed_table, quantise, unpacked_table

_PLACE_STEP = 1 / 24  # of the median Gaussian's longest standard deviation
_TIME_STEP, _BRIEF = 1 / 6, 0.05  # of the duration at this quantile
_LOG_STEP = 0.06  # of a duration's or a scale's logarithm
_TURN_STEP = 1 / 96  # of a quaternion's stereographic projection
_LOGIT_STEP = 0.2
_COLOUR_STEP = 2 / 255 / DC
_WIDTHS = 3, 3, 1, 1, 3, 3, 1  # columns of the fields before the harmonics


def pack_block(gaussians: Gaussians) -> bytes:
    """The rows go in the order of a Morton curve, so that places, paths and colours differ little from the last."""
    order = spatial_order(gaussians.means.numpy())
    means, velocities, times, log_durations, log_scales, quats, logits, sh = (
        field.numpy()[order].astype(float) for field in gaussians
    )
    place_step = _PLACE_STEP * float(np.exp(np.median(log_scales.max(1))))
    time_step = _TIME_STEP * float(np.exp(np.quantile(log_durations, _BRIEF)))
    delays = np.rint(times / time_step) * time_step - times
    durations = np.exp(np.rint(log_durations / _LOG_STEP) * _LOG_STEP)
    quats *= np.where(quats[:, :1] < 0, -1, 1) / np.linalg.norm(quats, axis=1, keepdims=True).clip(1e-12)
    colours = np.rint(sh / _COLOUR_STEP) * _COLOUR_STEP
    colours[..., ::2] -= colours[..., 1:2]
    return packed_table(
        [
            *quantise(means + velocities * delays[:, None], place_step, is_delta=True),
            *quantise(velocities * durations[:, None], place_step, is_delta=True),
            *quantise(times, time_step),
            *quantise(log_durations, _LOG_STEP),
            *quantise(log_scales, _LOG_STEP),
            *quantise(quats[:, 1:] / (1 + quats[:, :1]), _TURN_STEP),
            *quantise(logits, _LOGIT_STEP),
            *quantise(colours, _COLOUR_STEP, is_delta=True),
        ]
    )


def unpack_block(data: bytes, count: int, coefficients: int) -> Gaussians:
    """Raises ValueError unless the data hold that many rows, with that many coefficients of each colour."""
    values = unpacked_table(data, count, sum(_WIDTHS) + 3 * coefficients)
    means, travels, times, log_durations, log_scales, turns, logits, colours = torch.from_numpy(values).split(
        [*_WIDTHS, 3 * coefficients], 1
    )
    quats = torch.cat([1 - turns.square().sum(1, keepdim=True), 2 * turns], 1)
    sh = colours.reshape(count, coefficients, 3).clone()
    sh[..., ::2] += sh[..., 1:2]
    velocities = travels / log_durations.exp()
    fields = means, velocities, times[:, 0], log_durations[:, 0], log_scales, quats, logits[:, 0], sh
    return Gaussians(*(field.contiguous() for field in fields))
