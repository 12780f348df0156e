"""Adam on a table with one row for each Gaussian. A step touches only the rows that are alive at its time."""

import math

import torch
from torch import Tensor

from flex4d.splats.gaussians import Gaussians, shapes
from flex4d.splats.lanes import WIDTH
from flex4d.splats.splats import Splats

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-15
REGULARISATION = 0.01
"""The weight of FreeTimeGS's 4D term, the mean of opacity × stopgrad(fade), which lets hidden Gaussians die."""
DECAY1, DECAY2, PULL, VISITS = range(4)
"""Columns of the statistics: each beta to the power of the row's steps; its summed gradient; how many were summed."""


def pack(gaussians: Gaussians) -> Tensor:
    """[N, columns]: the fields side by side, padded to whole vectors."""
    table = torch.cat([field.reshape(len(field), math.prod(field.shape[1:])) for field in gaussians], 1)
    return torch.nn.functional.pad(table, (0, -table.shape[1] % WIDTH))


def unpack(table: Tensor, coefficients: int) -> Gaussians:
    """The fields as views of the table."""
    layout = shapes(len(table), coefficients).values()
    sizes = [math.prod(shape[1:]) for shape in layout]
    columns = table.split([*sizes, table.shape[1] - sum(sizes)], 1)
    return Gaussians(*(column.view(shape) for column, shape in zip(columns, layout, strict=False)))


class Optimiser:
    """In plain torch, for CUDA. Rows from `free` onwards are drawn but never changed."""

    def __init__(self, gaussians: Gaussians, free: int) -> None:
        self.table, self.free, self._coefficients = pack(gaussians), free, gaussians.sh.shape[1]
        self.gaussians = unpack(self.table, self._coefficients)
        self.moments = self.table.new_zeros(len(self.table), 2, self.table.shape[1])
        self.statistics = self.table.new_tensor([1, 1, 0, 0]).repeat(len(self.table), 1)

    def forget(self, rows: Tensor) -> None:
        self.moments[rows] = 0
        self.statistics[rows] = self.table.new_tensor([1, 1, 0, 0])

    def pose(self, rows: Tensor, time: float) -> Splats:
        """Rising rows as splats at a time. Backpropagate into them, then call `descend`."""
        self._rows, self._time, self._leaf = rows, time, self.table[rows].requires_grad_()
        return unpack(self._leaf, self._coefficients).pose(time)

    def descend(self, rates: Tensor) -> None:
        """One step, with a learning rate for each column."""
        rows, leaf, gradient = self._rows, self._leaf.detach(), self._leaf.grad
        assert gradient is not None
        values, slopes = unpack(leaf, self._coefficients), unpack(gradient, self._coefficients)
        opacity, fade = values.logit_opacities.sigmoid(), values.fade(self._time)
        slopes.logit_opacities.add_(REGULARISATION / max(len(rows), 1) * fade * opacity * (1 - opacity))
        statistics = self.statistics[rows] * leaf.new_tensor([BETA1, BETA2, 1, 1])
        statistics[:, PULL] += slopes.means.norm(dim=1)
        statistics[:, VISITS] += fade
        first, second = self.moments[rows].unbind(1)
        first, second = first.lerp(gradient, 1 - BETA1), second.lerp(gradient.square(), 1 - BETA2)
        step = (
            first / (1 - statistics[:, DECAY1, None]) / ((second / (1 - statistics[:, DECAY2, None])).sqrt() + EPSILON)
        )
        self.table[rows] = leaf - step * rates * (rows < self.free)[:, None]
        self.moments[rows], self.statistics[rows] = torch.stack([first, second], 1), statistics
