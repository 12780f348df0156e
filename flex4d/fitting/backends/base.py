"""What the CPU's and the GPU's optimisers share: a table with one row for each Gaussian, and what a step is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from flex4d.fitting.data import Target
from flex4d.splats.columns import pack, unpack
from flex4d.splats.gaussians import Gaussians

BETA1, BETA2 = 0.7, 0.99
EPSILON = 1e-15
GRADIENT_SUM, VISITS, DECAY1, DECAY2 = range(4)
"""Columns of the statistics: a row's summed gradient; how many were summed; each beta to the power of its steps."""
_INITIAL_STATISTICS = 0, 0, 1, 1


class Sample(NamedTuple):
    """One picture of a step."""

    time: float
    target: Target


class Descent(NamedTuple):
    """What an optimiser does beyond plain Adam on the pictures' losses."""

    regularisation: float = 0.01
    """The weight of FreeTimeGS's 4D term, the mean of opacity × stopgrad(fade), which lets hidden Gaussians die."""
    damping: float = 0
    """Adam's epsilon, as a share of each column's mean gradient: a Gaussian that is nearly hidden then hardly moves."""
    blocks: float | None = None
    """Blocks of pixels that a CPU's step samples, for each of its Gaussians. None draws them all."""


class Optimiser(ABC):
    """Adam on the Gaussians. Rows from `free` onwards are drawn but never changed."""

    def __init__(self, gaussians: Gaussians, free: int, descent: Descent = Descent()) -> None:
        self.descent = descent
        self.table = pack(gaussians)
        self.free = free
        self.coefficients = gaussians.sh.shape[1]
        self.gaussians = unpack(self.table, self.coefficients)
        self.moments = self.table.new_zeros(2, free, self.table.shape[1])
        self.statistics = self.table.new_tensor(_INITIAL_STATISTICS).repeat(free, 1)

    def reset_rows(self, rows: Tensor) -> None:
        self.moments[:, rows] = 0
        self.statistics[rows] = self.table.new_tensor(_INITIAL_STATISTICS)

    @abstractmethod
    def update_active_set(self, times: Sequence[float]) -> None:
        """Find which rows are alive at each time. Until the next update, steps draw only those."""

    @abstractmethod
    def step(
        self, samples: Sequence[Sample], colour_maps: Tensor, backdrops: Tensor, rates: Tensor, *, rough: bool = False
    ) -> Tensor:
        """Minimise the samples' losses, at a learning rate for each column. Returns the colour maps' gradients.

        A `rough` step may leave out what hardly shows.
        """
