"""Sorting ellipses into the picture's tiles, nearest first.

Every (ellipse, tile) pair has its own slot for gradients, so that results do not depend on the number of threads.
"""

from typing import Any, NamedTuple

import numpy as np

from flex4d.cameras import Camera
from flex4d.lanes import WIDTH, inline, kernel
from flex4d.splats.raster.project import BOTTOM, DEPTH, LEFT, RIGHT, TILE, TOP


class Tiles(NamedTuple):
    ellipses: np.ndarray
    """[N, 16]."""
    pairs: np.ndarray
    """[pairs, 2]: an ellipse and a slot. They are in order of tile, then of depth."""
    starts: np.ndarray
    """Each tile's first pair, and the end."""
    slots: np.ndarray
    """Each ellipse's first slot, and the end."""
    width: int
    height: int


def sort_into_tiles(ellipses: np.ndarray, camera: Camera) -> Tiles:
    columns, rows = -(-camera.width // TILE), -(-camera.height // TILE)
    keys, boxes, starts, slots = _count(ellipses, ellipses.view(np.uint32), columns, rows)
    keys.sort()  # NumPy sorts integers with vector instructions; numba does not
    return Tiles(ellipses, _fill(keys, boxes, starts, columns), starts, slots, camera.width, camera.height)


@inline
def corner(tiles: Any, tile: int) -> tuple[int, int]:
    """A tile's first pixel."""
    row, column = divmod(tile, (tiles.width + TILE - 1) // TILE)
    return column * TILE, row * TILE


@kernel
def _count(ellipses: np.ndarray, bits: np.ndarray, columns: int, rows: int) -> tuple[np.ndarray, ...]:
    """Keys that hold the depth and index of each ellipse that shows; boxes (first tile, width, tiles, first slot)."""
    count, shown = len(ellipses), 0
    keys, boxes = np.empty(count + 1, np.int64), np.empty((count, 4), np.uint32)
    slots, corners = np.zeros(count + WIDTH + 1, np.int64), np.zeros((rows + 1, columns + 1), np.int64)
    for i in range(count):
        left, right = np.uint32(ellipses[i, LEFT]), np.uint32(ellipses[i, RIGHT])
        top, bottom = np.uint32(ellipses[i, TOP]), np.uint32(ellipses[i, BOTTOM])
        size = np.int64((right - left) * (bottom - top))
        boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = top * columns + left, right - left, size, slots[i]
        slots[i + 1], keys[shown] = slots[i] + size, np.int64(bits[i, DEPTH]) << 32 | i
        shown += size > 0
        corners[top, left] += 1
        corners[top, right] -= 1
        corners[bottom, left] -= 1
        corners[bottom, right] += 1
    slots[count:] = slots[count]
    starts, above = np.zeros(rows * columns + 1, np.int64), np.zeros(columns, np.int64)
    for row in range(rows):  # summing the corners' marks over both axes counts the boxes on each tile
        beside = 0
        for column in range(columns):
            beside += corners[row, column]
            above[column] += beside
            starts[row * columns + column + 1] = starts[row * columns + column] + above[column]
    return keys[:shown], boxes, starts, slots


@kernel
def _fill(keys: np.ndarray, boxes: np.ndarray, starts: np.ndarray, columns: int) -> np.ndarray:
    pairs, filled = np.empty((starts[-1], 2), np.uint32), starts.astype(np.uint64)
    for key in keys:
        i = np.uint32(key)
        tile, width, slot, across = np.int64(boxes[i, 0]), np.int64(boxes[i, 1]), boxes[i, 3], 0
        for k in range(boxes[i, 2]):
            place = filled[np.uint64(tile + across)]
            filled[np.uint64(tile + across)] = place + np.uint64(1)
            pairs[place, 0], pairs[place, 1] = i, slot + k
            wraps = (width - 2 - across) >> 63  # without a branch, which would often be mispredicted
            tile, across = tile + (wraps & columns), (across + 1) & ~wraps
    return pairs
