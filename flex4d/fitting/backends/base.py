"""What the CPU's and the GPU's optimisers share: a table with one row for each Gaussian, and what a step is given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flex4d.fitting.data import Target
from flex4d.runtime.simd import WIDTH
from flex4d.splats.gaussians import Gaussians, shapes

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-15
REGULARISATION = 0.01
"""The weight of FreeTimeGS's 4D term, the mean of opacity × stopgrad(fade), which lets hidden Gaussians die."""
PULL, VISITS, DECAY1, DECAY2 = range(4)
"""Columns of the statistics: a row's summed gradient; how many were summed; each beta to the power of its steps."""


class Shot(NamedTuple):
    """One picture of a step."""

    time: float
    target: Target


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


class Optimiser(ABC):
    """Adam on the Gaussians. Rows from `free` onwards are drawn but never changed."""

    def __init__(self, gaussians: Gaussians, free: int) -> None:
        self.table, self.free, self.coefficients = pack(gaussians), free, gaussians.sh.shape[1]
        self.gaussians = unpack(self.table, self.coefficients)
        self.moments = self.table.new_zeros(2, free, self.table.shape[1])
        self.statistics = self.table.new_tensor([0, 0, 1, 1]).repeat(free, 1)

    def forget(self, rows: Tensor) -> None:
        self.moments[:, rows] = 0
        self.statistics[rows] = self.table.new_tensor([0, 0, 1, 1])

    def alive(self, times: Sequence[float]) -> Tensor:
        """bool [times, N]."""
        (births, deaths), moments = self.gaussians.lifetimes(), self.table.new_tensor(times)[:, None]
        return (births <= moments) & (moments <= deaths)

    @abstractmethod
    def survey(self, times: Sequence[float]) -> None:
        """Find which rows are alive at each time. Until the next survey, steps draw only those."""

    @abstractmethod
    def step(self, shots: Sequence[Shot], colour_maps: Tensor, backdrops: Tensor, rates: Tensor) -> Tensor:
        """Descend the shots' losses, at a rate for each column. Returns the colour maps' gradients."""
