"""The optimiser for a CPU: an Adam step for each picture, in kernels that touch only the rows alive at its time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flex4d.fitting.backends.base import (
    BETA1,
    BETA2,
    DECAY1,
    DECAY2,
    EPSILON,
    PULL,
    REGULARISATION,
    VISITS,
    Optimiser,
    Shot,
)
from flex4d.fitting.backends.numba_loss import loss_gradients
from flex4d.runtime.kernels import inline, kernel, parallel_kernel
from flex4d.runtime.simd import WIDTH, exp, load, prefetch, share, sqrt, store, transpose
from flex4d.splats.raster.cpu import groups
from flex4d.splats.raster.cpu.groups import SQUARE
from flex4d.splats.raster.cpu.project import MEAN, PEAK, QUAT, SCALE, SH, camera_table, dot, get, get3, put, put3
from flex4d.splats.raster.cpu.tiles import sort_into_tiles

Array = np.ndarray
_MEAN, _VELOCITY, _TIME, _DURATION, _SCALE, _QUAT, _OPACITY = 0, 3, 6, 7, 8, 11, 15  # then harmonics, as in a splat
_ONE, _TINY = np.float32(1), np.float32(1e-20)


@inline
def _pose(table: Array, rows: Array, first: int, time: Any, stored: Array, splats: Array) -> Any:
    """Read sixteen rows into `stored`, and pose them as `splats`.

    Returns the time since their peaks, 1 / their durations, their fades and their peak opacities.
    """
    columns = table.shape[1]
    for k in range(WIDTH):
        at, later = rows[min(first + k, len(rows) - 1)] * columns, rows[min(first + k + WIDTH, len(rows) - 1)] * columns
        put(stored, k, load(table, at))
        prefetch(table, later)
        for column in range(SH, columns, WIDTH):
            put(splats, column + k, load(table, at + column))
            prefetch(table, later + column)
    transpose(stored, 0, stored, 0)
    for column in range(SH, columns, WIDTH):
        transpose(splats, column * WIDTH, splats, column * WIDTH)
    since, haste = time - get(stored, _TIME), exp(0 - get(stored, _DURATION))
    fade, peak = exp(since * since * haste * haste * -0.5), 1 / (1 + exp(0 - get(stored, _OPACITY)))
    put(splats, PEAK, peak * fade)
    for k in range(3):
        put(splats, MEAN + k, get(stored, _MEAN + k) + get(stored, _VELOCITY + k) * since)
        put(splats, SCALE + k, exp(get(stored, _SCALE + k)))
    for k in range(4):
        put(splats, QUAT + k, get(stored, _QUAT + k))
    return since, haste, fade, peak


@inline
def _unpose(stored: Array, splats: Array, pose: Any, weight: Any, d_splats: Array) -> None:
    """Turn the first sixteen columns of a group's gradients into those of the stored values."""
    (since, haste, fade, peak), d_mean, d_peak = pose, get3(d_splats, MEAN), get(d_splats, PEAK)
    d_quat, d_scale = (get(d_splats, QUAT), get3(d_splats, QUAT + 1)), get3(d_splats, SCALE)
    d_time = d_peak * peak * fade * since * haste * haste
    put(d_splats, _TIME, d_time - dot(d_mean, get3(stored, _VELOCITY)))
    put(d_splats, _DURATION, d_time * since)
    put(d_splats, _OPACITY, (d_peak + weight) * fade * peak * (1 - peak))
    put(d_splats, _QUAT, d_quat[0])
    put3(d_splats, _QUAT + 1, d_quat[1])
    for k in range(3):
        put(d_splats, _VELOCITY + k, d_mean[k] * since)
        put(d_splats, _SCALE + k, d_scale[k] * get(splats, SCALE + k))


@inline
def _adam(state: Any, row: int, gradients: Array, lane: int, rates: Array) -> None:
    table, moments, statistics = state
    decay1 = statistics[row, DECAY1] = max(statistics[row, DECAY1] * np.float32(BETA1), _TINY)
    decay2 = statistics[row, DECAY2] = max(statistics[row, DECAY2] * np.float32(BETA2), _TINY)
    unbias, apart = np.sqrt(_ONE - decay2) / (_ONE - decay1), moments.size // 2
    for column in range(0, table.shape[1], WIDTH):
        slopes, at = get(gradients, column + lane), np.int64(row) * table.shape[1] + column
        first = load(moments, at) * BETA1 + (slopes * (1 - BETA1) + 1e-30)  # never denormal, which is slow
        second = load(moments, apart + at) * BETA2 + (slopes * slopes * (1 - BETA2) + 1e-36)
        store(moments, at, first)
        store(moments, apart + at, second)
        store(table, at, load(table, at) - load(rates, column) * unbias * first / (sqrt(second) + EPSILON))


@kernel
def _project_rows(table: Array, rows: Array, view: Any, ellipses: Array, own: Array, start: int, stop: int) -> None:
    (time, camera, coefficients), stored, splats = view, own[0], own[1]
    for first in range(start, stop, WIDTH):
        _pose(table, rows, first, time, stored, splats)
        groups.forward(splats, coefficients, camera, stored, ellipses, first)


@kernel
def _descend_rows(
    state: Any, rows: Array, view: Any, tiles: Any, d_slots: Array, rates: Array, own: Array, start: int, stop: int
) -> None:
    (table, moments, statistics), (time, camera, coefficients) = state, view
    stored, splats, d_splats = own[0], own[1], own[2]
    spares, weight = (own[3], own[4]), np.float32(REGULARISATION / len(rows))
    mine = rows[:stop]  # the rows beyond are another thread's to change
    for first in range(start, stop, WIDTH):
        for row in mine[first : first + WIDTH]:
            for at in range(row * table.shape[1], (row + 1) * table.shape[1], WIDTH):
                prefetch(moments, at)
                prefetch(moments, moments.size // 2 + at)
        pose = _pose(table, mine, first, time, stored, splats)
        d_splats[SH * WIDTH + 3 * coefficients * WIDTH : table.shape[1] * WIDTH] = 0
        groups.backward(splats, coefficients, camera, spares, tiles, d_slots, first, d_splats)
        _unpose(stored, splats, pose, weight, d_splats)
        put(stored, PULL, sqrt(dot(get3(d_splats, _MEAN), get3(d_splats, _MEAN))))
        put(stored, VISITS, pose[2])
        for at in range(0, table.shape[1] * WIDTH, SQUARE):
            transpose(d_splats, at, d_splats, at)
        for lane in range(min(WIDTH, stop - first)):
            row = np.uint64(rows[first + lane])
            statistics[row, PULL] += stored[PULL * WIDTH + lane]
            statistics[row, VISITS] += stored[VISITS * WIDTH + lane]
            _adam(state, row, d_splats, lane, rates)


@parallel_kernel
def _project(table: Array, rows: Array, view: Any, ellipses: Array, spare: Array) -> None:
    for thread in prange(len(spare)):
        start, stop = share(len(rows), thread, len(spare))
        _project_rows(table, rows, view, ellipses, spare[thread], start, stop)


@parallel_kernel
def _descend(
    state: Any, rows: Array, free: int, view: Any, tiles: Any, d_slots: Array, rates: Array, spare: Array
) -> None:
    for thread in prange(len(spare)):
        start, stop = share(free, thread, len(spare))
        _descend_rows(state, rows, view, tiles, d_slots, rates, spare[thread], start, stop)


class CpuOptimiser(Optimiser):
    def survey(self, times: Sequence[float]) -> None:
        self._rows = dict(zip(times, map(np.flatnonzero, self.alive(times).numpy()), strict=True))

    def step(self, shots: Sequence[Shot], colour_maps: Tensor, backdrops: Tensor, rates: Tensor) -> Tensor:
        state, threads = (self.table.numpy(), self.moments.numpy(), self.statistics.numpy()), torch.get_num_threads()
        spare, d_maps = groups.new_groups(threads), np.zeros((len(shots), 3, 4), np.float32)
        for (time, target), colour_map, backdrop, d_map in zip(
            shots, colour_maps.numpy(), backdrops.numpy(), d_maps, strict=True
        ):
            if len(rows := self._rows[time]):
                view = np.float32(time), camera_table(target.camera), self.coefficients
                ellipses = groups.new_rows(len(rows))
                _project(state[0], rows, view, ellipses, spare)
                tiles = sort_into_tiles(ellipses, target.camera, threads)
                d_slots = groups.new_rows(len(tiles.pairs))
                d_map[:] = loss_gradients(tiles, target.pixels, colour_map, backdrop, d_slots, threads)
                _descend(state, rows, rows.searchsorted(self.free), view, tiles, d_slots, rates.numpy(), spare)
        return torch.from_numpy(d_maps)
