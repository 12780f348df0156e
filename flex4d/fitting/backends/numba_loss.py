"""Drawing a picture, taking its loss and passing the gradient back, one tile at a time while it is in the cache."""

from typing import Any

import numpy as np
from numba import prange

from flex4d.fitting import data as targets
from flex4d.fitting.backends.torch_loss import ALPHA_WEIGHT, C1, C2, L1_WEIGHT, SSIM_WEIGHT
from flex4d.runtime.kernels import inline, kernel, parallel_kernel
from flex4d.runtime.simd import WIDTH, aligned, claim, load, load_block, lowest_bit, spread, store, total, where
from flex4d.splats.raster.cpu.blend import SIDE, STATE, blend, blend_backward, blocks_inside, locate

Array = np.ndarray
_DARK = 0.003  # what lies behind a block that lets through less light than this is left out
_is_known = inline(targets.is_known)


@inline
def _sign(value: Any) -> Any:
    return where(value > 0, 1, where(value < 0, -1, 0))


@inline
def _mean(value: Any) -> Any:
    return spread(total(value)) * (1 / WIDTH)


@inline
def _pull(miss: Any, y: Any) -> Any:
    """The gradient of one block's loss with respect to one channel, which is `miss` away from the true `y`."""
    my, me = _mean(y), _mean(miss)
    mx, dy, de = my + me, y - my, miss - me
    brightness, contrast = 1 / (mx * mx + my * my + C1), 1 / (_mean((dy + de) * (dy + de) + dy * dy) + C2)
    dimming, blurring = me * me * brightness, _mean(de * de) * contrast  # SSIM is (1 − dimming) (1 − blurring)
    by_mean, by_spread = (me - dimming * mx) * brightness, (de - blurring * (dy + de)) * contrast
    return _sign(miss) * (L1_WEIGHT / 3) + (by_mean * (1 - blurring) + by_spread * (1 - dimming)) * (
        SSIM_WEIGHT * 2 / 3
    )


@kernel
def _take_loss(tiles: Any, tile: int, state: Array, pixels: Array, mixes: Array, backdrop: Array, d_mix: Array) -> None:
    """Turn a tile's pixels in `state` into their gradients, and set `d_mix` to the colour map's."""
    plane, stride, blocks = pixels[0].size, pixels.shape[2], blocks_inside(tiles, tile)
    sums, scale = aligned(12 * WIDTH), np.float32(1 / plane)
    sums[:] = 0
    while blocks:
        (at, pixel), blocks = locate(tiles, tile, lowest_bit(blocks), stride), blocks & (blocks - 1)
        r, g, b, a = load(state, at), load(state, at + WIDTH), load(state, at + 2 * WIDTH), load(state, at + 3 * WIDTH)
        true_alpha = load_block(pixels, 3 * plane + pixel, stride) * (1 / 255)
        known = _is_known(load_block(pixels, pixel, stride) * (1 / 255), true_alpha)
        d_r = d_g = d_b = spread(0)
        d_a = where(known, _sign(a - true_alpha) * ALPHA_WEIGHT * scale, 0)
        for c in range(3):
            x = r * mixes[c, 0] + g * mixes[c, 1] + b * mixes[c, 2] + a * mixes[c, 3] + backdrop[c]
            y = load_block(pixels, c * plane + pixel, stride) * (1 / 255) + (1 - true_alpha) * backdrop[c]
            pull = where(known, _pull(where(known, x - y, 0), y) * scale, 0)
            d_r, d_g = d_r + pull * mixes[c, 0], d_g + pull * mixes[c, 1]
            d_b, d_a = d_b + pull * mixes[c, 2], d_a + pull * mixes[c, 3]
            for k, value in enumerate((r, g, b, a)):
                store(sums, (4 * c + k) * WIDTH, load(sums, (4 * c + k) * WIDTH) + pull * value)
        for k, value in enumerate((d_r, d_g, d_b, d_a)):
            store(state, at + k * WIDTH, value)
    for k in range(12):
        d_mix[k] = total(load(sums, k * WIDTH))


@kernel
def _tiles(
    tiles: Any, counter: Array, pixels: Array, mixes: Array, backdrop: Array, d_slots: Array, d_mixes: Array
) -> None:
    state = aligned(SIDE * SIDE * STATE)
    while True:
        tile = claim(counter, 0)
        if tile >= len(d_mixes):
            return
        if tiles.starts[tile + 1] > tiles.starts[tile]:
            covers, record = blend(tiles, tile, state, _DARK, True)
            _take_loss(tiles, tile, state, pixels, mixes, backdrop, d_mixes[tile])
            blend_backward(tiles, tile, state, covers, record, d_slots)


@parallel_kernel
def _all_tiles(
    tiles: Any,
    counter: Array,
    pixels: Array,
    mixes: Array,
    backdrop: Array,
    d_slots: Array,
    d_mixes: Array,
    threads: int,
) -> None:
    for _ in prange(threads):
        _tiles(tiles, counter, pixels, mixes, backdrop, d_slots, d_mixes)


def loss_gradients(
    tiles: Any, pixels: Array, colour_map: Array, backdrop: Array, d_slots: Array, threads: int
) -> Array:
    """Fill the slots with the gradients of the loss, averaged over the pixels. Returns the colour map's."""
    mixes, d_mixes = colour_map.copy(), np.zeros((len(tiles.starts) - 1, 12), np.float32)
    mixes[:, 3] -= backdrop
    _all_tiles(tiles, np.zeros(1, np.int64), pixels, mixes, backdrop, d_slots, d_mixes, threads)
    return d_mixes.sum(0).reshape(3, 4)
