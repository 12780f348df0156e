"""The two quantised formats, through gsply: PlayCanvas's compressed PLY, and Niantic's SPZ.

gsply is imported where it is used, because it loads numba, which the plain formats can do without.
"""

import gzip
import struct
import threading
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from plyfile import PlyData
from scipy.special import expit
from zstandard import ZstdError

from flex4d.splats.formats.fields import arrays, check_room, from_arrays, log_scales, logit_opacities, spatial_order
from flex4d.splats.formats.ply import rest_table
from flex4d.splats.splats import Splats

if TYPE_CHECKING:
    from gsply import GSData

_CHUNK = 256  # splats that share their ranges in a compressed PLY
_SPZ_HEADER = struct.Struct("<4sIIB")
_KERNELS = threading.Lock()  # numba's fallback thread pool aborts when two threads start parallel kernels


def _stored(splats: Splats) -> list[np.ndarray]:
    """The fields in gsply's order. Neighbours follow each other, so that ranges are tight and bytes compress."""
    fields = arrays(splats)
    order = spatial_order(fields[0])
    means, quats, scales, opacities, sh = (field.take(order, 0) for field in fields)
    return [means, log_scales(scales), quats, logit_opacities(opacities), sh]


def _loaded(data: "GSData") -> Splats:
    sh = data.sh0[:, None] if data.shN is None else np.concatenate([data.sh0[:, None], data.shN], 1)
    return from_arrays(data.means, data.quats, np.exp(data.scales), expit(data.opacities), sh)


def write_compressed(path: Path, splats: Splats) -> None:
    import gsply

    means, scales, quats, opacities, sh = _stored(splats)
    rest = rest_table(sh) if sh.shape[1] > 1 else None
    with _KERNELS:
        data = gsply.compress_to_bytes(means, scales, quats, opacities, sh[:, 0].copy(), rest, validate=False)
    path.write_bytes(data)


def read_compressed(path: Path, ply: PlyData) -> Splats:
    import gsply

    count, names = ply["vertex"].count, [element.name for element in ply]
    is_whole = ply["chunk"].count == -(-count // _CHUNK) and ("sh" not in names or ply["sh"].count == count)
    if not is_whole or names not in (["chunk", "vertex"], ["chunk", "vertex", "sh"]):  # gsply's kernels do not check
        raise ValueError("its chunks do not match its splats")
    return _loaded(gsply.decompress_from_bytes(path.read_bytes()))


def write_spz(path: Path, splats: Splats) -> None:
    """Version 3, the newest that every player reads."""
    import gsply

    means, scales, quats, opacities, sh = _stored(splats)
    data = gsply.GSData.from_arrays(means, scales, _half_turned(quats), opacities, sh[:, 0], sh[:, 1:], format="ply")
    gsply.write_spz(path, data, version=3, fractional_bits=min(12, 22 - int(np.log2(np.abs(means).max() + 1))))


def read_spz(path: Path) -> Splats:
    import gsply

    try:
        with path.open("rb") as file:  # versions before 4 are gzip, header and all
            header = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(_SPZ_HEADER.size)
        magic, version, count, degree = _SPZ_HEADER.unpack(header)
        if magic != b"NGSP" or not 2 <= version <= 4 or degree > 3:
            raise ValueError("it is not SPZ of version 2 to 4 and degree 0 to 3")
        check_room(count, (degree + 1) ** 2)
        data = gsply.read_spz(path)
    except (ZstdError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(error) from error
    data.quats = _half_turned(data.quats)
    return _loaded(data)


def _half_turned(quats: np.ndarray) -> np.ndarray:
    """Each splat turned over its own x axis, which changes no picture. SPZ's readers do so when they convert to PLY."""
    return quats[:, [1, 0, 3, 2]] * np.array([-1, 1, 1, -1], np.float32)
