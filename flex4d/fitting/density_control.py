"""Moving nearly transparent Gaussians to where they are needed."""

import math

import numpy as np
import torch

from flex4d.fitting.backends.base import PULL, VISITS, Optimiser

_DEAD = 0.03
_SHRINK = 1.3


def relocate(optimiser: Optimiser, rng: np.random.Generator, most: int) -> None:
    """Up to `most` dead Gaussians each split a living one, drawn by half its gradient and half its opacity."""
    gaussians, statistics = optimiser.gaussians.select(slice(optimiser.free)), optimiser.statistics
    opacities = gaussians.logit_opacities.sigmoid()
    is_alive = opacities > _DEAD
    pulls = statistics[:, PULL] / (statistics[:, VISITS] + 1) * is_alive
    scores = (0.5 * pulls / (pulls.mean() + 1e-30) + 0.5 * opacities / opacities.mean()) * is_alive
    statistics[:, PULL : VISITS + 1] *= 0.8
    dead = (~is_alive).nonzero()[:, 0]
    dead = dead[: min(most, len(opacities) - len(dead))]
    if not len(dead):
        return
    # The largest of score / exponential noise are a weighted draw without replacement.
    noise = torch.empty_like(scores).exponential_(
        generator=torch.Generator(scores.device).manual_seed(int(rng.integers(2**62)))
    )
    parents = (scores / noise).topk(len(dead), sorted=False).indices
    chosen = gaussians.select(parents)
    longest = chosen.log_scales.argmax(1, keepdim=True)
    local = torch.zeros_like(chosen.means).scatter(1, longest, 0.6 * chosen.log_scales.gather(1, longest).exp())
    w, axis = torch.nn.functional.normalize(chosen.quats, dim=1).split([1, 3], 1)
    offsets = local + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, local) + w * local)
    gaussians.log_scales[parents] = chosen.log_scales.scatter_add(1, longest, torch.full_like(w, -math.log(_SHRINK)))
    gaussians.logit_opacities[parents] = (1 - (1 - opacities[parents]) ** 0.7).logit(1e-4)
    optimiser.table[dead] = optimiser.table[parents]
    gaussians.means[parents] += offsets
    gaussians.means[dead] -= offsets
    optimiser.forget(dead)
