"""The .splat format: 32 bytes a splat, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from flex4d.splats.formats.fields import arrays, check_room, from_arrays, side_by_side, to_bytes
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("quat", "u1", 4)])


def write(path: Path, splats: Splats) -> None:
    means, quats, scales, opacities, sh = arrays(splats)
    colours = to_bytes(side_by_side(sh[:, 0]).view(np.float32) * (255 * DC) + 127.5).reshape(-1, 3)
    rows = side_by_side(means, scales, colours, to_bytes(opacities * 255), to_bytes(quats * 128 + 128))
    path.write_bytes(rows.data)


def read(path: Path) -> Splats:
    if path.stat().st_size % _ROW.itemsize:
        raise ValueError(f"its length is not a multiple of {_ROW.itemsize} bytes")
    check_room(path.stat().st_size // _ROW.itemsize, 1)
    rows = np.fromfile(path, _ROW)
    sh = (rows["colour"][:, None] - np.float32(127.5)) / (255 * DC)
    return from_arrays(rows["mean"], rows["quat"] / np.float32(128) - 1, rows["scale"], rows["opacity"] / 255, sh)
