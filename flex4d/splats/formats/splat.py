"""The .splat format: 32 bytes a splat, with no header and no view-dependent colour."""

import numpy as np

from flex4d.splats.formats.fields import arrays, base_colours, from_arrays, to_bytes, with_base_colours
from flex4d.splats.splats import Splats

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("quat", "u1", 4)])


def encode(splats: Splats) -> bytes:
    means, quats, scales, opacities, sh = arrays(splats)
    rows = np.empty(len(means), _ROW)
    rows["mean"], rows["scale"], rows["quat"] = means, scales, to_bytes(quats * 128 + 128)
    rows["colour"], rows["opacity"] = to_bytes(base_colours(sh) * 255), to_bytes(opacities * 255)
    return rows.tobytes()


def decode(data: bytes) -> Splats:
    if len(data) % _ROW.itemsize:
        raise ValueError(f"its length is not a multiple of {_ROW.itemsize} bytes")
    rows = np.frombuffer(data, _ROW)
    sh = with_base_colours(rows["colour"] / np.float32(255))
    return from_arrays(rows["mean"], rows["quat"] / np.float32(128) - 1, rows["scale"], rows["opacity"] / 255, sh)
