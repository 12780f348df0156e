"""Blending one tile's ellipses into its pixels, and the gradients back.

A tile is 8 × 8 blocks, and a block of 4 × 4 pixels is one vector. The tile's state fits in the first-level cache, and a
set of its blocks is one 64-bit integer. Each ellipse visits only the blocks that it touches and that are not saturated.
"""

from typing import Any

import numpy as np

from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import (
    BLOCK,
    WIDTH,
    absolute,
    add_product,
    aligned,
    any_true,
    broadcast,
    count_bits,
    exp2,
    exp2_integer,
    floor,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    totals,
    transpose,
    where,
)
from flex4d.splats.raster.cpu.project import (
    BLUE,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    CUTOFF,
    DETERMINANT,
    GREEN,
    MEAN2D_X,
    MEAN2D_Y,
    OPACITY2D,
    RED,
    TILE,
    get,
    get3,
    put,
)
from flex4d.splats.raster.cpu.tiles import corner
from flex4d.splats.splats import MIN_OPACITY

SIDE = TILE // BLOCK
STATE = 4 * WIDTH
"""Floats for each block: red, green, blue and alpha, or their gradients."""

_MAX_ALPHA = 0.999
_MIN_TRANSMITTANCE = 1e-4  # a pixel takes no splat that would leave it less than this, nor any behind that one
_LOG2_E = np.float32(np.log2(np.e))
_ACROSS = np.tile(np.arange(BLOCK, dtype=np.float32) + 0.5, BLOCK)
_DOWN = np.repeat(np.arange(BLOCK, dtype=np.float32) + 0.5, BLOCK)
_LEFTS = np.tile(np.arange(0, TILE, BLOCK, dtype=np.float32), SIDE)
_TOPS = np.repeat(np.arange(0, TILE, BLOCK, dtype=np.float32), SIDE)
_ALPHA = 3 * WIDTH
_VISIT = 2 * WIDTH


@inline
def blocks_inside(tiles: Any, tile: int) -> int:
    """The set of a tile's blocks that lie in the picture."""
    left, top = corner(tiles, tile)
    blocks = 0
    for row in range(min((tiles.height - top + BLOCK - 1) // BLOCK, SIDE)):
        blocks |= ((1 << min((tiles.width - left + BLOCK - 1) // BLOCK, SIDE)) - 1) << (SIDE * row)
    return blocks


@inline
def block_place(tiles: Any, tile: int, block: Any) -> tuple[int, int]:
    """A block's row and column among the picture's blocks."""
    left, top = corner(tiles, tile)
    return top // BLOCK + np.int64(block) // SIDE, left // BLOCK + np.int64(block) % SIDE


@inline
def locate(tiles: Any, tile: int, block: Any, stride: int) -> tuple[np.int64, int]:
    """Where a block starts in its tile's state, and in a plane whose rows are `stride` apart."""
    row, column = block_place(tiles, tile, block)
    return np.int64(block) * STATE, BLOCK * (row * stride + column)


@inline
def _touched(group: np.ndarray, left: int, top: int, rows: np.ndarray) -> None:
    """For 16 ellipses, the blocks that each touches: column k of `rows` gets the bits of rows 3k to 3k + 2."""
    x, y = get(group, MEAN2D_X) - left, get(group, MEAN2D_Y) - top
    a, b, c = get3(group, CONIC_A)
    cutoff = get(group, CUTOFF)
    determinant = get(group, DETERMINANT)
    inverse = 1 / get(group, CONIC_A)
    leftmost = b * sqrt(cutoff / (c * determinant))  # how far below its centre that point lies
    bits = broadcast(0)
    for row in range(SIDE):
        high, low = (BLOCK * row + 0.5) - y, (BLOCK * row + BLOCK - 0.5) - y
        west, east = minimum(maximum(leftmost, high), low), minimum(maximum(0 - leftmost, high), low)
        start = x - (b * west + sqrt(a * cutoff - determinant * west * west)) * inverse
        end = x - (b * east - sqrt(a * cutoff - determinant * east * east)) * inverse
        first, stop = floor((start + 0.5) * (1 / BLOCK)), floor((end + (BLOCK - 0.5)) * (1 / BLOCK))
        run = exp2_integer(minimum(maximum(stop, 0), SIDE)) - exp2_integer(minimum(maximum(first, 0), SIDE))
        run = where(stop > first, run, 0)  # false too for a row beyond the ellipse, whose roots are NaN
        bits = run if row % 3 == 0 else bits + run * (1 << SIDE * (row % 3))
        put(rows, row // 3, bits)


@kernel
def _cover(tiles: Any, tile: int) -> tuple[np.ndarray, int]:
    """The set of blocks that each of a tile's ellipses touches, and how many visits that makes."""
    pairs = tiles.pairs[tiles.starts[tile] : tiles.starts[tile + 1]]
    left, top = corner(tiles, tile)
    covers = np.empty(len(pairs), np.int64)
    group = aligned(WIDTH * WIDTH)
    rows = aligned(3 * WIDTH)
    visits = 0
    for first in range(0, len(pairs), WIDTH):
        for k in range(WIDTH):
            put(group, k, load(tiles.ellipses, np.int64(pairs[min(first + k, len(pairs) - 1), 0]) * WIDTH))
        transpose(group, 0, group, 0)
        _touched(group, left, top, rows)
        for k in range(min(WIDTH, len(pairs) - first)):
            cover = int(rows[k]) | int(rows[WIDTH + k]) << 3 * SIDE | int(rows[2 * WIDTH + k]) << 6 * SIDE
            covers[first + k] = cover
            visits += count_bits(cover)
    return covers, visits


@inline
def _offsets(ellipses: np.ndarray, i: Any, left: int, top: int) -> Any:
    """The tile's first block as seen from an ellipse's centre."""
    return load(_ACROSS, 0) + (np.float32(left) - ellipses[i, MEAN2D_X]), load(_DOWN, 0) + (
        np.float32(top) - ellipses[i, MEAN2D_Y]
    )


@inline
def _unsaturated(state: np.ndarray, blocks: int, min_transmittance: float) -> Any:
    active = np.int64(0)
    while blocks:
        block = np.int64(lowest_bit(blocks))
        active |= np.int64(any_true(load(state, block * STATE + _ALPHA) > min_transmittance)) << block
        blocks = blocks & (blocks - 1)
    return active


@kernel
def blend(
    tiles: Any, tile: int, active: int, state: np.ndarray, min_transmittance: float, records: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a set of a tile's blocks into `state`. Each is done once it is down to `min_transmittance` throughout.

    Returns what `blend_backward` needs: each ellipse's blocks, and if asked, the alpha and weight of each visit.
    """
    covers, visits = _cover(tiles, tile)
    left, top = corner(tiles, tile)
    ellipses = tiles.ellipses
    record, advance = (aligned(visits * _VISIT), _VISIT) if records else (aligned(_VISIT), 0)
    for block in range(SIDE * SIDE):
        for channel in range(4):
            store(state, block * STATE + channel * WIDTH, broadcast(channel == 3))
    first = tiles.starts[tile]
    used = 0
    for pair in range(len(covers)):
        if pair % 32 == 31:
            active = _unsaturated(state, active, min_transmittance)
        blocks = covers[pair] = covers[pair] & active
        if not blocks:
            continue
        i = tiles.pairs[np.uint64(first + pair), 0]
        a, b, c = broadcast(ellipses[i, CONIC_A]), broadcast(ellipses[i, CONIC_B]), broadcast(ellipses[i, CONIC_C])
        a, b, c = a * (-0.5 * _LOG2_E), b * -_LOG2_E, c * (-0.5 * _LOG2_E)
        red, green, blue, opacity = ellipses[i, RED], ellipses[i, GREEN], ellipses[i, BLUE], ellipses[i, OPACITY2D]
        across, down = _offsets(ellipses, i, left, top)
        while blocks:
            block = lowest_bit(blocks)
            dx, dy = across + _LEFTS[block], down + _TOPS[block]
            at = np.int64(block) * STATE
            transmittance = load(state, at + _ALPHA)  # negative in a pixel that is finished
            alpha = minimum(opacity * exp2(dx * (a * dx + b * dy) + c * dy * dy), _MAX_ALPHA)
            alpha = where(alpha >= MIN_OPACITY, alpha, 0)
            next_transmittance = transmittance - transmittance * alpha
            is_open = next_transmittance > _MIN_TRANSMITTANCE
            alpha = where(is_open, alpha, 0)
            weight = alpha * transmittance
            store(state, at, load(state, at) + weight * red)
            store(state, at + WIDTH, load(state, at + WIDTH) + weight * green)
            store(state, at + 2 * WIDTH, load(state, at + 2 * WIDTH) + weight * blue)
            store(state, at + _ALPHA, where(is_open, next_transmittance, 0 - absolute(transmittance)))
            store(record, used, alpha)
            store(record, used + WIDTH, weight)
            blocks = blocks & (blocks - 1)
            used = used + advance
    for block in range(SIDE * SIDE):
        store(state, block * STATE + _ALPHA, 1 - absolute(load(state, block * STATE + _ALPHA)))
    return covers, record[:used]


@kernel
def blend_backward(
    tiles: Any, tile: int, state: np.ndarray, covers: np.ndarray, record: np.ndarray, d_slots: np.ndarray
) -> None:
    """From the gradients of a tile's pixels in `state`, fill the slots of its pairs, from back to front.

    In place of alpha's gradient, each pixel keeps `behind`: the change in the loss if all that lies behind the
    present ellipse were in full view, less the change if the pixel were opaque and black.
    """
    left, top = corner(tiles, tile)
    ellipses = tiles.ellipses
    first = tiles.starts[tile]
    used = len(record)
    one = broadcast(1)
    for block in range(SIDE * SIDE):
        store(state, block * STATE + _ALPHA, 0 - load(state, block * STATE + _ALPHA))
    for pair in range(len(covers) - 1, -1, -1):
        blocks = covers[pair]
        i, slot = tiles.pairs[np.uint64(first + pair)]
        prefetch(d_slots, np.int64(tiles.pairs[np.uint64(first + max(pair - 8, 0)), 1]) * WIDTH)
        if not blocks:
            store(d_slots, np.int64(slot) * WIDTH, broadcast(0))
            continue
        red, green, blue = ellipses[i, RED], ellipses[i, GREEN], ellipses[i, BLUE]
        across, down = _offsets(ellipses, i, left, top)
        d_red = d_green = d_blue = m = mx = my = mxx = mxy = myy = broadcast(0)
        visit = used = used - count_bits(blocks) * _VISIT
        while blocks:
            block = lowest_bit(blocks)
            dx, dy = across + _LEFTS[block], down + _TOPS[block]
            at = np.int64(block) * STATE
            alpha = load(record, visit)
            weight = load(record, visit + WIDTH)
            behind = load(state, at + _ALPHA)
            prefetch(record, visit - 32 * _VISIT)
            prefetch(record, visit - 32 * _VISIT + WIDTH)
            r, g, b = load(state, at), load(state, at + WIDTH), load(state, at + 2 * WIDTH)
            d_alpha = r * red - behind + g * green + b * blue
            store(state, at + _ALPHA, behind + alpha * d_alpha)
            d_red, d_green = add_product(d_red, weight, r), add_product(d_green, weight, g)
            d_blue = add_product(d_blue, weight, b)
            d_log_alpha = where(alpha < _MAX_ALPHA, weight * d_alpha, 0)
            px, py = d_log_alpha * dx, d_log_alpha * dy
            m, mx, my = add_product(m, d_log_alpha, one), add_product(mx, px, one), add_product(my, py, one)
            mxx, mxy, myy = add_product(mxx, px, dx), add_product(mxy, px, dy), add_product(myy, py, dy)
            blocks = blocks & (blocks - 1)
            visit = visit + _VISIT
        lane = broadcast(np.float32(i % WIDTH) / WIDTH)
        store(d_slots, np.int64(slot) * WIDTH, totals((mx, my, mxx, mxy, myy, m, d_red, d_green, d_blue, lane)))
