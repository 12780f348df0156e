"""Between pictures and the 16-channel latents that the transformer denoises.

Pictures here are uint8 (count, size, size, 4) with premultiplied alpha; latents are float32 (count, 16, side, side).
"""

from typing import Protocol

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d
from torch import Tensor, nn

from flex4d.errors import InputError
from flex4d.generation.diffusion.network import LATENT_CHANNELS
from flex4d.generation.diffusion.spec import Spec
from flex4d.runtime.hub import load_pretrained

_MIN_ALPHA = 0.06  # alpha below this is the model's error rather than the subject
_VAE_PIXELS = 4 * 512**2  # in one batch


class Codec(Protocol):
    has_alpha: bool

    def encode(self, pictures: Tensor) -> Tensor: ...

    def decode(self, latents: Tensor) -> Tensor: ...


class PixelCodec:
    """Each latent is a 2×2 patch of RGBA, so the input has the paper's 36 channels without an autoencoder."""

    has_alpha = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def encode(self, pictures: Tensor) -> Tensor:
        colour, alpha = (pictures.to(self.device).permute(0, 3, 1, 2) / 255).split(3, dim=1)
        # Over mid-grey, which is zero: an outline then weighs the same whether the clothes are light or dark.
        return F.pixel_unshuffle(torch.cat([2 * colour - alpha, 2 * alpha - 1], dim=1), 2).contiguous()

    def decode(self, latents: Tensor) -> Tensor:
        centred, alpha = F.pixel_shuffle(latents, 2).split(3, dim=1)
        alpha = ((alpha + 1) / 2).clamp(0, 1)
        colour = ((centred / alpha.clamp(min=_MIN_ALPHA) + 1) / 2).clamp(0, 1)
        alpha = torch.where(alpha < _MIN_ALPHA, 0, torch.where(alpha > 1 - _MIN_ALPHA, 1, alpha))
        return _as_pictures(torch.cat([colour * alpha, alpha], dim=1))


class _SingleFrameConv(nn.Module):
    """A causal convolution for clips of one frame, where all but its last slice would only multiply padding."""

    def __init__(self, causal: WanCausalConv3d) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(causal.weight[:, :, -1].contiguous()), causal.bias

    def forward(self, clips: Tensor, earlier_frames: None = None) -> Tensor:
        return F.conv2d(clips.squeeze(2), self.weight, self.bias, padding="same").unsqueeze(2)


class WanCodec:
    """Wan's autoencoder on a white background. Each frame is a clip of its own, or four would fold into one latent."""

    has_alpha = False

    def __init__(self, vae: AutoencoderKLWan) -> None:
        self.vae = vae
        for name, module in list(vae.named_modules()):
            if isinstance(module, WanCausalConv3d):
                vae.set_submodule(name, _SingleFrameConv(module))
        self.mean, self.std = (
            torch.tensor(values, device=vae.device).view(-1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )

    @torch.no_grad()
    def encode(self, pictures: Tensor) -> Tensor:
        latents = []
        for batch in pictures.split(max(1, _VAE_PIXELS // pictures.shape[1] ** 2)):
            colour, alpha = (batch.to(self.vae.device).permute(0, 3, 1, 2) / 255).split(3, dim=1)
            on_white = 2 * (colour + 1 - alpha) - 1
            latents.append(self.vae.encode(on_white[:, :, None]).latent_dist.mode()[:, :, 0])
        return (torch.cat(latents) - self.mean) / self.std

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        pictures = []
        for batch in latents.split(max(1, _VAE_PIXELS // (8 * latents.shape[-1]) ** 2)):
            colour = (self.vae.decode((batch * self.std + self.mean)[:, :, None]).sample[:, :, 0] + 1) / 2
            pictures.append(_as_pictures(F.pad(colour, (0, 0, 0, 0, 0, 1), value=1)))
        return torch.cat(pictures)


def _as_pictures(rgba: Tensor) -> Tensor:
    return (rgba.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu()


def load_codec(spec: Spec, device: torch.device) -> Codec:
    if spec.autoencoder is None:
        return PixelCodec(device)
    vae = load_pretrained(AutoencoderKLWan.from_pretrained, spec.autoencoder, subfolder="vae", use_safetensors=True)
    if vae.config.z_dim != LATENT_CHANNELS:
        raise InputError(
            f"The autoencoder of {spec.autoencoder} has {vae.config.z_dim} channels, not 16. Use Wan 2.1's."
        )
    return WanCodec(vae.to(device))
