"""Generating a clip chunk by chunk, on one process or shared among several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from flex4d.generation.diffusion.sampling import Network, Sampling, denoise
from flex4d.generation.diffusion.schedule import Group
from flex4d.runtime import distributed


def from_all_ranks[T](value: T) -> list[T]:
    """Every process's value, in the order of their ranks."""
    values = [value] * distributed.world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


@dataclass(frozen=True)
class Rollout:
    network: Network
    text: Tensor
    sampling: Sampling
    groups: Sequence[Group]
    seed: int

    def own_groups(self) -> list[int]:
        """Each process makes the anchors, as it would only wait for them otherwise, and its share of the rest."""
        rank, world_size = distributed.rank(), distributed.world_size()
        return [0, *range(1 + rank, len(self.groups), world_size)]

    def chunk(
        self,
        start: int,
        references: Tensor,
        history: Tensor,
        poses: np.ndarray,
        on_step: Callable[[], None],
        initial: Tensor | None = None,
    ) -> Tensor:
        """The targets' latents, (targets, frames, 16, side, side), for the chunk that begins at frame `start`.

        `history` holds the targets' first frames, which may be none, and `initial` what their other frames start from
        below a noise level of 1. `poses` has the references first.
        """
        count = len(references)
        latents = references.new_zeros(len(poses), *references.shape[1:])
        latents[:count] = references
        latents[count:, : history.shape[1]] = history
        if initial is not None:
            latents[count:, history.shape[1] :] = initial
        generated = torch.zeros_like(latents)
        rank, world_size = distributed.rank(), distributed.world_size()
        noise_level = 1 if initial is None else self.sampling.noise_level
        for index in self.own_groups():
            group = self.groups[index]
            known = torch.ones(len(group.views), latents.shape[1], dtype=torch.bool)
            known[len(group.given) :, history.shape[1] :] = False
            seed = int(np.random.SeedSequence([self.seed, start, index]).generate_state(1)[0])
            inputs = latents[group.views], known, poses[group.views], self.text
            latents[group.views] = denoise(self.network, *inputs, self.sampling, seed, on_step, noise_level)
            if index or not rank:
                generated[group.new] = latents[group.new]
        if world_size > 1:
            dist.all_reduce(generated)
        return generated[count:]
