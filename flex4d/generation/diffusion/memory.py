"""Fitting a job into the memory that is free."""

from dataclasses import dataclass, replace

import torch
from diffusers import WanTransformer3DModel

from flex4d.errors import InputError
from flex4d.generation.diffusion.network import LATENT_CHANNELS
from flex4d.generation.diffusion.sampling import Sampling
from flex4d.generation.diffusion.schedule import LEAST_GROUP_VIEWS
from flex4d.generation.diffusion.spec import Spec

_SOLVER_COPIES = 16  # of a pass's latents: noise, input channels, velocities and the solver's history
_VAE_BYTES = 6_700_000_000  # Wan's autoencoder in float32, decoding one batch of 512² pictures
_AMPLE_GROUP_VIEWS = 4  # the paper's longest layout that leaves room for an anchor is 4×16


@dataclass(frozen=True)
class JobSize:
    """The size of a job."""

    transformer: WanTransformer3DModel
    spec: Spec
    dtype: torch.dtype
    references: int
    targets: int
    frames: int

    def bytes(self, chunk: int, views: int | None) -> int:
        """An upper estimate of the peak. Attention keeps no matrix of scores, so this is linear in the tokens."""
        config = self.transformer.config
        itemsize = self.dtype.itemsize
        frames = min(chunk, self.frames)
        side = self.spec.size // self.spec.stride
        pictures = frames * (self.references + min(self.targets, views - 1 if views else self.targets))
        tokens = pictures * side**2 // (config.patch_size[1] * config.patch_size[2])
        width = config.num_attention_heads * config.attention_head_dim
        per_token = width * (8 * itemsize + 4 * 4) + 2 * config.ffn_dim * itemsize + 32 * config.attention_head_dim
        stored = _SOLVER_COPIES * pictures + 3 * frames * (self.references + self.targets)
        weights = self.transformer.num_parameters() * itemsize
        activations = tokens * per_token
        latents = stored * LATENT_CHANNELS * side**2 * 4
        vae = _VAE_BYTES * min(self.spec.size, 512) ** 2 // 512**2 if self.spec.autoencoder else 0
        return weights + activations + latents + vae

    def _largest_group(self, chunk: int, free: int) -> int | None:
        most = min(max(self.spec.pictures // min(chunk, self.frames), _AMPLE_GROUP_VIEWS), self.spec.views)
        return next((v for v in range(most, LEAST_GROUP_VIEWS - 1, -1) if self.bytes(chunk, v) <= free), None)

    def _fits(self, sampling: Sampling, free: int) -> bool:
        return self.bytes(sampling.chunk, None if sampling.joint else LEAST_GROUP_VIEWS) <= free

    def group_views(self, sampling: Sampling, free: int) -> int | None:
        """The `views` to give `view_groups`. A job that cannot fit is refused with the settings that would."""
        if self._fits(sampling, free):
            return None if sampling.joint else self._largest_group(sampling.chunk, free)
        remedies = []
        for joint in dict.fromkeys((sampling.joint, False)):
            lengths = range(min(sampling.chunk, self.frames), 0, -1)
            chunk = next((t for t in lengths if self._fits(replace(sampling, joint=joint, chunk=t), free)), None)
            if chunk:
                overlap = min(sampling.overlap, chunk - 1)
                remedies.append(f"--sampler {'paper' if joint else 'fast'} --chunk {chunk} --overlap {overlap}")
        needed = self.bytes(sampling.chunk, None if sampling.joint else LEAST_GROUP_VIEWS)
        advice = f"These would fit: {', or '.join(remedies)}." if remedies else "Use a smaller checkpoint or free some."
        raise InputError(
            f"This job needs about {needed / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free. {advice}"
        )
