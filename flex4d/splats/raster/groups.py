"""A group of sixteen splats to its rows of the ellipses, and from its gradient slots back."""

from typing import Any

import numba
import numpy as np
import torch

from flex4d.lanes import WIDTH, aligned, inline, kernel, load, spread, transpose
from flex4d.splats.raster.project import SH, project, project_backward, put
from flex4d.splats.raster.shade import shade, shade_backward

SQUARE = WIDTH * WIDTH

# Numba shares torch's OpenMP pool, and would reset it to one thread for each logical core when it first runs.
_threads = torch.get_num_threads()
numba.set_num_threads(min(_threads, numba.config.NUMBA_NUM_THREADS))
torch.set_num_threads(_threads)


@kernel
def new_group() -> np.ndarray:
    """Zeros, with room for harmonics of any degree."""
    group = aligned((SH + 3 * WIDTH) * WIDTH)
    group[:] = 0
    return group


def new_rows(count: int) -> np.ndarray:
    """Unset floats [count, 16], with memory behind them to fill the last group."""
    return aligned((count + WIDTH) * WIDTH).reshape(-1, WIDTH)[:count]


@inline
def forward(splats: np.ndarray, coefficients: int, camera: np.ndarray, spare: Any, ellipses: Any, row: int) -> None:
    project(splats, camera, spare)
    shade(splats, coefficients, camera, spare)
    transpose(spare, 0, ellipses, row * WIDTH)


@inline
def backward(
    splats: np.ndarray,
    coefficients: int,
    camera: np.ndarray,
    spares: Any,
    tiles: Any,
    d_slots: np.ndarray,
    row: int,
    d_splats: np.ndarray,
) -> None:
    ellipses, moments = spares
    for k in range(WIDTH):
        summed = spread(0)
        for slot in range(tiles.slots[row + k], tiles.slots[row + k + 1]):
            summed += load(d_slots, slot * WIDTH)
        put(moments, k, summed)
    transpose(moments, 0, moments, 0)
    transpose(tiles.ellipses, row * WIDTH, ellipses, 0)
    project_backward(splats, camera, ellipses, moments, d_splats)
    shade_backward(splats, coefficients, camera, ellipses, moments, d_splats)
