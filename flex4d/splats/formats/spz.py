"""Niantic's SPZ. Version 2 is written, because Unity's importer takes no other; gsply reads versions 2 to 4."""

import gzip
import struct
import zlib
from math import isqrt
from pathlib import Path

import numpy as np
from zstandard import ZstdError

from flex4d.splats.formats.fields import arrays, check_room, log_scales, spatial_order, to_bytes
from flex4d.splats.formats.gsply_loader import load_gsply
from flex4d.splats.formats.packed import from_gsply
from flex4d.splats.splats import Splats

_HEADER = struct.Struct("<4sIIBBxx")  # magic, version, count, degree, fractional bits
_COLOUR_SCALE = 0.15  # of the first harmonic, to fit a byte
_GZIP_LEVEL = 1

# A Gaussian is unchanged by a half turn about any of its own axes: wxyz times 1, −i, −j or −k.
_HALF_TURN_ORDER = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_HALF_TURN_SIGNS = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [1, 1, -1, -1], [1, -1, 1, -1]], np.float32)


def write(path: Path, splats: Splats) -> None:
    fields = arrays(splats)
    order = spatial_order(fields[0])  # neighbours compress better
    means, quats, scales, opacities, sh = (field.take(order, 0) for field in fields)
    fractional_bits = min(12, 22 - int(np.log2(np.abs(means).max() + 1)))
    fixed_point = np.rint(means * 2**fractional_bits).astype("<i4")
    sections = (
        fixed_point.view(np.uint8).reshape(-1, 4)[:, :3],
        to_bytes(opacities * 255),
        to_bytes(sh[:, 0] * (_COLOUR_SCALE * 255) + 127.5),
        to_bytes((log_scales(scales) + 10) * 16),
        to_bytes((_with_largest_w(quats)[:, 1:] + 1) * 127.5),
        to_bytes(sh[:, 1:] * 128 + 128),
    )
    header = _HEADER.pack(b"NGSP", 2, len(means), isqrt(sh.shape[1]) - 1, fractional_bits)
    path.write_bytes(gzip.compress(b"".join([header, *(part.tobytes() for part in sections)]), _GZIP_LEVEL, mtime=0))


def _with_largest_w(quats: np.ndarray) -> np.ndarray:
    """The same Gaussians, with w ≥ 0.5. Readers work w out from 8-bit x, y and z, coarsely where it is small."""
    largest = np.abs(quats).argmax(1)
    turned = np.take_along_axis(quats, _HALF_TURN_ORDER[largest], 1) * _HALF_TURN_SIGNS[largest]
    return turned * np.sign(turned[:, :1])


def read(path: Path) -> Splats:
    gsply = load_gsply()
    try:
        with path.open("rb") as file:  # versions before 4 are gzip, header and all
            header = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(_HEADER.size)
        magic, version, count, degree, _ = _HEADER.unpack(header)
        if magic != b"NGSP" or not 2 <= version <= 4 or degree > 3:
            raise ValueError("it is not SPZ of version 2 to 4 and degree 0 to 3")
        check_room(count, (degree + 1) ** 2)
        return from_gsply(gsply.read_spz(path))
    except (ZstdError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(error) from error
