"""The CPU back end: shares the kernels out among threads, and joins them to autograd."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flex4d.cameras import Camera
from flex4d.runtime.kernels import inline, kernel, kernel_threads, parallel_kernel
from flex4d.runtime.simd import (
    BLOCK,
    WIDTH,
    aligned,
    fetch_add,
    load,
    load_block,
    lowest_bit,
    store,
    store_block,
    thread_range,
)
from flex4d.splats.columns import MEAN, OPACITY, QUAT, SCALE, SH
from flex4d.splats.raster.cpu import groups
from flex4d.splats.raster.cpu.blend import SIDE, STATE, blend, blend_backward, blocks_inside, locate
from flex4d.splats.raster.cpu.project import camera_table
from flex4d.splats.raster.cpu.tiles import sort_into_tiles

Array = np.ndarray
_COLUMNS = MEAN, QUAT, SCALE, OPACITY, SH  # of the fields of Splats


@inline
def _read(fields: Any, row: int, group: Array) -> None:
    for index in range(len(fields)):
        field = fields[index]
        first = _COLUMNS[index]
        for k in range(min(WIDTH, len(field) - row)):
            for column in range(field.shape[1]):
                group[np.uint64((first + column) * WIDTH + k)] = field[np.uint64(row + k), column]


@inline
def _write(fields: Any, row: int, group: Array) -> None:
    for index in range(len(fields)):
        field = fields[index]
        first = _COLUMNS[index]
        for k in range(min(WIDTH, len(field) - row)):
            for column in range(field.shape[1]):
                field[np.uint64(row + k), column] = group[np.uint64((first + column) * WIDTH + k)]


@kernel
def _project_rows(fields: Any, camera: Array, ellipses: Array, workspace: Array, start: int, stop: int) -> None:
    splats = workspace[0]
    scratch = workspace[1]
    for row in range(start, stop, WIDTH):
        _read(fields, row, splats)
        groups.forward(splats, fields[4].shape[1] // 3, camera, scratch, ellipses, row)


@kernel
def _project_rows_backward(
    fields: Any, camera: Array, tiles: Any, d_slots: Array, d_fields: Any, workspace: Array, start: int, stop: int
) -> None:
    splats = workspace[0]
    d_splats = workspace[1]
    scratches = workspace[2], workspace[3]
    for row in range(start, stop, WIDTH):
        _read(fields, row, splats)
        groups.backward(splats, fields[4].shape[1] // 3, camera, scratches, tiles, d_slots, row, d_splats)
        _write(d_fields, row, d_splats)


@kernel
def _blend_tiles(tiles: Any, counter: Array, image: Array, d_slots: Array) -> None:
    """Draw `image`; or, if there are slots, take it as the picture's gradient and fill them."""
    state = aligned(SIDE * SIDE * STATE)
    plane = image[0].size
    stride = image.shape[2]
    is_backward = len(d_slots) > 0
    while True:
        tile = fetch_add(counter, 0)
        if tile >= len(tiles.starts) - 1:
            return
        blocks = blocks_inside(tiles, tile)
        covers, record = blend(tiles, tile, blocks, state, 0.0, is_backward)
        while blocks:
            at, pixel = locate(tiles, tile, lowest_bit(blocks), stride)
            blocks = blocks & (blocks - 1)
            for channel in range(4):
                if is_backward:
                    store(state, at + channel * WIDTH, load_block(image, channel * plane + pixel, stride))
                else:
                    store_block(image, channel * plane + pixel, stride, load(state, at + channel * WIDTH))
        if is_backward:
            blend_backward(tiles, tile, state, covers, record, d_slots)


@parallel_kernel
def _project(fields: Any, camera: Array, ellipses: Array, scratch: Array) -> None:
    for thread in prange(len(scratch)):
        start, stop = thread_range(len(ellipses), thread, len(scratch))
        _project_rows(fields, camera, ellipses, scratch[thread], start, stop)


@parallel_kernel
def _project_backward(fields: Any, camera: Array, tiles: Any, d_slots: Array, d_fields: Any, scratch: Array) -> None:
    for thread in prange(len(scratch)):
        start, stop = thread_range(len(tiles.ellipses), thread, len(scratch))
        _project_rows_backward(fields, camera, tiles, d_slots, d_fields, scratch[thread], start, stop)


@parallel_kernel
def _blend(tiles: Any, counter: Array, image: Array, d_slots: Array, threads: int) -> None:
    for _ in prange(threads):
        _blend_tiles(tiles, counter, image, d_slots)


def _matrix(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach()[..., None].flatten(1).numpy(), np.float32)


class Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, camera: Camera, *splats: Tensor) -> Tensor:
        count = len(splats[0])
        shapes = [tuple(field.shape) for field in splats]
        threads = kernel_threads()
        if shapes[:4] != [(count, 3), (count, 4), (count, 3), (count,)]:
            raise ValueError("the splats' fields do not have the shapes that Splats states")
        if shapes[4] not in [(count, coefficients, 3) for coefficients in (1, 4, 9, 16)]:
            raise ValueError(f"sh must be [{count}, 1 | 4 | 9 | 16, 3], not {shapes[4]}")
        fields = tuple(map(_matrix, splats))
        table = camera_table(camera)
        ellipses = groups.new_rows(count)
        _project(fields, table, ellipses, groups.new_groups(threads))
        tiles = sort_into_tiles(ellipses, camera, threads)
        image = torch.empty(4, camera.height + -camera.height % BLOCK, camera.width + -camera.width % BLOCK)
        _blend(tiles, np.zeros(1, np.int64), image.numpy(), groups.new_rows(0), threads)
        context.saved = fields, table, tiles, shapes, threads
        return image[:, : camera.height, : camera.width].contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        fields, table, tiles, shapes, threads = context.saved
        d_slots = groups.new_rows(len(tiles.pairs))
        d_fields = tuple(map(np.empty_like, fields))
        padding = 0, -tiles.width % BLOCK, 0, -tiles.height % BLOCK
        d_image = torch.nn.functional.pad(gradients[0], padding) if any(padding) else gradients[0]
        if len(d_slots):
            _blend(tiles, np.zeros(1, np.int64), d_image.float().contiguous().numpy(), d_slots, threads)
        _project_backward(fields, table, tiles, d_slots, d_fields, groups.new_groups(threads))
        return None, *(torch.from_numpy(field).view(shape) for field, shape in zip(d_fields, shapes, strict=True))
