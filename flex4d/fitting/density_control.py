"""Moving nearly transparent Gaussians to where they are needed."""

import math

import numpy as np
import torch

from flex4d.fitting.backends.base import GRADIENT_SUM, VISITS, Optimiser

_DEAD_OPACITY = 0.03
_STATISTICS_DECAY = 0.8  # at each relocation
_SPLIT_OFFSET = 0.6  # standard deviations along the parent's longest axis, each way
_SPLIT_SHRINK = 1.3  # of that axis
_SPLIT_EXPONENT = 0.7  # each half's transmittance is the parent's to this power


def relocate(optimiser: Optimiser, rng: np.random.Generator, most: int) -> None:
    """Up to `most` dead Gaussians each split a living one, drawn by half its gradient and half its opacity."""
    gaussians = optimiser.gaussians.select(slice(optimiser.free))
    statistics = optimiser.statistics
    opacities = gaussians.logit_opacities.sigmoid()
    is_alive = opacities > _DEAD_OPACITY
    gradients = statistics[:, GRADIENT_SUM] / (statistics[:, VISITS] + 1) * is_alive
    scores = (0.5 * gradients / (gradients.mean() + 1e-30) + 0.5 * opacities / opacities.mean()) * is_alive
    statistics[:, GRADIENT_SUM : VISITS + 1] *= _STATISTICS_DECAY
    dead = (~is_alive).nonzero()[:, 0]
    dead = dead[: min(most, len(opacities) - len(dead))]
    if not len(dead):
        return
    # The largest of score / exponential noise are a weighted draw without replacement.
    generator = torch.Generator(scores.device).manual_seed(int(rng.integers(2**62)))
    noise = torch.empty_like(scores).exponential_(generator=generator)
    parents = (scores / noise).topk(len(dead), sorted=False).indices
    chosen = gaussians.select(parents)
    longest = chosen.log_scales.argmax(1, keepdim=True)
    distances = _SPLIT_OFFSET * chosen.log_scales.gather(1, longest).exp()
    local = torch.zeros_like(chosen.means).scatter(1, longest, distances)
    w, axis = torch.nn.functional.normalize(chosen.quats, dim=1).split([1, 3], 1)
    offsets = local + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, local) + w * local)
    shrink = torch.full_like(w, -math.log(_SPLIT_SHRINK))
    gaussians.log_scales[parents] = chosen.log_scales.scatter_add(1, longest, shrink)
    gaussians.logit_opacities[parents] = (1 - (1 - opacities[parents]) ** _SPLIT_EXPONENT).logit(1e-4)
    optimiser.table[dead] = optimiser.table[parents]
    gaussians.means[parents] += offsets
    gaussians.means[dead] -= offsets
    optimiser.reset_rows(dead)
