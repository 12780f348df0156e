"""A crop's mirror image, and what becomes of all that is said of it."""

import torch
from torch import Tensor

from flex4d.avatar.perception.crop import CELLS, GRID
from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.network import Prediction
from flex4d.bodies.anatomy import other_sides
from flex4d.runtime.devices import send


class Mirror:
    """Every method takes a batch, and is its own inverse. One hand's keypoints become the other's, in their order."""

    def __init__(self, framing: Framing, device: torch.device) -> None:
        names = [framing.body.keypoint_names[index] for index in framing.keypoints]
        self._keypoints = send(range(len(names)) if framing.is_hand else other_sides(names), device, torch.long)
        self._parts = send([*other_sides(framing.body.anatomy.parts), -1], device, torch.long)
        self._flip = send([-1, 1, 1], device)

    def crop(self, patches: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        return patches.flip(3), torch.stack([GRID - 1 - places[..., 0], places[..., 1]], -1)

    def cells(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (CELLS, CELLS)).flip(3).flatten(2, 3)

    def part_numbers(self, parts: Tensor) -> Tensor:
        """Indices into the anatomy's parts, or -1."""
        return self._parts[parts.long()]

    def rest(self, places: Tensor) -> Tensor:
        return places * self._flip

    def keypoints(self, keypoints: Tensor) -> Tensor:
        return keypoints[:, self._keypoints] * self._flip + GRID * (self._flip < 0)

    def prediction(self, prediction: Prediction) -> Prediction:
        return Prediction(
            parts=self.cells(prediction.parts)[..., self._parts[:-1]],
            rest=self.rest(self.cells(prediction.rest)),
            rest_sigma=self.cells(prediction.rest_sigma),
            depth=self.cells(prediction.depth),
            heat=prediction.heat[..., self._keypoints],
            keypoints=self.keypoints(prediction.keypoints),
            sigma=prediction.sigma[:, self._keypoints],
            hand=prediction.hand,
        )
