"""Wan's transformer as a multi-view velocity network."""

from typing import Literal

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from flex4d.generation.diffusion.positions import Bands, FiveAxisProcessor, FiveAxisRope, normalise_poses

LATENT_CHANNELS = 16
MASK_CHANNELS = 4
INPUT_CHANNELS = 2 * LATENT_CHANNELS + MASK_CHANNELS
TIMESTEPS = 1000
_MIN_SIGMA = 0.05  # keeps the division below finite, and bounds the weight of nearly clean samples in the loss


class MultiViewNetwork(nn.Module):
    """A stock `WanTransformer3DModel` with its positional module and self-attention processors replaced.

    `head` says what the last layer holds. A pixel patch has more numbers than a narrow model has channels, so such a
    model cannot carry the noise through to its output: it gives the clean picture, and the velocity follows from that.
    """

    def __init__(self, transformer: WanTransformer3DModel, bands: Bands, head: Literal["velocity", "clean"]) -> None:
        super().__init__()
        transformer.rope = FiveAxisRope(bands, transformer.config.patch_size)
        for block in transformer.blocks:
            block.attn1.set_processor(FiveAxisProcessor())
        self.transformer = transformer
        self.head = head

    def forward(
        self, noisy: Tensor, clean: Tensor, known: Tensor, world_to_camera: np.ndarray, sigma: Tensor, text: Tensor
    ) -> Tensor:
        """The velocity (noise − clean, Wan's sign), shaped like `noisy`.

        noisy, clean: (batch, views, frames, 16, height, width); `clean` is read only where `known`.
        known: bool (batch, views, frames), true for references and history.
        world_to_camera: (batch, views, frames, 4, 4) in any world; an array, which no mixed-precision wrapper rounds.
        sigma: (batch,), 1 for pure noise. text: (batch, length, text_dim).
        """
        mask = known[..., None, None, None].expand(-1, -1, -1, MASK_CHANNELS, *noisy.shape[-2:])
        stacked = torch.cat([noisy, torch.where(mask[:, :, :, :1], clean, 0), mask], dim=3)
        dtype = self.transformer.patch_embedding.weight.dtype
        self.transformer.rope.poses = normalise_poses(torch.as_tensor(world_to_camera))
        # Views and frames share Wan's frame axis, which puts the tokens in view-major order.
        output = self.transformer(stacked.flatten(1, 2).transpose(1, 2).to(dtype), sigma * TIMESTEPS, text.to(dtype))
        output = output.sample.transpose(1, 2).reshape(noisy.shape).float()
        if self.head == "velocity":
            return output
        return (noisy - output) / sigma.clamp(min=_MIN_SIGMA).view(-1, 1, 1, 1, 1, 1)
