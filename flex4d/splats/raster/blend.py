"""Blending ellipses into pixels from front to back, and the gradients back.

The picture is cut into bands, which threads share. In a band, each ellipse in turn visits the 4 × 4 blocks of its
box, one block being one vector. Every (ellipse, band) pair has its own gradient slot, so that results do not depend
on the number of threads.
"""

from typing import Any

import numpy as np

from flex4d.splats.lanes import WIDTH, exp2, inline, kernel, load, minimum, prefetch, spread, store, total, where
from flex4d.splats.raster.project import (
    BLOCK,
    BLUE,
    BOTTOM,
    COLUMNS,
    GREEN,
    LEFT,
    OPACITY,
    RED,
    RIGHT,
    TOP,
    A,
    B,
    C,
    X,
    Y,
)
from flex4d.splats.splats import MIN_OPACITY

BAND = 8
"""Blocks from the top of a band to its bottom."""

_MAX_ALPHA = 0.999
_OPAQUE = 1e-4  # a pixel takes no splat that would leave it less light than this, nor any behind that one
_LOG2_E = np.float32(np.log2(np.e))
_ACROSS = np.tile(np.arange(BLOCK, dtype=np.float32) + 0.5, BLOCK)
_DOWN = np.repeat(np.arange(BLOCK, dtype=np.float32) + 0.5, BLOCK)
_STRIDE = 5 * WIDTH  # floats of state for each block


@inline
def _bands_of(ellipses: np.ndarray, i: int) -> Any:
    top, bottom = int(ellipses[i, TOP]), int(ellipses[i, BOTTOM])
    return top // BAND, (bottom + BAND - 1) // BAND if bottom > top else top // BAND


@kernel
def sort_into_bands(ellipses: np.ndarray, order: np.ndarray, bands: int, threads: int) -> tuple[np.ndarray, ...]:
    """Each band's start among the pairs; the pairs (ellipse, slot); each ellipse's first slot; each band's thread."""
    starts, slots = np.zeros(bands + 1, np.int64), np.zeros(len(ellipses) + 1, np.int64)
    for i in range(len(ellipses)):
        first, stop = _bands_of(ellipses, i)
        slots[i + 1] = slots[i] + stop - first
        for band in range(first, stop):
            starts[band + 1] += 1
    owners, loads, sizes = np.empty(bands, np.int64), np.zeros(threads, np.int64), starts[1:].copy()
    for _ in range(bands):  # the fullest band goes to the idlest thread
        band, thread = int(sizes.argmax()), loads.argmin()
        owners[band] = thread
        loads[thread] += sizes[band] + 200
        sizes[band] = -1
    for band in range(bands):
        starts[band + 1] += starts[band]
    pairs, filled = np.empty((slots[-1], 2), np.int64), starts.copy()
    for i in order:
        first, stop = _bands_of(ellipses, i)
        for band in range(first, stop):
            pairs[filled[band], 0], pairs[filled[band], 1] = i, slots[i] + band - first
            filled[band] += 1
    return starts, pairs, slots, owners


@inline
def _new_state(columns: int) -> np.ndarray:
    """Zeros for a band, aligned so that no vector straddles two cache lines."""
    memory = np.zeros(BAND * columns * _STRIDE + WIDTH, np.float32)
    return memory[(-np.int64(memory.ctypes.data) // 4) % WIDTH :]


@inline
def _line(y: int, columns: int) -> Any:
    """Where the first plane of a row of pixels starts in its band's state."""
    return np.uint64((y // BLOCK % BAND) * columns * _STRIDE + y % BLOCK * BLOCK)


@inline
def _place(line: Any, x: int) -> Any:
    return line + np.uint64((x >> 2) * _STRIDE + (x & 3))


@inline
def _next_ellipse(ellipses: np.ndarray, pairs: np.ndarray, pair: int, band: int) -> Any:
    """Its row, its blocks in this band, its exponent's terms in base 2, and the band's first block as seen from it."""
    prefetch(ellipses, pairs[min(pair + 6, len(pairs) - 1), 0] * COLUMNS)  # depth order jumps about in memory
    i = np.uint64(pairs[pair, 0])
    top, bottom = max(int(ellipses[i, TOP]) - band * BAND, 0), min(int(ellipses[i, BOTTOM]) - band * BAND, BAND)
    left, right = int(ellipses[i, LEFT]), int(ellipses[i, RIGHT])
    a, b, c = spread(ellipses[i, A]), spread(ellipses[i, B]), spread(ellipses[i, C])
    exponent = a * (-0.5 * _LOG2_E), b * -_LOG2_E, c * (-0.5 * _LOG2_E)
    across, down = load(_ACROSS, 0) - ellipses[i, X], load(_DOWN, 0) + band * BAND * BLOCK - ellipses[i, Y]
    return i, top, left, right, (bottom - top) * (right - left), exponent, across, down


@inline
def _next_block(row: int, column: int, left: int, right: int) -> Any:
    """Without a branch: boxes are so small that a mispredicted one for each row would double the time."""
    wraps = (right - 2 - column) >> 63
    return row - wraps, column + 1 + (wraps & (left - right))


@inline
def _cover(exponent: Any, dx: Any, dy: Any, opacity: Any, light: Any) -> Any:
    """Alpha in one block, and the light that passes on. Negative light marks a pixel that is finished."""
    alpha = minimum(opacity * exp2(dx * (exponent[0] * dx + exponent[1] * dy) + exponent[2] * dy * dy), _MAX_ALPHA)
    alpha = where((alpha >= MIN_OPACITY) & (light > 0), alpha, 0)
    left = light - light * alpha
    is_open = left > _OPAQUE
    return where(is_open, alpha, 0), where(is_open, left, minimum(light, 0 - light))


@kernel
def blend(ellipses: np.ndarray, pairs: np.ndarray, band: int, image: np.ndarray) -> None:
    """Draw one band of `image` [4, height, width] from its pairs."""
    _, height, width = image.shape
    columns = (width + BLOCK - 1) // BLOCK
    state = _new_state(columns)
    for block in range(BAND * columns):
        store(state, block * _STRIDE + 3 * WIDTH, spread(1))
    for pair in range(len(pairs)):
        i, row, left, right, count, exponent, across, down = _next_ellipse(ellipses, pairs, pair, band)
        red, green, blue, opacity = ellipses[i, RED], ellipses[i, GREEN], ellipses[i, BLUE], ellipses[i, OPACITY]
        column = left
        for _ in range(count):
            dx, dy, at = across + BLOCK * column, down + BLOCK * row, (row * columns + column) * _STRIDE
            light = load(state, at + 3 * WIDTH)
            alpha, passed = _cover(exponent, dx, dy, opacity, light)
            weight = alpha * light
            store(state, at, load(state, at) + weight * red)
            store(state, at + WIDTH, load(state, at + WIDTH) + weight * green)
            store(state, at + 2 * WIDTH, load(state, at + 2 * WIDTH) + weight * blue)
            store(state, at + 3 * WIDTH, passed)
            row, column = _next_block(row, column, left, right)
    for y in range(band * BAND * BLOCK, min((band + 1) * BAND * BLOCK, height)):
        line = _line(y, columns)
        for x in range(width):
            at = _place(line, x)
            for channel in range(3):
                image[channel, y, x] = state[at + np.uint64(channel * WIDTH)]
            image[3, y, x] = np.float32(1) - abs(state[at + np.uint64(3 * WIDTH)])


@kernel
def blend_backward(
    ellipses: np.ndarray, pairs: np.ndarray, band: int, image: np.ndarray, d_image: np.ndarray, d_slots: np.ndarray
) -> None:
    """Fill the gradient slots of one band's pairs.

    This also runs from front to back. Each pixel keeps `behind`, the loss's gradient dotted with all that the splats
    still to come add to it; it starts from the finished picture, and each splat takes its own part out.
    """
    _, height, width = image.shape
    columns = (width + BLOCK - 1) // BLOCK
    state = _new_state(columns)
    for y in range(band * BAND * BLOCK, min((band + 1) * BAND * BLOCK, height)):
        line = _line(y, columns)
        for x in range(width):
            place, rest = _place(line, x), d_image[3, y, x] * (image[3, y, x] - np.float32(1))
            for channel in range(3):
                state[place + np.uint64(channel * WIDTH)] = d_image[channel, y, x]
                rest += d_image[channel, y, x] * image[channel, y, x]
            state[place + np.uint64(3 * WIDTH)], state[place + np.uint64(4 * WIDTH)] = 1, rest
    for pair in range(len(pairs)):
        i, row, left, right, count, exponent, across, down = _next_ellipse(ellipses, pairs, pair, band)
        red, green, blue, opacity = ellipses[i, RED], ellipses[i, GREEN], ellipses[i, BLUE], ellipses[i, OPACITY]
        d_red = d_green = d_blue = m = mx = my = mxx = mxy = myy = spread(0)  # m…: moments of d(loss)/d(log alpha)
        column = left
        for _ in range(count):
            dx, dy, at = across + BLOCK * column, down + BLOCK * row, (row * columns + column) * _STRIDE
            light = load(state, at + 3 * WIDTH)
            alpha, passed = _cover(exponent, dx, dy, opacity, light)
            weight = alpha * light
            r, g, b = load(state, at), load(state, at + WIDTH), load(state, at + 2 * WIDTH)
            own = weight * (r * red + g * green + b * blue)
            behind = load(state, at + 4 * WIDTH) - own
            store(state, at + 3 * WIDTH, passed)
            store(state, at + 4 * WIDTH, behind)
            d_red, d_green, d_blue = d_red + weight * r, d_green + weight * g, d_blue + weight * b
            pull = where(alpha < _MAX_ALPHA, own - behind * alpha / (1 - alpha), 0)
            px, py = pull * dx, pull * dy
            m, mx, my, mxx, mxy, myy = m + pull, mx + px, my + py, mxx + px * dx, mxy + px * dy, myy + py * dy
            row, column = _next_block(row, column, left, right)
        slot, sx, sy = np.uint64(pairs[pair, 1]), total(mx), total(my)
        d_slots[slot, X] = ellipses[i, A] * sx + ellipses[i, B] * sy
        d_slots[slot, Y] = ellipses[i, B] * sx + ellipses[i, C] * sy
        d_slots[slot, A], d_slots[slot, B], d_slots[slot, C] = total(mxx) / -2, -total(mxy), total(myy) / -2
        d_slots[slot, OPACITY] = total(m) / opacity
        d_slots[slot, RED], d_slots[slot, GREEN], d_slots[slot, BLUE] = total(d_red), total(d_green), total(d_blue)
