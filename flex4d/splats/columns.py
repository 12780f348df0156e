"""The column layout of Gaussians, shared by the optimiser's table and the CPU rasteriser's groups.

The fields of `Gaussians` lie side by side, in order. A posed splat keeps its own fields in the same columns, with scale
and opacity activated. The fields before the harmonics fill exactly one SIMD vector, which the kernels rely on.
"""

import math
from itertools import accumulate

import torch
from torch import Tensor

from flex4d.runtime.simd import WIDTH
from flex4d.splats.gaussians import Gaussians, shapes


def _widths(coefficients: int) -> list[int]:
    return [math.prod(shape) for shape in shapes(1, coefficients).values()]


_FIRST_COLUMN = dict(zip(Gaussians._fields, accumulate(_widths(1), initial=0), strict=False))
MEAN = _FIRST_COLUMN["means"]
VELOCITY = _FIRST_COLUMN["velocities"]
TIME = _FIRST_COLUMN["times"]
DURATION = _FIRST_COLUMN["log_durations"]
SCALE = _FIRST_COLUMN["log_scales"]
QUAT = _FIRST_COLUMN["quats"]
OPACITY = _FIRST_COLUMN["logit_opacities"]
SH = _FIRST_COLUMN["sh"]
assert SH == WIDTH


def pack(gaussians: Gaussians) -> Tensor:
    """[N, columns]: the fields side by side, padded to whole vectors."""
    widths = _widths(gaussians.sh.shape[1])
    table = torch.cat([field.reshape(len(field), width) for field, width in zip(gaussians, widths, strict=True)], 1)
    return torch.nn.functional.pad(table, (0, -table.shape[1] % WIDTH))


def unpack(table: Tensor, coefficients: int) -> Gaussians:
    """The fields as views of the table."""
    widths = _widths(coefficients)
    *fields, _padding = table.split([*widths, table.shape[1] - sum(widths)], 1)
    field_shapes = shapes(len(table), coefficients).values()
    return Gaussians(*(field.view(shape) for field, shape in zip(fields, field_shapes, strict=True)))
