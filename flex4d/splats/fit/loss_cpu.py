"""The gradient of the picture loss in one pass down the picture, keeping only the rows that the blurs still need."""

from typing import Any

import numpy as np
import torch
from numba import prange

from flex4d.splats.fit.loss import ALPHA_WEIGHT, C1, C2, L1_WEIGHT, RADIUS, SSIM_WEIGHT, TAPS
from flex4d.splats.lanes import WIDTH, inline, kernel, load, parallel_kernel, spread, store, total, where

_RING = 16  # rows kept of each quantity
_X, _Y, _MOMENTS, _SLOPES, _BLURRED, _INSIDE, _OUTPUT = 0, 1, 2, 6, 9, 12, 13
_TAP_COUNT = 2 * RADIUS + 1


@inline
def _at(quantity: int, row: int, stride: int) -> int:
    """Where a row's first pixel lies. Zeros lie either side of the row."""
    return (quantity * _RING + (row & (_RING - 1))) * stride + WIDTH


@inline
def _across(rings: np.ndarray, at: int) -> Any:
    result = spread(0)
    for tap in range(_TAP_COUNT):
        result += load(rings, at + tap - RADIUS) * TAPS[tap]
    return result


@inline
def _down(rings: np.ndarray, quantity: int, row: int, x: int, stride: int) -> Any:
    result = spread(0)
    for tap in range(_TAP_COUNT):
        result += load(rings, _at(quantity, row + tap - RADIUS, stride) + x) * TAPS[tap]
    return result


@inline
def _sign(value: Any) -> Any:
    return where(value > 0, 1, where(value < 0, -1, 0))


@kernel
def _compose(
    image: np.ndarray,
    target: np.ndarray,
    mix: np.ndarray,
    backdrop: Any,
    channel: int,
    row: int,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    red, green, blue, alpha, scale = mix[0], mix[1], mix[2], mix[3], np.float32(1 / 255)
    for i in range(image.shape[2]):
        x[i] = (
            red * image[0, row, i]
            + green * image[1, row, i]
            + blue * image[2, row, i]
            + alpha * image[3, row, i]
            + backdrop
        )
    for i in range(image.shape[2]):
        y[i] = (np.float32(target[channel, row, i]) - np.float32(target[3, row, i]) * backdrop) * scale + backdrop


@kernel
def _distribute(
    pull: np.ndarray, image: np.ndarray, mix: np.ndarray, row: int, d_image: np.ndarray, d_mix: np.ndarray
) -> None:
    """Pass one row of one channel's gradient on to the image's four planes and to the colour map."""
    width = image.shape[2]
    for plane in range(4):
        source, result, share, summed = image[plane, row], d_image[plane, row], mix[plane], spread(0)
        for i in range(0, width - WIDTH + 1, WIDTH):
            store(result, i, load(result, i) + load(pull, i) * share)
            summed += load(pull, i) * load(source, i)
        d_mix[plane] = total(summed)
        for i in range(width - width % WIDTH, width):
            result[i] += pull[i] * share
            d_mix[plane] += pull[i] * source[i]


@kernel
def _strip(
    image: np.ndarray,
    target: np.ndarray,
    mixes: np.ndarray,
    backdrop: np.ndarray,
    top: int,
    bottom: int,
    d_image: np.ndarray,
    d_mixes: np.ndarray,
) -> None:
    _, height, width = image.shape
    stride, scale = (width + 3 * WIDTH - 1) // WIDTH * WIDTH, 1 / (3 * height * width)
    for row in range(top, bottom):
        d_image[:3, row] = 0
        for i in range(width):
            miss = image[3, row, i] - np.float32(target[3, row, i]) / np.float32(255)
            d_image[3, row, i] = np.float32(3 * ALPHA_WEIGHT * scale) * (np.float32(miss > 0) - np.float32(miss < 0))
    memory = np.zeros((_OUTPUT * _RING + 1) * stride + 2 * WIDTH, np.float32)
    rings = memory[(-np.int64(memory.ctypes.data) // 4) % WIDTH :]
    inside, pull = rings[_at(_INSIDE, 0, stride) :], rings[_at(_OUTPUT, 0, stride) :]
    inside[:width] = -SSIM_WEIGHT * scale
    for channel in range(3):
        for row in range(top - 2 * RADIUS, bottom + 2 * RADIUS):
            xs, ys = _at(_X, row, stride), _at(_Y, row, stride)
            if 0 <= row < height:
                _compose(image, target, mixes[channel], backdrop[channel], channel, row, rings[xs:], rings[ys:])
            else:
                rings[xs : xs + width], rings[ys : ys + width] = 0, 0
            for i in range(0, width, WIDTH):
                mx = my = squares = product = spread(0)
                for tap in range(_TAP_COUNT):
                    x, y = load(rings, xs + i + tap - RADIUS), load(rings, ys + i + tap - RADIUS)
                    wx, wy = x * TAPS[tap], y * TAPS[tap]
                    mx, my, squares, product = mx + wx, my + wy, squares + (wx * x + wy * y), product + wx * y
                store(rings, _at(_MOMENTS, row, stride) + i, mx)
                store(rings, _at(_MOMENTS + 1, row, stride) + i, my)
                store(rings, _at(_MOMENTS + 2, row, stride) + i, squares)
                store(rings, _at(_MOMENTS + 3, row, stride) + i, product)

            middle = row - RADIUS  # whose SSIM can now be found, and its slopes along the three moments that hold x
            if middle < top - RADIUS:
                continue
            for i in range(0, width, WIDTH):
                mx, my = _down(rings, _MOMENTS, middle, i, stride), _down(rings, _MOMENTS + 1, middle, i, stride)
                both, each = mx * my, mx * mx + my * my
                a, b = 2 * both + C1, 2 * (_down(rings, _MOMENTS + 3, middle, i, stride) - both) + C2
                c, d = each + C1, _down(rings, _MOMENTS + 2, middle, i, stride) - each + C2
                inverse = 1 / (c * d)
                weight, ssim = 2 * inverse * load(inside, i) * (0 <= middle < height), a * b * inverse
                store(rings, _at(_SLOPES, 0, stride) + i, weight * (my * (b - a) - mx * ssim * (d - c)))
                store(rings, _at(_SLOPES + 1, 0, stride) + i, 0 - weight * ssim * c)
                store(rings, _at(_SLOPES + 2, 0, stride) + i, weight * a)
            for slope in range(3):
                for i in range(0, width, WIDTH):
                    store(
                        rings,
                        _at(_BLURRED + slope, middle, stride) + i,
                        _across(rings, _at(_SLOPES + slope, 0, stride) + i),
                    )

            last = middle - RADIUS  # whose gradient is now complete
            if last < top:
                continue
            for i in range(0, width, WIDTH):
                x, y = load(rings, _at(_X, last, stride) + i), load(rings, _at(_Y, last, stride) + i)
                slope_sum = _down(rings, _BLURRED, last, i, stride) + x * _down(rings, _BLURRED + 1, last, i, stride)
                store(
                    pull,
                    i,
                    slope_sum + y * _down(rings, _BLURRED + 2, last, i, stride) + _sign(x - y) * (L1_WEIGHT * scale),
                )
            _distribute(pull, image, mixes[channel], last, d_image, d_mixes[last, channel])


@parallel_kernel
def _strips(
    image: np.ndarray,
    target: np.ndarray,
    mixes: np.ndarray,
    backdrop: np.ndarray,
    d_image: np.ndarray,
    d_mixes: np.ndarray,
    threads: int,
) -> None:
    height = image.shape[1]
    for thread in prange(threads):
        top = np.int64(thread) * height // threads
        _strip(image, target, mixes, backdrop, top, (np.int64(thread) + 1) * height // threads, d_image, d_mixes)


def gradients(
    image: np.ndarray, target: np.ndarray, colour_map: np.ndarray, backdrop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mixes = colour_map.astype(np.float32)
    mixes[:, 3] -= backdrop
    d_image, d_mixes = np.empty_like(image), np.empty((image.shape[1], 3, 4), np.float32)
    _strips(image, target, mixes, backdrop.astype(np.float32), d_image, d_mixes, torch.get_num_threads())
    return d_image, d_mixes.sum(0)
