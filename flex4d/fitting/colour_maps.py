"""Per-camera affine colour maps, which take up differences in exposure and white balance during the fit only."""

import torch
from torch import Tensor

_RATE = 4e-3
_STIFFNESS = 0.01  # pulls each map back towards none, so that it does not soak up what the splats should explain


class ColourMaps:
    """The real cameras' maps average to no change, so that the actor keeps their colours."""

    def __init__(self, is_real: Tensor) -> None:
        anchors = (is_real if is_real.any() else ~is_real).float()[:, None, None]
        self._anchors, self._none = anchors / anchors.sum(), torch.eye(3, 4, device=is_real.device)
        self._changes, self._first, self._second = anchors.new_zeros(3, len(is_real), 3, 4)
        self._steps = torch.zeros_like(anchors)

    def __getitem__(self, cameras: Tensor) -> Tensor:
        """[cameras, 3, 4], applied to colour multiplied by alpha, then alpha."""
        return self._none - (self._anchors * self._changes).sum(0) + self._changes.index_select(0, cameras)

    def descend(self, cameras: Tensor, gradients: Tensor, rate_scale: float) -> None:
        """One step of Adam for each camera that is named, however often."""
        moves = torch.zeros_like(self._steps).index_fill_(0, cameras, 1)
        summed = torch.zeros_like(self._changes).index_add_(0, cameras, gradients)
        gradient = summed.mul_(1 - self._anchors).add_(self._changes, alpha=_STIFFNESS)
        steps = self._steps.add_(moves).clamp(min=1)
        first = self._first.lerp_(gradient, 0.1 * moves) / (1 - 0.9**steps)
        second = self._second.lerp_(gradient.square(), 0.01 * moves) / (1 - 0.99**steps)
        self._changes.addcdiv_(first * moves, second.sqrt_().add_(1e-12), value=-_RATE * rate_scale)
