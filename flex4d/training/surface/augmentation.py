"""Cheap changes to a batch on its device, so that an example is never seen twice alike."""

import torch

from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.mirroring import Mirror
from flex4d.training.streaming import Batch

_TINT = 0.05  # standard deviations: of the mixing of colour channels...
_EXPOSURE = 0.15  # ...of the logarithms of gain and gamma...
_NOISE = 0.012  # ...and of noise, at most
_SHUFFLE_PROBABILITY = 0.1  # that red and blue change places, so that skin cannot be known by its colour alone
_THIN_PROBABILITY = 0.8
_KEPT_SHARE = 0.7  # of the patches
_BY_PATCH = ("patches", "features", "places", "parts", "rest", "depth")


def augmented(batch: Batch, framing: Framing) -> Batch:
    """Recoloured, and perhaps mirrored. Like `thinned`, it draws on torch's generators."""
    batch = batch | {"patches": _recoloured(batch["patches"])}
    if not framing.is_hand and torch.rand(()) < 0.5:
        mirror = Mirror(framing, batch["patches"].device)
        patches, places = mirror.crop(batch["patches"], batch["places"])
        batch |= {
            "patches": patches,
            "places": places,
            "parts": mirror.part_numbers(mirror.cells(batch["parts"])),
            "rest": mirror.rest(mirror.cells(batch["rest"])),
            "depth": mirror.cells(batch["depth"]),
            "keypoints": mirror.keypoints(batch["keypoints"]),
        }
    return batch


def thinned(batch: Batch) -> Batch:
    """Mostly without some of its patches, the empty ones first, which is quicker and resists overfitting."""
    if torch.rand(()) > _THIN_PROBABILITY:
        return batch
    parts = batch["parts"]
    order = (torch.rand(parts.shape[:2], device=parts.device) + 0.5 * (parts < 0).all(-1)).argsort(1)
    kept = torch.arange(len(parts), device=parts.device)[:, None], order[:, : int(_KEPT_SHARE * parts.shape[1])]
    return batch | {name: batch[name][kept] for name in _BY_PATCH if name in batch}


def _recoloured(patches: torch.Tensor) -> torch.Tensor:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(len(patches), *shape, device=patches.device)

    pixels = patches.flatten(1, 3).float() / 255
    colours, alpha = pixels[..., :3], pixels[..., 3:]
    is_shuffled = torch.rand_like(normal(1, 1)) < _SHUFFLE_PROBABILITY
    changed = torch.where(is_shuffled, colours.flip(-1), colours)
    changed = changed + (changed[..., None] * (_TINT * normal(1, 3, 3))).sum(-2)
    changed = changed.clamp(min=0) ** (_EXPOSURE * normal(1, 1)).exp() * (_EXPOSURE * normal(1, 1)).exp()
    changed = changed + _NOISE * torch.rand_like(normal(1, 1)) * torch.randn_like(alpha)
    pixels = torch.cat([colours.lerp(changed.clamp(0, 1), alpha), alpha], -1)
    return (255 * pixels).round().to(torch.uint8).reshape(patches.shape)
