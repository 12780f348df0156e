"""PlayCanvas's compressed PLY, through gsply.

gsply is imported where it is used, because it loads numba, which the plain formats can do without.
"""

import threading
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from plyfile import PlyData, PlyElement
from scipy.special import expit

from flex4d.splats.formats.fields import arrays, from_arrays, log_scales, logit_opacities, spatial_order
from flex4d.splats.formats.gsply_loader import load_gsply
from flex4d.splats.formats.ply import rest_table
from flex4d.splats.splats import Splats

if TYPE_CHECKING:
    from gsply import GSData

_CHUNK = 256  # splats that share their ranges in a compressed PLY
_COLOUR_RANGE = {"min_r": 0, "min_g": 0, "min_b": 0, "max_r": 1, "max_g": 1, "max_b": 1}  # where chunks give none
_CHUNK_FIELDS = [f"{end}_{kind}{axis}" for kind in ("", "scale_") for end in ("min", "max") for axis in "xyz"]
_CHUNK_FIELDS += _COLOUR_RANGE
_VERTEX_FIELDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_KERNELS = threading.Lock()  # numba's fallback thread pool aborts when two threads start parallel kernels


def _stored(splats: Splats) -> list[np.ndarray]:
    """The fields in gsply's order. Neighbours follow each other, so that ranges are tight and bytes compress."""
    fields = arrays(splats)
    order = spatial_order(fields[0])
    means, quats, scales, opacities, sh = (field.take(order, 0) for field in fields)
    return [means, log_scales(scales), quats, logit_opacities(opacities), sh]


def from_gsply(data: GSData) -> Splats:
    sh = data.sh0[:, None] if data.shN is None else np.concatenate([data.sh0[:, None], data.shN], 1)
    return from_arrays(data.means, data.quats, np.exp(data.scales), expit(data.opacities), sh)


def write_compressed(path: Path, splats: Splats) -> None:
    gsply = load_gsply()
    means, scales, quats, opacities, sh = _stored(splats)
    rest = rest_table(sh) if sh.shape[1] > 1 else None
    with _KERNELS:
        data = gsply.compress_to_bytes(means, scales, quats, opacities, sh[:, 0].copy(), rest, validate=False)
    path.write_bytes(data)


def read_compressed(ply: PlyData) -> Splats:
    gsply = load_gsply()
    count = ply["vertex"].count
    names = [element.name for element in ply]
    is_whole = ply["chunk"].count == -(-count // _CHUNK) and ("sh" not in names or ply["sh"].count == count)
    if not is_whole or names not in (["chunk", "vertex"], ["chunk", "vertex", "sh"]):  # gsply's kernels do not check
        raise ValueError("its chunks do not match its splats")
    elements = [_laid_out(ply["chunk"], _CHUNK_FIELDS, "<f4"), _laid_out(ply["vertex"], _VERTEX_FIELDS, "<u4")]
    if "sh" in names:
        elements.append(_laid_out(ply["sh"], [f"f_rest_{i}" for i in range(len(ply["sh"].properties))], "u1"))
    buffer = BytesIO()
    PlyData(elements, byte_order="<").write(buffer)
    return from_gsply(gsply.decompress_from_bytes(buffer.getvalue()))


def _laid_out(element: PlyElement, fields: list[str], dtype: str) -> PlyElement:
    """The element as gsply takes it to be, whatever the header says: these fields, in this order."""
    rows = np.empty(element.count, [(name, dtype) for name in fields])
    for name in fields:
        rows[name] = element[name] if name in element else _COLOUR_RANGE[name]
    return PlyElement.describe(rows, element.name)
