"""The optimiser's step as two fused kernels. In torch, its many small strided operations outlast the rasteriser."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flex4d.splats.fit.optimiser import BETA1, BETA2, DECAY1, DECAY2, EPSILON, PULL, REGULARISATION, VISITS, Optimiser
from flex4d.splats.gaussians import Gaussians, shapes
from flex4d.splats.lanes import WIDTH, exp, inline, kernel, load, parallel_kernel, share, spread, sqrt, store, total
from flex4d.splats.splats import Splats

Array = np.ndarray
_MEAN, _VELOCITY, _TIME, _DURATION, _SCALE, _QUAT, _OPACITY, _SH = 0, 3, 6, 7, 8, 11, 15, 16
_SIGNS = np.zeros(WIDTH, np.float32)  # one vector exponential gives 1 / duration, the scales and the odds against
_SIGNS[[_DURATION, _OPACITY]], _SIGNS[_SCALE:_QUAT] = -1, 1
_ONE = np.float32(1)


@inline
def _activate(table: Array, row: int, time: Any, powers: Array) -> Any:
    """Fills `powers`. Returns the time since the row's peak, the same in durations, its fade and its peak opacity."""
    store(powers, 0, exp(load(table, row * table.shape[1]) * load(_SIGNS, 0)))
    since = time - table[row, _TIME]
    late = since * powers[_DURATION]
    return since, late, total(exp(spread(late * late) * -0.5) * (1 / WIDTH)), _ONE / (_ONE + powers[_OPACITY])


@kernel
def _pose(
    table: Array,
    rows: Array,
    time: Any,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    sh: Array,
    start: int,
    stop: int,
) -> None:
    powers = np.empty(WIDTH, np.float32)
    for i in range(start, stop):
        row = np.uint64(rows[i])
        since, _, fade, peak = _activate(table, rows[i], time, powers)
        opacities[i] = peak * fade
        for k in range(3):
            means[i, k] = table[row, _MEAN + k] + table[row, _VELOCITY + k] * since
            scales[i, k] = powers[_SCALE + k]
        for k in range(4):
            quats[i, k] = table[row, _QUAT + k]
        for k in range(sh.shape[1]):
            sh[i, k] = table[row, _SH + k]


@kernel
def _descend(
    table: Array,
    moments: Array,
    statistics: Array,
    rows: Array,
    time: Any,
    rates: Array,
    weight: Any,
    d_means: Array,
    d_quats: Array,
    d_scales: Array,
    d_opacities: Array,
    d_sh: Array,
    start: int,
    stop: int,
) -> None:
    columns = table.shape[1]
    powers, gradient = np.empty(WIDTH, np.float32), np.zeros(columns, np.float32)
    for i in range(start, stop):
        row, at = np.uint64(rows[i]), rows[i] * columns
        since, late, fade, peak = _activate(table, rows[i], time, powers)
        d_log_opacity, pull = d_opacities[i] * peak * fade, np.float32(0)
        d_time = d_log_opacity * late * powers[_DURATION]
        for k in range(3):
            slope = d_means[i, k]
            gradient[_MEAN + k], gradient[_VELOCITY + k] = slope, slope * since
            gradient[_SCALE + k] = d_scales[i, k] * powers[_SCALE + k]
            d_time -= slope * table[row, _VELOCITY + k]
            pull += slope * slope
        gradient[_TIME], gradient[_DURATION] = d_time, d_log_opacity * late * late
        gradient[_OPACITY] = (d_opacities[i] + weight) * fade * peak * (_ONE - peak)
        for k in range(4):
            gradient[_QUAT + k] = d_quats[i, k]
        for k in range(d_sh.shape[1]):
            gradient[_SH + k] = d_sh[i, k]
        decay1, decay2 = statistics[row, DECAY1] * np.float32(BETA1), statistics[row, DECAY2] * np.float32(BETA2)
        statistics[row, DECAY1], statistics[row, DECAY2] = (
            max(decay1, np.float32(1e-20)),
            max(decay2, np.float32(1e-20)),
        )
        statistics[row, PULL] += np.sqrt(pull)
        statistics[row, VISITS] += fade
        unbias1, unbias2 = _ONE / (_ONE - decay1), _ONE / (_ONE - decay2)
        for k in range(0, columns, WIDTH):
            slopes = load(gradient, k)
            first = load(moments, 2 * at + k) * BETA1 + (slopes * (1 - BETA1) + 1e-30)  # never denormal, which is slow
            second = load(moments, 2 * at + columns + k) * BETA2 + (slopes * slopes * (1 - BETA2) + 1e-36)
            store(moments, 2 * at + k, first)
            store(moments, 2 * at + columns + k, second)
            store(
                table,
                at + k,
                load(table, at + k) - load(rates, k) * first * unbias1 / (sqrt(second * unbias2) + EPSILON),
            )


@parallel_kernel
def _pose_all(
    table: Array,
    rows: Array,
    time: Any,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    sh: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(rows), thread, threads)
        _pose(table, rows, time, means, quats, scales, opacities, sh, start, stop)


@parallel_kernel
def _descend_all(
    table: Array,
    moments: Array,
    statistics: Array,
    rows: Array,
    time: Any,
    rates: Array,
    weight: Any,
    d_means: Array,
    d_quats: Array,
    d_scales: Array,
    d_opacities: Array,
    d_sh: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(rows), thread, threads)
        _descend(
            table,
            moments,
            statistics,
            rows,
            time,
            rates,
            weight,
            d_means,
            d_quats,
            d_scales,
            d_opacities,
            d_sh,
            start,
            stop,
        )


class CpuOptimiser(Optimiser):
    def pose(self, rows: Tensor, time: float) -> Splats:
        layout = shapes(len(rows), self._coefficients)
        splats = Splats(*(torch.empty(layout[name]) for name in ("means", "quats", "log_scales", "times", "sh")))
        _pose_all(self.table.numpy(), rows.numpy(), np.float32(time), *_arrays(splats), torch.get_num_threads())
        self._rows, self._time, self._splats = rows, time, Splats(*(tensor.requires_grad_() for tensor in splats))
        return self._splats

    def descend(self, rates: Tensor) -> None:
        rows = self._rows.numpy()
        state = self.table.numpy(), self.moments.numpy(), self.statistics.numpy(), rows[: rows.searchsorted(self.free)]
        slopes = _arrays(Splats(*(tensor.grad for tensor in self._splats)))  # type: ignore[arg-type]
        weight = np.float32(REGULARISATION / max(len(rows), 1))
        _descend_all(*state, np.float32(self._time), rates.numpy(), weight, *slopes, torch.get_num_threads())


def optimiser_for(gaussians: Gaussians, free: int) -> Optimiser:
    return (Optimiser if gaussians.means.is_cuda else CpuOptimiser)(gaussians, free)


def _arrays(splats: Splats) -> list[Array]:
    return [tensor.numpy() for tensor in (*splats[:4], splats.sh.flatten(1))]
