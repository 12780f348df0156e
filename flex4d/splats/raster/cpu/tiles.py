"""Sorting ellipses into the picture's tiles, nearest first.

Every (ellipse, tile) pair has its own slot for gradients, so that results do not depend on the number of threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from flex4d.cameras import Camera
from flex4d.runtime.kernels import inline, kernel, parallel_kernel
from flex4d.runtime.simd import WIDTH, fetch_add, thread_range
from flex4d.splats.raster.cpu.project import BOTTOM, DEPTH, LEFT, RIGHT, TILE, TOP

_TILES_PER_JOB = 8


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


def sort_into_tiles(ellipses: np.ndarray, camera: Camera, threads: int) -> Tiles:
    counts = np.zeros((threads, -(-camera.height // TILE) + 1, -(-camera.width // TILE) + 1), np.int64)
    pairs, starts, slots = _sort(ellipses, ellipses.view(np.uint32), counts)
    return Tiles(ellipses, pairs, starts, slots, camera.width, camera.height)


@inline
def corner(tiles: Any, tile: int) -> tuple[int, int]:
    """A tile's first pixel."""
    row, column = divmod(tile, (tiles.width + TILE - 1) // TILE)
    return column * TILE, row * TILE


@inline
def _box(ellipses: np.ndarray, i: int) -> tuple[int, int, int, int]:
    row = np.uint64(i)
    return int(ellipses[row, LEFT]), int(ellipses[row, RIGHT]), int(ellipses[row, TOP]), int(ellipses[row, BOTTOM])


@kernel
def _count(ellipses: np.ndarray, start: int, stop: int, counts: np.ndarray) -> None:
    """How many of these ellipses lie on each tile. Marks at the boxes' corners add up to that along both axes."""
    for i in range(start, stop):
        left, right, top, bottom = _box(ellipses, i)
        counts[np.uint64(top), np.uint64(left)] += 1
        counts[np.uint64(top), np.uint64(right)] -= 1
        counts[np.uint64(bottom), np.uint64(left)] -= 1
        counts[np.uint64(bottom), np.uint64(right)] += 1
    for row in range(len(counts)):
        beside = 0
        for column in range(counts.shape[1]):
            beside += counts[row, column]
            counts[row, column] = beside + (counts[row - 1, column] if row else 0)


@kernel
def _prefix_sums(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each tile's first pair; where each thread's pairs start in each tile; each thread's first slot."""
    threads = len(counts)
    rows, columns = counts.shape[1] - 1, counts.shape[2] - 1
    starts = np.zeros(rows * columns + 1, np.int64)
    cursors = np.empty((threads, rows * columns), np.uint64)
    first_slots = np.zeros(threads + 1, np.int64)
    used = 0
    for tile in range(rows * columns):
        for thread in range(threads):
            count = counts[thread, tile // columns, tile % columns]
            cursors[thread, tile] = used
            used = used + count
            first_slots[thread + 1] += count
        starts[tile + 1] = used
    return starts, cursors, first_slots.cumsum()


@kernel
def _fill(
    ellipses: np.ndarray, bits: np.ndarray, rows: Any, columns: int, slot: int, cursors: Any, slots: Any, entries: Any
) -> None:
    for i in range(rows[0], rows[1]):
        left, right, top, bottom = _box(ellipses, i)
        depth = bits[np.uint64(i), DEPTH]
        slots[np.uint64(i)] = slot
        tile = top * columns + left
        across = 0
        for _ in range((right - left) * (bottom - top)):
            cursor = cursors[np.uint64(tile + across)]
            cursors[np.uint64(tile + across)] = cursor + np.uint64(1)
            entries[cursor, 0], entries[cursor, 1], entries[cursor, 2] = i, slot, depth
            wraps = (right - left - 2 - across) >> 63  # without a branch, which would often be mispredicted
            tile = tile + (wraps & columns)
            across = (across + 1) & ~wraps
            slot = slot + 1


@kernel
def _sort_by_depth(entries: np.ndarray, pairs: np.ndarray) -> None:
    """A stable radix sort of one tile. The bits of positive floats are in the floats' own order."""
    count = len(entries)
    nearest, furthest = np.int64(1 << 32), np.int64(0)
    for i in range(count):
        nearest, furthest = min(nearest, np.int64(entries[i, 2])), max(furthest, np.int64(entries[i, 2]))
    keys = np.empty((2, count), np.int64)
    starts = np.empty(256, np.uint32)
    now = 0
    for i in range(count):
        keys[0, i] = (np.int64(entries[i, 2]) - nearest) << 32 | i
    for shift in range(0, 32, 8):
        if (furthest - nearest) >> shift <= 0:
            break
        starts[:] = 0
        used = 0
        for i in range(count):
            starts[np.uint8(keys[now, i] >> 32 + shift)] += 1
        for digit in range(256):
            starts[digit], used = used, used + starts[digit]
        for i in range(count):
            cursor = starts[np.uint8(keys[now, i] >> 32 + shift)]
            starts[np.uint8(keys[now, i] >> 32 + shift)] = cursor + 1
            keys[1 - now, cursor] = keys[now, i]
        now = 1 - now
    for i in range(count):
        pairs[i, 0], pairs[i, 1] = entries[np.uint32(keys[now, i]), 0], entries[np.uint32(keys[now, i]), 1]


@kernel
def _sort_tiles(entries: np.ndarray, starts: np.ndarray, counter: np.ndarray, pairs: np.ndarray) -> None:
    while True:
        first = _TILES_PER_JOB * fetch_add(counter, 0)
        if first >= len(starts) - 1:
            return
        for tile in range(first, min(first + _TILES_PER_JOB, len(starts) - 1)):
            _sort_by_depth(entries[starts[tile] : starts[tile + 1]], pairs[starts[tile] : starts[tile + 1]])


@parallel_kernel
def _sort(ellipses: np.ndarray, bits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(ellipses)
    threads = len(counts)
    columns = counts.shape[2] - 1
    for thread in prange(threads):
        start, stop = thread_range(count, thread, threads)
        _count(ellipses, start, stop, counts[thread])
    starts, cursors, first_slots = _prefix_sums(counts)
    entries = np.empty((starts[-1], 3), np.uint32)
    pairs = np.empty((starts[-1], 2), np.uint32)
    slots = np.empty(count + WIDTH + 1, np.int64)
    counter = np.empty(1, np.int64)
    counter[0] = 0
    for beyond in range(count, len(slots)):
        slots[beyond] = starts[-1]
    for thread in prange(threads):
        _fill(
            ellipses,
            bits,
            thread_range(count, thread, threads),
            columns,
            first_slots[thread],
            cursors[thread],
            slots,
            entries,
        )
    for _ in prange(threads):
        _sort_tiles(entries, starts, counter, pairs)
    return pairs, starts, slots
