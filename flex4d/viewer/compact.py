"""actor.f4d: the 4D Gaussians, quantised for the player. player/actor.js reads it.

The file is one gzip stream: a header, then blocks of Gaussians until it ends. A header is a little-endian uint32 length
and that much JSON. A block is a header {count, columns: [{step, offset, bytes}]}, then each column's byte planes, the
lowest first. A value is (integer + offset) × step; the three position columns hold differences from the row before.
"""

import gzip
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.runtime.progress import Progress
from flex4d.splats.actor import Actor
from flex4d.splats.formats.fields import spatial_order
from flex4d.splats.gaussians import Gaussians
from flex4d.storage.files import atomic

VERSION = 1
MAX_TEXELS = 4096 * 8192
"""What the player can hold: 512 MB of graphics memory."""

_GZIP_LEVEL = 6
_STEPS_PER_FRAME = 32  # of quantised time
_STEPS_PER_RADIUS = 2048  # of quantised position
_MAX_RADIUS = 1.4  # metres: a group that is spread wider has no coarser detail than one person


def write_compact(
    path: Path, actor: Actor, span: tuple[float, float], radius: float, progress: Progress, sh_degree: int | None = None
) -> None:
    """The Gaussians that show between two times. Precision follows `radius`, the subject's size in metres."""
    count = sum(len(block.means) for block in _blocks(actor, span))
    degree = actor.sh_degree if sh_degree is None else min(actor.sh_degree, sh_degree)
    coefficients = (degree + 1) ** 2
    texels_per_gaussian = 4 + math.ceil(3 * coefficients / 4)  # its geometry, then four SH values to a texel
    limit = MAX_TEXELS // texels_per_gaussian
    if count > limit:
        raise InputError(f"That is {count:,} Gaussians, and the player holds {limit:,}. Use --start and --end.")
    chunks = []
    done = 0
    for block in _blocks(actor, span):
        truncated = block._replace(sh=block.sh[:, :coefficients])
        chunks += _table(_quantised(truncated, radius, actor.fps))
        done += len(block.means)
        progress("Pack", done, count)
    size = sum(map(len, chunks))
    header = {"format": "flex4d", "version": VERSION, "bytes": size, "count": count, "coefficients": coefficients}
    with atomic(path) as partial, partial.open("wb") as raw, gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) as file:
        for chunk in _header(header), *chunks:
            file.write(chunk)
            file.flush()  # ends the deflate block, so that each plane gets a code of its own


def _blocks(actor: Actor, span: tuple[float, float]) -> Iterator[Gaussians]:
    for block in actor.blocks():
        births, deaths = block.lifetimes()
        is_visible = (births <= span[1]) & (deaths >= span[0])
        if is_visible.any():
            yield block.select(is_visible)


def _quantised(block: Gaussians, radius: float, fps: float) -> list[tuple[np.ndarray, float]]:
    """Integer columns and their steps, in the order of the player's texture."""
    time_step = 1 / (_STEPS_PER_FRAME * fps)
    position_step = min(radius, _MAX_RADIUS) / _STEPS_PER_RADIUS
    times = (block.times / time_step).round() * time_step
    block = block._replace(means=block.means + block.velocities * (times - block.times)[:, None], times=times)
    block = block.select(torch.from_numpy(spatial_order(block.means.numpy()).astype(np.int64)))
    # A velocity's error grows with the time from the temporal centre, so it is stored as distance per duration.
    log_durations = (block.log_durations.clamp(-12, 10) * 16).round() / 16
    quats = block.quats.double()
    largest = quats.gather(1, quats.abs().argmax(1, keepdim=True))
    fields = (
        (block.means, position_step),
        (block.times, time_step),
        (block.velocities * log_durations.exp()[:, None], 2 * position_step),
        (log_durations, 1 / 16),
        (block.log_scales.clamp(min=np.log(position_step / 4)), 1 / 12),
        (block.logit_opacities.sigmoid().sqrt(), 1 / 63),
        (quats / torch.where(largest == 0, 1, largest), 1 / 31),  # any length will do, and a 1 costs almost nothing
        (block.sh[:, 0], 1 / 20),
        (block.sh[:, 1:], 1 / 16),
    )
    columns = [
        (np.rint(column / step).clip(-(2**30), 2**30 - 1).astype(np.int64), step)
        for values, step in fields
        for column in values.numpy().reshape(len(values), -1).T
    ]
    position_deltas = [(np.diff(column, prepend=0), step) for column, step in columns[:3]]
    return position_deltas + columns[3:]


def _table(columns: list[tuple[np.ndarray, float]]) -> list[bytes]:
    entries = []
    planes = []
    for column, step in columns:
        offset = int(column.min())
        if column.max() - offset > 255:  # keep the common values within one low byte, so that the others are constant
            offset -= (offset - int(np.median(column)) + 128) % 256
        size = (int(column.max() - offset).bit_length() + 7) // 8
        entries.append({"step": step, "offset": offset, "bytes": size})
        planes += [((column - offset) >> 8 * plane).astype(np.uint8).tobytes() for plane in range(size)]
    return [_header({"count": len(columns[0][0]), "columns": entries}), *planes]


def _header(fields: dict[str, object]) -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    return len(text).to_bytes(4, "little") + text
