"""Changing a batch of examples where it lies, so that the network never sees the same picture twice."""

import torch
from torch import Tensor
from torch.nn import functional as F

from flex4d.body import load_body
from flex4d.body.skeleton import JOINTS, PARTS, other_sides
from flex4d.generation.proxy.crop import CELLS, GRID, PATCH
from flex4d.training.surface.shards import Batch

_GRAINS = 40, 110, 260  # blotches across a crop: from shading, through folds, to weave


class Variation:
    """All of its work is queued on the device, and none of it waits."""

    def __init__(self, device: torch.device) -> None:
        self.random, self._device = torch.Generator(device), device
        self._keypoints = torch.tensor(other_sides([*JOINTS, *load_body().landmarks]), device=device)
        self._parts = torch.tensor([*other_sides(PARTS), -1], dtype=torch.int8, device=device)
        self._flip = torch.tensor([-1, 1, 1], device=device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, device=self._device)

    def __call__(self, batch: Batch) -> Batch:
        chosen = self.uniform(len(batch["places"])) < 0.5
        batch = batch | {
            name: torch.where(chosen.view(-1, *[1] * (values.ndim - 1)), values, batch[name])
            for name, values in self.mirrored(batch).items()
        }
        return batch | {"patches": self._recoloured(batch["patches"], batch["places"])}

    def mirrored(self, batch: Batch) -> Batch:
        """What differs in the examples' mirror images."""

        def cells(name: str) -> Tensor:
            return batch[name].unflatten(2, (CELLS, CELLS)).flip(3).flatten(2, 3)

        return {
            "patches": batch["patches"].flip(3),
            "places": batch["places"] * self._flip[:2] + (GRID - 1) * (self._flip[:2] < 0),
            "parts": self._parts[cells("parts").long()],
            "rest": cells("rest") * self._flip,
            "depth": cells("depth"),
            "keypoints": batch["keypoints"][:, self._keypoints] * self._flip + GRID * (self._flip < 0),
        }

    def _recoloured(self, patches: Tensor, places: Tensor) -> Tensor:
        """Other hues, tones and blotches on the subject. The backdrop keeps its grey."""

        def amount(most: float, odds: float, channels: int = 1) -> Tensor:
            """For each example, up to `most` either way, or else zero."""
            size = most * (2 * self.uniform(len(patches), 1, 1, 1, channels) - 1)
            return size * (self.uniform(len(patches), 1, 1, 1, 1) < odds)

        before, alpha = (patches / 255).split(3, dim=-1)
        grey = before.mean(-1, keepdim=True)
        hue, saturation = amount(torch.pi, 0.25) + amount(0.25, 0.7), 1 + amount(0.6, 0.6)
        across = before.roll(1, -1) - before.roll(-1, -1)  # the chroma, turned a quarter about the grey axis
        colours = grey + (before - grey) * (saturation * hue.cos()) + across * (saturation * hue.sin() / 3**0.5)
        light = amount(0.35, 0.7) + amount(0.1, 0.5, 3)
        for grain in _GRAINS:
            light = light + amount(0.3, 0.35) * self._blotches(grain, places)
        colours = (colours.clamp(0, 1) ** amount(0.45, 0.6).exp() * light.exp()).clamp(max=1)
        return torch.cat([(255 * before.lerp(colours, alpha) + 0.5).byte(), patches[..., 3:]], -1)

    def _blotches(self, grain: int, places: Tensor) -> Tensor:
        """Smooth noise (B, N, PATCH, PATCH, 1). Each example takes its own part of one field."""
        field = F.interpolate(2 * self.uniform(1, 1, grain, grain) - 1, GRID * PATCH, mode="bicubic")
        moved = (places + (GRID * self.uniform(len(places), 1, 2)).long()) % GRID
        return field.view(GRID, PATCH, GRID, PATCH, 1)[moved[..., 1], :, moved[..., 0]]

    def thinned(self, batch: Batch, kept: int) -> Batch:
        """With only some of each example's patches; those off the subject go first."""
        empty = (batch["parts"] < 0).all(2)
        tokens = (self.uniform(*empty.shape) + 0.5 * empty).argsort(1)[:, :kept]
        rows = torch.arange(len(tokens), device=self._device)[:, None]
        return {name: v[rows, tokens] if v.shape[:2] == empty.shape else v for name, v in batch.items()}
