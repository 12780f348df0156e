"""The CPU back end: shares the kernels out among threads, and joins them to autograd."""

from typing import Any

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor

from flex4d.cameras import Camera
from flex4d.splats.lanes import kernel, parallel_kernel, share
from flex4d.splats.raster.blend import BAND, blend, blend_backward, sort_into_bands
from flex4d.splats.raster.project import (
    BLOCK,
    COLUMNS,
    DEPTH,
    GRADIENTS,
    OPACITY,
    camera_table,
    project,
    project_backward,
)
from flex4d.splats.raster.shade import shade, shade_backward

Array = np.ndarray

# Numba shares torch's OpenMP pool, and would reset it to one thread for each logical core when it first runs.
_threads = torch.get_num_threads()
numba.set_num_threads(min(_threads, numba.config.NUMBA_NUM_THREADS))
torch.set_num_threads(_threads)


@parallel_kernel
def _project(
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    sh: Array,
    table: Array,
    eye: Array,
    ellipses: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(means), thread, threads)
        project(means, quats, scales, opacities, table, ellipses, start, stop)
        shade(means, sh, eye, ellipses, start, stop)


@parallel_kernel
def _blend(ellipses: Array, starts: Array, pairs: Array, owners: Array, image: Array, threads: int) -> None:
    for thread in prange(threads):
        for band in range(len(owners)):
            if owners[band] == thread:
                blend(ellipses, pairs[starts[band] : starts[band + 1]], band, image)


@parallel_kernel
def _blend_backward(
    ellipses: Array,
    starts: Array,
    pairs: Array,
    owners: Array,
    image: Array,
    d_image: Array,
    d_slots: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        for band in range(len(owners)):
            if owners[band] == thread:
                blend_backward(ellipses, pairs[starts[band] : starts[band + 1]], band, image, d_image, d_slots)


@kernel
def _add_slots(d_slots: Array, slots: Array, d_ellipses: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        for column in range(GRADIENTS):
            d_ellipses[i, column] = 0
        for slot in range(slots[i], slots[i + 1]):
            for column in range(GRADIENTS):
                d_ellipses[i, column] += d_slots[slot, column]


@parallel_kernel
def _project_backward(
    means: Array,
    quats: Array,
    scales: Array,
    sh: Array,
    table: Array,
    eye: Array,
    ellipses: Array,
    slots: Array,
    d_slots: Array,
    d_ellipses: Array,
    d_means: Array,
    d_quats: Array,
    d_scales: Array,
    d_sh: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(means), thread, threads)
        _add_slots(d_slots, slots, d_ellipses, start, stop)
        project_backward(means, quats, scales, table, ellipses, d_ellipses, d_means, d_quats, d_scales, start, stop)
        shade_backward(means, sh, eye, ellipses, d_ellipses, d_means, d_sh, start, stop)


def _nearest_first(depths: Array) -> Array:
    """A stable argsort of positive floats, as one sort of integers, which NumPy vectorises."""
    keys = np.empty((len(depths), 2), np.uint32)
    keys[:, 0], keys[:, 1] = np.arange(len(depths), dtype=np.uint32), depths.view(np.uint32)
    keys.view(np.uint64).sort(axis=0)
    return keys[:, 0].copy()


def _floats(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)


class Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, camera: Camera, *splats: Tensor) -> Tensor:
        means, quats, scales, opacities, sh = map(_floats, splats)
        count, threads = len(means), torch.get_num_threads()
        if (means.shape, quats.shape, scales.shape, opacities.shape) != ((count, 3), (count, 4), (count, 3), (count,)):
            raise ValueError("the splats' fields do not have the shapes that Splats states")
        if sh.shape not in [(count, coefficients, 3) for coefficients in (1, 4, 9, 16)]:
            raise ValueError(f"sh must be [{count}, 1 | 4 | 9 | 16, 3], not {sh.shape}")
        sh = sh.reshape(count, 3 * sh.shape[1])
        table, eye = camera_table(camera), camera.position.astype(np.float32)
        ellipses, image = np.empty((count, COLUMNS), np.float32), torch.empty(4, camera.height, camera.width)
        _project(means, quats, scales, opacities.reshape(count, 1), sh, table, eye, ellipses, threads)
        bands = -(-camera.height // (BAND * BLOCK))
        starts, pairs, slots, owners = sort_into_bands(ellipses, _nearest_first(ellipses[:, DEPTH]), bands, threads)
        _blend(ellipses, starts, pairs, owners, image.numpy(), threads)
        context.save_for_backward(image)
        context.arrays = means, quats, scales, sh, table, eye, ellipses, starts, pairs, slots, owners, threads
        return image

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        means, quats, scales, sh, table, eye, ellipses, starts, pairs, slots, owners, threads = context.arrays
        d_slots, d_ellipses = (np.empty((count, GRADIENTS), np.float32) for count in (len(pairs), len(means)))
        image, d_image = _floats(context.saved_tensors[0]), _floats(gradients[0])
        _blend_backward(ellipses, starts, pairs, owners, image, d_image, d_slots, threads)
        d_means, d_quats, d_scales, d_sh = results = [np.empty_like(array) for array in (means, quats, scales, sh)]
        _project_backward(means, quats, scales, sh, table, eye, ellipses, slots, d_slots, d_ellipses, *results, threads)
        d_sh = d_sh.reshape(len(sh), sh.shape[1] // 3, 3)
        return None, *map(torch.from_numpy, (d_means, d_quats, d_scales, d_ellipses[:, OPACITY].copy(), d_sh))
