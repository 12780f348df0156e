"""What the formats share: splats as NumPy columns, and the ways that files store each field."""

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.runtime.resources import free_host_memory
from flex4d.splats.splats import Splats

_COPIES = 4  # of a file's splats that reading and placing them takes
_MORTON_BITS = np.array([int(f"{value:b}", 8) for value in range(1024)], np.uint64)  # two zeros between the bits


def arrays(splats: Splats) -> list[np.ndarray]:
    """Means, unit quaternions, scales, opacities and harmonics."""
    unit = splats._replace(quats=torch.nn.functional.normalize(splats.quats, dim=1))
    return [tensor.detach().cpu().float().numpy() for tensor in unit]


def side_by_side(*columns: np.ndarray) -> np.ndarray:
    """The bytes of arrays [N, ...], splat by splat. Whole entries are copied, which is quicker than hstack."""
    tables = [column.reshape(len(column), -1) for column in columns if column.size]
    tables = [table if table[0].flags.c_contiguous else table.copy() for table in tables]
    entries = [table.view(f"V{table[0].nbytes}")[:, 0] for table in tables]
    return np.rec.fromarrays(entries).view(np.uint8, np.ndarray)


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def check_room(count: int, coefficients: int) -> None:
    """Refuse a file whose splats would not fit in memory."""
    splat_bytes = 4 * (11 + 3 * coefficients)
    needed = _COPIES * count * splat_bytes
    free = free_host_memory()
    if needed > free:
        raise InputError(
            f"The scene's {count:,} splats need about {needed / 1e9:.2g} GB of memory, and {free / 1e9:.2g} GB is "
            "free. Close other programs, or thin the scene."
        )


def from_arrays(*fields: np.ndarray) -> Splats:
    """Splats from the fields of a file, without those that are not finite: trainers leave a few."""
    fields = tuple(np.asarray(field, np.float32) for field in fields)
    is_finite = np.logical_and.reduce([(np.abs(f) < 1e15).all(tuple(range(1, f.ndim))) for f in fields])
    if fields[-1].shape[1] not in (1, 4, 9, 16):
        raise ValueError("its colours are not harmonics of degree 0 to 3")
    if not is_finite.any():
        raise ValueError("it holds no splats")
    *geometry, sh = (field[is_finite] for field in fields)
    return Splats(*map(torch.from_numpy, (*geometry, _without_padding(sh))))


def _without_padding(sh: np.ndarray) -> np.ndarray:
    """Harmonics without the top degrees that are zero throughout, which would only slow the drawing."""
    used = next(count for count in (1, 4, 9, 16) if not sh[:, count:].any())
    return np.ascontiguousarray(sh[:, :used])


def spatial_order(points: np.ndarray) -> np.ndarray:
    """Indices that put points [N, 3] along a Morton curve, so that most neighbours in the order are near in space."""
    axes = np.ascontiguousarray(points.T)
    axes = axes - axes.min(1, keepdims=True)
    x, y, z = _MORTON_BITS.take((axes * (1023 / max(float(axes.max()), 1e-9))).astype(np.intp))
    return np.sort((x | y << 1 | z << 2) << 32 | np.arange(len(points), dtype=np.uint64)).astype(np.uint32)


def log_scales(scales: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(scales, 1e-12))


def logit_opacities(opacities: np.ndarray) -> np.ndarray:
    opacities = opacities.clip(1e-6, 1 - 1e-6)
    return np.log(opacities / (1 - opacities))
