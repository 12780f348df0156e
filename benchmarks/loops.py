"""The fit's hot loops on one core, each beside that core's measured limit, on the middle frame of an actor."""

import argparse
import timeit

import numba
import numpy as np
import torch

import flex4d
from flex4d.cameras import orbit_camera
from flex4d.fitting.backends import numba_optimiser
from flex4d.runtime.kernels import kernel_threads
from flex4d.runtime.simd import aligned, load, store
from flex4d.splats.raster.cpu import groups
from flex4d.splats.raster.cpu.blend import SIDE, STATE, blend, blend_backward, blocks_inside
from flex4d.splats.raster.cpu.project import camera_table
from flex4d.splats.raster.cpu.tiles import sort_into_tiles

FORWARD, BACKWARD = 32, 19  # vector instructions for one block, counted in the AVX-512 code


@numba.njit
def multiply_adds(values, rounds):
    """Eight chains that do not wait for each other."""
    a = b = c = d = e = f = g = h = load(values, 0)
    for _ in range(rounds):
        a, b, c, d = a * a + 0.1, b * b + 0.11, c * c + 0.12, d * d + 0.13
        e, f, g, h = e * e + 0.14, f * f + 0.15, g * g + 0.16, h * h + 0.17
    store(values, 16, a + b + c + d + e + f + g + h)


@numba.njit
def blend_all(tiles, d_slots, backward):
    state = aligned(SIDE * SIDE * STATE)
    floats = 0
    for tile in range(len(tiles.starts) - 1):
        if tiles.starts[tile + 1] > tiles.starts[tile]:
            covers, record = blend(tiles, tile, blocks_inside(tiles, tile), state, 0.0, True)
            floats += len(record)
            if backward:
                blend_backward(tiles, tile, state, covers, record, d_slots)
    return floats // 32


def nanoseconds(job):
    return 1e9 * min(timeit.repeat(job, number=1, repeat=200))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("actor")
actor = flex4d.Actor(parser.parse_args().actor)
torch.set_num_threads(1)
threads = kernel_threads()
time = actor.times[len(actor.times) // 2]
optimiser = numba_optimiser.CpuOptimiser(actor.gaussians(), actor.count)
centres, reach = actor.extent([time])
camera = orbit_camera(0, 5, 2.7 * reach, centres[0], width=896)
optimiser.update_active_set([time])
rows = optimiser.rows_at(time)
view = np.float32(time), camera_table(camera), optimiser.coefficients
scratch = groups.new_groups(threads)
state = optimiser.table.numpy(), optimiser.moments.numpy(), optimiser.statistics.numpy()
ellipses = groups.new_rows(len(rows))
row_bytes = state[0][0].nbytes

source, target = np.ones((2, len(rows) * 3 * row_bytes // 4), np.float32)
bandwidth = 2 * source.nbytes / nanoseconds(lambda: np.copyto(target, source))
rate = 8e5 / nanoseconds(lambda: multiply_adds(np.zeros(32, np.float32), 100_000))
print(f"Limits: {rate:.1f} vector multiply-adds a nanosecond; a copy of the rows and moments at {bandwidth:.0f} GB/s")

project = nanoseconds(lambda: numba_optimiser._project(state[0], rows, view, ellipses, scratch)) / len(rows)
tiles = sort_into_tiles(ellipses, camera, threads)
d_slots = groups.new_rows(len(tiles.pairs))
rates = numba_optimiser.Update(*np.repeat(np.float32([[0], [1]]), row_bytes // 4, 1), np.float32(0))
blocks = blend_all(tiles, d_slots, True)
forward, both = (nanoseconds(lambda back=back: blend_all(tiles, d_slots, back)) / blocks for back in (False, True))
update = nanoseconds(lambda: numba_optimiser._update(state, rows, len(rows), view, tiles, d_slots, rates, scratch))
update_bytes = 6 * row_bytes + 64 * (1 + len(d_slots) / len(rows))
print(f"{len(rows):,} Gaussians, {blocks:,} visits to blocks")
for name, spent, limit in (
    ("Blending, a block", forward, FORWARD / rate),
    ("Its gradient, a block", both - forward, BACKWARD / rate),
    ("Posing and projecting, a Gaussian", project, (row_bytes + 64) / bandwidth),
    ("Their gradient and Adam, a Gaussian", update / len(rows), update_bytes / bandwidth),
):
    print(f"{name:36} {spent:5.1f} ns; at the limit {limit:5.1f} ns ({limit / spent:.0%})")
