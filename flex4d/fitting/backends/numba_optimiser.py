"""The optimiser for a CPU: an Adam step for each picture, in kernels that touch only the rows alive at its time."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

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
    GRADIENT_SUM,
    VISITS,
    Descent,
    Optimiser,
    Sample,
)
from flex4d.fitting.backends.block_sampling import BlockSampler
from flex4d.fitting.backends.numba_loss import Objective, loss_gradients
from flex4d.fitting.data import Target
from flex4d.runtime.kernels import inline, kernel, kernel_threads, parallel_kernel
from flex4d.runtime.simd import BLOCK, WIDTH, exp, load, prefetch, sqrt, store, thread_range, transpose
from flex4d.splats.columns import DURATION, MEAN, OPACITY, QUAT, SCALE, SH, TIME, VELOCITY
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster.cpu import groups
from flex4d.splats.raster.cpu.groups import SQUARE
from flex4d.splats.raster.cpu.project import camera_table, dot, get, get3, put
from flex4d.splats.raster.cpu.tiles import sort_into_tiles
from flex4d.splats.splats import MIN_OPACITY

Array = np.ndarray
_ONE, _TINY = np.float32(1), np.float32(1e-20)
# By whether a step is rough: the faintest alpha that is drawn, and the transmittance at which a block is done.
_CUTOFFS = {False: (MIN_OPACITY, 0.01), True: (0.025, 0.03)}
_SAMPLED_ROWS = 1024  # from which the mean gradient is estimated


class Update(NamedTuple):
    rates: Array
    epsilons: Array
    """For each column, as the rates are."""
    regularisation: np.float32


@inline
def _pose(table: Array, rows: Array, first: int, time: Any, stored: Array, splats: Array) -> Any:
    """Read sixteen rows into `stored`, and pose them as `splats`.

    Returns the time elapsed after their peaks, 1 / their durations, their fades and their peak opacities.
    """
    columns = table.shape[1]
    for k in range(WIDTH):
        at = rows[min(first + k, len(rows) - 1)] * columns
        upcoming = rows[min(first + k + WIDTH, len(rows) - 1)] * columns
        put(stored, k, load(table, at))
        prefetch(table, upcoming)
        for column in range(SH, columns, WIDTH):
            put(splats, column + k, load(table, at + column))
            prefetch(table, upcoming + column)
    transpose(stored, 0, stored, 0)
    for column in range(SH, columns, WIDTH):
        transpose(splats, column * WIDTH, splats, column * WIDTH)
    elapsed = time - get(stored, TIME)
    inverse_duration = exp(0 - get(stored, DURATION))
    fade = exp(elapsed * elapsed * inverse_duration * inverse_duration * -0.5)
    peak = 1 / (1 + exp(0 - get(stored, OPACITY)))
    put(splats, OPACITY, peak * fade)
    for k in range(3):
        put(splats, MEAN + k, get(stored, MEAN + k) + get(stored, VELOCITY + k) * elapsed)
        put(splats, SCALE + k, exp(get(stored, SCALE + k)))
    for k in range(4):
        put(splats, QUAT + k, get(stored, QUAT + k))
    return elapsed, inverse_duration, fade, peak


@inline
def _pose_backward(stored: Array, splats: Array, pose: Any, regularisation: Any, d_splats: Array) -> None:
    """Turn a group's gradients into those of the stored values. Means, rotations and harmonics need no change."""
    elapsed, inverse_duration, fade, peak = pose
    d_mean = get3(d_splats, MEAN)
    d_opacity = get(d_splats, OPACITY)
    d_scale = get3(d_splats, SCALE)
    d_time = d_opacity * peak * fade * elapsed * inverse_duration * inverse_duration
    put(d_splats, TIME, d_time - dot(d_mean, get3(stored, VELOCITY)))
    put(d_splats, DURATION, d_time * elapsed)
    put(d_splats, OPACITY, (d_opacity + regularisation) * fade * peak * (1 - peak))
    for k in range(3):
        put(d_splats, VELOCITY + k, d_mean[k] * elapsed)
        put(d_splats, SCALE + k, d_scale[k] * get(splats, SCALE + k))


@inline
def _adam(state: Any, row: int, gradients: Array, lane: int, update: Update) -> None:
    table, moments, statistics = state
    decay1 = statistics[row, DECAY1] = max(statistics[row, DECAY1] * np.float32(BETA1), _TINY)
    decay2 = statistics[row, DECAY2] = max(statistics[row, DECAY2] * np.float32(BETA2), _TINY)
    second_bias = np.sqrt(_ONE - decay2)
    bias_correction = second_bias / (_ONE - decay1)
    second_offset = moments.size // 2
    for column in range(0, table.shape[1], WIDTH):
        gradient = get(gradients, column + lane)
        at = np.int64(row) * table.shape[1] + column
        first = load(moments, at) * BETA1 + (gradient * (1 - BETA1) + 1e-30)  # never denormal, which is slow
        second = load(moments, second_offset + at) * BETA2 + (gradient * gradient * (1 - BETA2) + 1e-36)
        store(moments, at, first)
        store(moments, second_offset + at, second)
        size = sqrt(second) + load(update.epsilons, column) * second_bias
        store(table, at, load(table, at) - load(update.rates, column) * bias_correction * first / size)


@kernel
def _project_rows(
    table: Array, rows: Array, view: Any, ellipses: Array, workspace: Array, start: int, stop: int
) -> None:
    time, camera, coefficients = view
    stored = workspace[0]
    splats = workspace[1]
    for first in range(start, stop, WIDTH):
        _pose(table, rows, first, time, stored, splats)
        groups.forward(splats, coefficients, camera, stored, ellipses, first)


@kernel
def _update_rows(
    state: Any,
    rows: Array,
    view: Any,
    tiles: Any,
    d_slots: Array,
    update: Update,
    workspace: Array,
    start: int,
    stop: int,
) -> None:
    table, moments, statistics = state
    time, camera, coefficients = view
    stored, splats, d_splats = workspace[0], workspace[1], workspace[2]
    scratches = workspace[3], workspace[4]
    regularisation = update.regularisation / np.float32(len(rows))
    own_rows = rows[:stop]  # the rows beyond are another thread's to change
    for first in range(start, stop, WIDTH):
        for row in own_rows[first : first + WIDTH]:
            for at in range(row * table.shape[1], (row + 1) * table.shape[1], WIDTH):
                prefetch(moments, at)
                prefetch(moments, moments.size // 2 + at)
        pose = _pose(table, own_rows, first, time, stored, splats)
        d_splats[SH * WIDTH + 3 * coefficients * WIDTH : table.shape[1] * WIDTH] = 0
        groups.backward(splats, coefficients, camera, scratches, tiles, d_slots, first, d_splats)
        _pose_backward(stored, splats, pose, regularisation, d_splats)
        put(stored, GRADIENT_SUM, sqrt(dot(get3(d_splats, MEAN), get3(d_splats, MEAN))))
        put(stored, VISITS, pose[2])
        for at in range(0, table.shape[1] * WIDTH, SQUARE):
            transpose(d_splats, at, d_splats, at)
        for lane in range(min(WIDTH, stop - first)):
            row = np.uint64(rows[first + lane])
            statistics[row, GRADIENT_SUM] += stored[GRADIENT_SUM * WIDTH + lane]
            statistics[row, VISITS] += stored[VISITS * WIDTH + lane]
            _adam(state, row, d_splats, lane, update)


@parallel_kernel
def _project(table: Array, rows: Array, view: Any, ellipses: Array, scratch: Array) -> None:
    for thread in prange(len(scratch)):
        start, stop = thread_range(len(rows), thread, len(scratch))
        _project_rows(table, rows, view, ellipses, scratch[thread], start, stop)


@parallel_kernel
def _update(
    state: Any, rows: Array, free: int, view: Any, tiles: Any, d_slots: Array, update: Update, scratch: Array
) -> None:
    for thread in prange(len(scratch)):
        start, stop = thread_range(free, thread, len(scratch))
        _update_rows(state, rows, view, tiles, d_slots, update, scratch[thread], start, stop)


class CpuOptimiser(Optimiser):
    def __init__(self, gaussians: Gaussians, free: int, descent: Descent = Descent()) -> None:
        super().__init__(gaussians, free, descent)
        self._samplers: dict[Target, BlockSampler] = {}

    def update_active_set(self, times: Sequence[float]) -> None:
        births, deaths = (edges.numpy() for edges in self.gaussians.lifetimes())
        self.rows_at = cache(lambda time: np.flatnonzero((births <= time) & (time <= deaths)))

    def step(
        self, samples: Sequence[Sample], colour_maps: Tensor, backdrops: Tensor, rates: Tensor, *, rough: bool = False
    ) -> Tensor:
        state = self.table.numpy(), self.moments.numpy(), self.statistics.numpy()
        threads = kernel_threads()
        scratch = groups.new_groups(threads)
        faintest, min_transmittance = _CUTOFFS[rough]
        d_maps = np.zeros((len(samples), 3, 4), np.float32)
        for (time, target), colour_map, backdrop, d_map in zip(
            samples, colour_maps.numpy(), backdrops.numpy(), d_maps, strict=True
        ):
            rows = self.rows_at(time)
            if len(rows):
                view = np.float32(time), camera_table(target.camera, faintest), self.coefficients
                ellipses = groups.new_rows(len(rows))
                _project(state[0], rows, view, ellipses, scratch)
                tiles = sort_into_tiles(ellipses, target.camera, threads)
                d_slots = groups.new_rows(len(tiles.pairs))
                blocks = self._blocks(target, len(rows))
                objective = Objective(target.pixels, *blocks, colour_map, backdrop, min_transmittance)
                d_map[:] = loss_gradients(tiles, objective, d_slots, threads)
                update = Update(rates.numpy(), self._epsilons(), np.float32(self.descent.regularisation))
                _update(state, rows, rows.searchsorted(self.free), view, tiles, d_slots, update, scratch)
        return torch.from_numpy(d_maps)

    def _blocks(self, target: Target, gaussians: int) -> tuple[Array, Array]:
        """The weights of a picture's blocks in this step, and where their misses go."""
        if self.descent.blocks is None:
            weights, misses = np.ones((2, target.camera.height // BLOCK, target.camera.width // BLOCK), np.float32)
            return weights, misses
        if target not in self._samplers:
            self._samplers[target] = BlockSampler(target.pixels[3])
        sampler = self._samplers[target]
        return sampler.weights(self.descent.blocks * gaussians), sampler.misses

    def _epsilons(self) -> Array:
        """The very first step that is damped only measures the gradients."""
        sizes = np.ones(self.table.shape[1], np.float32)
        if self.descent.damping:
            sample = slice(None, None, self.free // _SAMPLED_ROWS + 1)
            seconds, biases = self.moments.numpy()[1, sample], 1 - self.statistics.numpy()[sample, DECAY2]
            if biases.any():
                sizes = np.sqrt(seconds[biases > 0] / biases[biases > 0, None]).mean(0)
        return self.descent.damping * sizes + EPSILON
