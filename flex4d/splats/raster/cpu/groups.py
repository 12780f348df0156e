"""A group of sixteen splats to its rows of the ellipses, and from its gradient slots back."""

from typing import Any

import numpy as np
import torch

from flex4d.runtime.kernels import inline
from flex4d.runtime.simd import WIDTH, aligned, broadcast, load, prefetch, transpose
from flex4d.splats.columns import SH
from flex4d.splats.raster.cpu.project import LANE, get, project, project_backward, put
from flex4d.splats.raster.cpu.shade import shade, shade_backward

SQUARE = WIDTH * WIDTH


def new_groups(threads: int) -> np.ndarray:
    """Zeros: five groups for each thread to work in, with room for harmonics of any degree.

    They are made outside the kernels, which would count references to arrays of their own at every call.
    """
    return torch.zeros(threads, 5, (SH + 3 * WIDTH) * WIDTH).numpy()


def new_rows(count: int) -> np.ndarray:
    """Unset floats [count, 16], with memory behind them to fill the last group."""
    return aligned((count + WIDTH) * WIDTH).reshape(-1, WIDTH)[:count]


@inline
def forward(splats: np.ndarray, coefficients: int, camera: np.ndarray, scratch: Any, ellipses: Any, row: int) -> None:
    project(splats, camera, scratch)
    shade(splats, coefficients, camera, scratch)
    transpose(scratch, 0, ellipses, row * WIDTH)


@inline
def backward(
    splats: np.ndarray,
    coefficients: int,
    camera: np.ndarray,
    scratches: Any,
    tiles: Any,
    d_slots: np.ndarray,
    row: int,
    d_splats: np.ndarray,
) -> None:
    ellipses, moments = scratches
    for k in range(WIDTH):
        put(moments, k, broadcast(0))
    for slot in range(tiles.slots[row], tiles.slots[row + WIDTH]):  # one loop, as a short one would be mispredicted
        prefetch(d_slots, (slot + 2 * WIDTH) * WIDTH)
        lane = int(d_slots[np.uint64(slot), LANE])
        put(moments, lane, get(moments, lane) + load(d_slots, slot * WIDTH))
        prefetch(tiles.ellipses, (row + WIDTH + lane) * WIDTH)
    transpose(moments, 0, moments, 0)
    transpose(tiles.ellipses, row * WIDTH, ellipses, 0)
    project_backward(splats, camera, ellipses, moments, d_splats)
    shade_backward(splats, coefficients, camera, ellipses, moments, d_splats)
