"""Drawing a picture, taking its loss and passing the gradient back, one tile at a time while it is in the cache."""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from flex4d.fitting.backends.torch_loss import (
    ALPHA_WEIGHT,
    C1,
    C2,
    COLOUR_WEIGHT,
    HAZE_WEIGHT,
    HUBER_DELTA,
    SSIM_WEIGHT,
)
from flex4d.fitting.data import is_known
from flex4d.runtime.kernels import inline, kernel, parallel_kernel
from flex4d.runtime.simd import (
    WIDTH,
    aligned,
    broadcast,
    fetch_add,
    load,
    load_block,
    lowest_bit,
    store,
    total,
    where,
)
from flex4d.splats.raster.cpu.blend import SIDE, STATE, blend, blend_backward, block_place, blocks_inside, locate

Array = np.ndarray
_is_known = inline(is_known)


class Objective(NamedTuple):
    """What one picture's loss is taken against."""

    pixels: Array
    weights: Array
    """[rows, columns] of blocks. Those without weight are not drawn."""
    misses: Array
    """Likewise. Gets the root mean square error of each that is drawn."""
    colour_map: Array
    backdrop: Array
    min_transmittance: float
    """What lies behind a block that transmits less than this is left out."""


@inline
def _sign(value: Any) -> Any:
    return where(value > 0, 1, where(value < 0, -1, 0))


@inline
def _huber_gradient(residual: Any) -> Any:
    limited = where(residual > HUBER_DELTA, HUBER_DELTA, where(residual < -HUBER_DELTA, -HUBER_DELTA, residual))
    return limited * (1 / HUBER_DELTA)


@inline
def _mean(value: Any) -> Any:
    return broadcast(total(value)) * (1 / WIDTH)


@inline
def _block_gradient(residual: Any, y: Any) -> Any:
    """The gradient of one block's loss with respect to one channel, given its true value `y`."""
    my, me = _mean(y), _mean(residual)
    mx, dy, de = my + me, y - my, residual - me
    luminance_scale = 1 / (mx * mx + my * my + C1)
    contrast_scale = 1 / (_mean((dy + de) * (dy + de) + dy * dy) + C2)
    # SSIM is (1 − luminance_error) (1 − contrast_error).
    luminance_error = me * me * luminance_scale
    contrast_error = _mean(de * de) * contrast_scale
    d_luminance = (me - luminance_error * mx) * luminance_scale
    d_contrast = (de - contrast_error * (dy + de)) * contrast_scale
    d_ssim = d_luminance * (1 - contrast_error) + d_contrast * (1 - luminance_error)
    return _huber_gradient(residual) * (COLOUR_WEIGHT / 3) + d_ssim * (SSIM_WEIGHT * 2 / 3)


@inline
def _weighted_blocks(tiles: Any, tile: int, weights: Array) -> Any:
    inside, chosen = blocks_inside(tiles, tile), np.int64(0)
    while inside:
        block = np.int64(lowest_bit(inside))
        chosen |= np.int64(weights[block_place(tiles, tile, block)] > 0) << block
        inside = inside & (inside - 1)
    return chosen


@kernel
def _loss_backward(tiles: Any, tile: int, blocks: int, state: Array, objective: Objective, d_map: Array) -> None:
    """Turn the pixels of some blocks in `state` into their gradients, and set `d_map` to the colour map's."""
    pixels, weights, misses, colour_map, backdrop, _ = objective
    plane = pixels[0].size
    stride = pixels.shape[2]
    sums = aligned(12 * WIDTH)
    sums[:] = 0
    while blocks:
        block = lowest_bit(blocks)
        at, pixel = locate(tiles, tile, block, stride)
        blocks = blocks & (blocks - 1)
        place = block_place(tiles, tile, block)
        scale = weights[place] * np.float32(1 / plane)
        r, g, b, a = load(state, at), load(state, at + WIDTH), load(state, at + 2 * WIDTH), load(state, at + 3 * WIDTH)
        true_alpha = load_block(pixels, 3 * plane + pixel, stride) * (1 / 255)
        known = _is_known(load_block(pixels, pixel, stride) * (1 / 255), true_alpha)
        d_r = d_g = d_b = broadcast(0)
        miss = where(known, a - true_alpha, 0)
        squares = miss * miss
        d_a = (_huber_gradient(miss) * ALPHA_WEIGHT + _sign(miss) * HAZE_WEIGHT) * scale
        for c in range(3):
            x = r * colour_map[c, 0] + g * colour_map[c, 1] + b * colour_map[c, 2] + a * colour_map[c, 3] + backdrop[c]
            y = load_block(pixels, c * plane + pixel, stride) * (1 / 255) + (1 - true_alpha) * backdrop[c]
            miss = where(known, x - y, 0)
            squares = squares + miss * miss
            d_x = where(known, _block_gradient(miss, y) * scale, 0)
            d_r, d_g = d_r + d_x * colour_map[c, 0], d_g + d_x * colour_map[c, 1]
            d_b, d_a = d_b + d_x * colour_map[c, 2], d_a + d_x * colour_map[c, 3]
            for k, value in enumerate((r, g, b, a)):
                store(sums, (4 * c + k) * WIDTH, load(sums, (4 * c + k) * WIDTH) + d_x * value)
        misses[place] = np.sqrt(total(squares) / (3 * WIDTH))
        for k, value in enumerate((d_r, d_g, d_b, d_a)):
            store(state, at + k * WIDTH, value)
    for k in range(12):
        d_map[k] = total(load(sums, k * WIDTH))


@kernel
def _tiles(tiles: Any, counter: Array, objective: Objective, d_slots: Array, d_maps: Array) -> None:
    state = aligned(SIDE * SIDE * STATE)
    while True:
        tile = fetch_add(counter, 0)
        if tile >= len(d_maps):
            return
        if tiles.starts[tile + 1] > tiles.starts[tile]:
            blocks = _weighted_blocks(tiles, tile, objective.weights)
            covers, record = blend(tiles, tile, blocks, state, objective.min_transmittance, True)
            _loss_backward(tiles, tile, blocks, state, objective, d_maps[tile])
            blend_backward(tiles, tile, state, covers, record, d_slots)
        else:
            row, column = block_place(tiles, tile, 0)
            objective.misses[row : row + SIDE, column : column + SIDE] = 0


@parallel_kernel
def _all_tiles(tiles: Any, counter: Array, objective: Objective, d_slots: Array, d_maps: Array, threads: int) -> None:
    for _ in prange(threads):
        _tiles(tiles, counter, objective, d_slots, d_maps)


def loss_gradients(tiles: Any, objective: Objective, d_slots: Array, threads: int) -> Array:
    """Fill the slots with the gradients of the loss, averaged over the pixels. Returns the colour map's."""
    colour_map = objective.colour_map.copy()
    d_maps = np.zeros((len(tiles.starts) - 1, 12), np.float32)
    colour_map[:, 3] -= objective.backdrop
    _all_tiles(tiles, np.zeros(1, np.int64), objective._replace(colour_map=colour_map), d_slots, d_maps, threads)
    return d_maps.sum(0).reshape(3, 4)
