"""FreeTimeGS Gaussians: each moves in a straight line, and fades in and out around its own time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flex4d.splats.splats import MIN_OPACITY, Splats


class Gaussians(NamedTuple):
    means: Tensor
    """[N, 3], metres, at each one's own time."""
    velocities: Tensor
    """[N, 3], metres a second."""
    times: Tensor
    """[N], seconds."""
    log_durations: Tensor
    """[N]: the fade's standard deviation in seconds, as its logarithm."""
    log_scales: Tensor
    """[N, 3]."""
    quats: Tensor
    """[N, 4], wxyz."""
    logit_opacities: Tensor
    """[N], at each one's own time."""
    sh: Tensor
    """[N, (degree + 1)², 3]."""

    def to(self, device: torch.device | str) -> Gaussians:
        return Gaussians(*(tensor.to(device) for tensor in self))

    def select(self, rows: Tensor | slice) -> Gaussians:
        """By a slice (which gives views), a mask or indices."""
        if isinstance(rows, slice):
            return Gaussians(*(tensor[rows] for tensor in self))
        indices = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return Gaussians(*(tensor.index_select(0, indices) for tensor in self))  # several times faster than indexing

    def fade(self, time: float | Tensor) -> Tensor:
        """[N]: temporal opacity."""
        return torch.exp(-0.5 * ((time - self.times) * torch.exp(-self.log_durations)).square())

    def pose(self, time: float | Tensor) -> Splats:
        """Every Gaussian at a time, or each at its own, visible or not."""
        means = self.means + self.velocities * (time - self.times)[:, None]
        scales = self.log_scales.exp()
        opacities = self.logit_opacities.sigmoid() * self.fade(time)
        return Splats(means, self.quats, scales, opacities, self.sh)

    def lifetimes(self) -> tuple[Tensor, Tensor]:
        """[N] and [N]: the times between which each one is visible. Both are NaN if it never is."""
        headroom = torch.nn.functional.logsigmoid(self.logit_opacities) - math.log(MIN_OPACITY)
        half_life = self.log_durations.exp() * (2 * headroom).sqrt()
        return self.times - half_life, self.times + half_life


def concatenate(parts: Sequence[Gaussians]) -> Gaussians:
    return Gaussians(*map(torch.cat, zip(*parts, strict=True)))


def shapes(count: int, coefficients: int) -> dict[str, tuple[int, ...]]:
    """The shape of each field."""
    trailing = (3,), (3,), (), (), (3,), (4,), (), (coefficients, 3)
    return {name: (count, *rest) for name, rest in zip(Gaussians._fields, trailing, strict=True)}
