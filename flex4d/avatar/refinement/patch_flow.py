"""Sparse optical flow between pictures that are a few pixels apart: pyramidal Lucas-Kanade, blind to a patch's mean."""

import cv2
import numpy as np
from numpy import float32

from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import BLOCK, WIDTH, broadcast, load, load_block, store, total

_LEVELS = 3
_BLOCKS = 3  # across a patch
_SIDE = _BLOCKS * BLOCK  # pixels
_AREA = _SIDE**2
_BORDER = _SIDE  # pixels that are added round each level
_ITERATIONS = 6  # at each level
_DAMPING = 1.0 * _AREA  # squared grey levels for each squared pixel of a step
_SETTLED = 0.02  # pixels: the step at which a patch stops
_REACH = _SIDE // 2  # pixels that a patch may move at one level

Pyramid = list[np.ndarray]


def pyramid(grey: np.ndarray) -> Pyramid:
    """Of a uint8 picture, finest first."""
    levels = [grey]
    while len(levels) < _LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return [cv2.copyMakeBorder(level, *[_BORDER] * 4, cv2.BORDER_REPLICATE) for level in levels]


def patch_flow(source: Pyramid, target: Pyramid, pixels: np.ndarray) -> np.ndarray:
    """(N, 2) how far the patch about each of the source's pixels (N, 2) moves to reach the target."""
    moves = np.zeros((len(pixels), 2), float32)
    for level in reversed(range(_LEVELS)):
        moves *= 2
        corners = np.rint(pixels / 2**level + (_BORDER - _SIDE // 2)).astype(np.int64)
        highest = np.subtract(source[level].shape[::-1], _SIDE + 1)
        _track(source[level], target[level], corners.clip(1, highest), moves)
    return moves


@inline
def _misses(target: np.ndarray, x: float, y: float, patch: np.ndarray) -> tuple[float, float, float]:
    """With the patch's corner at (x, y): its misses' squared deviation, and their sums along its two gradients."""
    height, width = target.shape
    x, y = min(max(x, 0.0), width - _SIDE - 1.0), min(max(y, 0.0), height - _SIDE - 1.0)
    u, v = float32(x - int(x)), float32(y - int(y))
    sums = squares = along_x = along_y = broadcast(0)
    for block in range(_BLOCKS**2):
        at = (int(y) + block // _BLOCKS * BLOCK) * width + int(x) + block % _BLOCKS * BLOCK
        upper = load_block(target, at, width) * (1 - u) + load_block(target, at + 1, width) * u
        lower = load_block(target, at + width, width) * (1 - u) + load_block(target, at + width + 1, width) * u
        miss = upper * (1 - v) + lower * v - load(patch, block * WIDTH)
        sums, squares = sums + miss, squares + miss * miss
        along_x = along_x + miss * load(patch, _AREA + block * WIDTH)
        along_y = along_y + miss * load(patch, 2 * _AREA + block * WIDTH)
    return total(squares) - total(sums) ** 2 / _AREA, total(along_x), total(along_y)


@kernel
def _track(source: np.ndarray, target: np.ndarray, corners: np.ndarray, moves: np.ndarray) -> None:
    """Improve the `moves` (N, 2) of the patches with these top left corners, at one level."""
    width = source.shape[1]
    patch = np.empty(3 * _AREA, float32)  # its greys, then its gradients less their means
    for n in range(len(corners)):
        x, y = float(corners[n, 0]), float(corners[n, 1])
        mean_x = mean_y = xx = xy = yy = 0.0
        for block in range(_BLOCKS**2):
            at = (corners[n, 1] + block // _BLOCKS * BLOCK) * width + corners[n, 0] + block % _BLOCKS * BLOCK
            right = (load_block(source, at + 1, width) - load_block(source, at - 1, width)) * 0.5
            down = (load_block(source, at + width, width) - load_block(source, at - width, width)) * 0.5
            store(patch, block * WIDTH, load_block(source, at, width))
            store(patch, _AREA + block * WIDTH, right)
            store(patch, 2 * _AREA + block * WIDTH, down)
            mean_x, mean_y = mean_x + total(right) / _AREA, mean_y + total(down) / _AREA
        for at in range(_AREA, 2 * _AREA, WIDTH):
            right, down = load(patch, at) - mean_x, load(patch, _AREA + at) - mean_y
            store(patch, at, right)
            store(patch, _AREA + at, down)
            xx, xy, yy = xx + total(right * right), xy + total(right * down), yy + total(down * down)
        xx, yy = xx + _DAMPING, yy + _DAMPING
        determinant = xx * yy - xy * xy

        # A coarser patch may have followed another limb, so staying still is tried as well.
        start_x, start_y = float(moves[n, 0]), float(moves[n, 1])
        least, along_x, along_y = _misses(target, x + start_x, y + start_y, patch)
        still = _misses(target, x, y, patch)
        if still[0] < least:
            start_x = start_y = 0.0
            least, along_x, along_y = still
        move_x, move_y = start_x, start_y
        for _ in range(_ITERATIONS):
            step_x, step_y = (xy * along_y - yy * along_x) / determinant, (xy * along_x - xx * along_y) / determinant
            next_x, next_y = move_x + step_x, move_y + step_y
            cost, along_x, along_y = _misses(target, x + next_x, y + next_y, patch)
            if cost > least or max(abs(next_x - start_x), abs(next_y - start_y)) > _REACH:
                break
            least, move_x, move_y = cost, next_x, next_y
            if max(abs(step_x), abs(step_y)) < _SETTLED:
                break
        moves[n, 0], moves[n, 1] = move_x, move_y
