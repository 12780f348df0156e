"""The five-axis positional encoding (time, view slot, SE(3), height, width) and the attention that applies it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from diffusers.models.transformers.transformer_wan import WanAttention
from torch import Tensor, nn

THETA = 10_000.0


class Bands(NamedTuple):
    """Dimensions of an attention head given to each axis. The first three share Wan's temporal band."""

    time: int
    view: int
    pose: int
    height: int
    width: int


class Encoding(NamedTuple):
    """One linear map per token, written as `x * cos + (x @ mix) * sin`.

    In a rotary band `mix` turns each pair by a right angle. In the pose band it holds the camera's 4×4 blocks, with
    cos = 0 and sin = 1. That makes all five axes one small matrix product, with no slicing of the heads.
    """

    cos: Tensor  # (tokens, 1, head_dim)
    sin: Tensor
    query_mix: Tensor  # (batch, pictures, head_dim, head_dim)
    key_mix: Tensor


def normalise_poses(world_to_camera: Tensor) -> Tensor:
    """Express (batch, views, frames, 4, 4) poses relative to the first, with the farthest camera at distance 1."""
    poses = world_to_camera.double()
    poses = poses @ torch.linalg.inv(poses[:, :1, :1])
    max_distance = poses[..., :3, 3].norm(dim=-1).amax(dim=(1, 2))
    # Cameras that all stand in one place differ only by rounding, which must not be blown up to unit length.
    rounding = 1e-6 * world_to_camera[..., :3, 3].norm(dim=-1).amax(dim=(1, 2))
    poses[..., :3, 3] /= torch.where(max_distance > rounding, max_distance, torch.inf)[:, None, None, None]
    return poses


def _frequencies(dims: int) -> Tensor:
    return THETA ** -(torch.arange(0, dims, 2, dtype=torch.float64) / dims)


class FiveAxisRope(nn.Module):
    """Stands in for `WanTransformer3DModel.rope`, which is handed only the latents: set `poses` before each pass."""

    def __init__(self, bands: Bands, patch_size: tuple[int, int, int]) -> None:
        super().__init__()
        self.bands = bands
        self.patch_size = patch_size
        self.poses = torch.empty(0)  # normalised world-to-camera, (batch, views, frames, 4, 4)
        self._tables: dict[tuple, tuple[Tensor, Tensor]] = {}

    def forward(self, latents: Tensor) -> Encoding:
        views, frames = self.poses.shape[1:3]
        grid = views, frames, latents.shape[-2] // self.patch_size[1], latents.shape[-1] // self.patch_size[2]
        key = (*grid, latents.device)
        if key not in self._tables:
            cos, sin = self.tables(*grid)
            self._tables = {key: (cos.to(latents.device), sin.to(latents.device))}
        poses = self.poses.flatten(1, 2)
        # Heads are row vectors here, so equation 1's Tᵀq is q @ T, and T⁻¹k is k @ T⁻ᵀ.
        blocks = torch.stack([poses, torch.linalg.inv(poses).mT]).to(latents.device, torch.float32)
        return Encoding(*self._tables[key], *map(self._mix, blocks))

    def tables(self, views: int, frames: int, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """cos and sin, each (tokens, 1, head_dim), for tokens in view-major order."""
        bands = self.bands
        view, time, row, column = torch.cartesian_prod(*map(torch.arange, (views, frames, rows, columns))).T
        pretrained = _frequencies(bands.time + bands.view + bands.pose)
        angles = torch.cat(
            [
                time.outer(pretrained[: bands.time // 2]),
                view.outer(_frequencies(bands.view)),
                torch.full((len(view), bands.pose // 2), torch.pi / 2, dtype=torch.float64),
                row.outer(_frequencies(bands.height)),
                column.outer(_frequencies(bands.width)),
            ],
            dim=1,
        )[:, None]
        return angles.cos().float().repeat_interleave(2, dim=-1), angles.sin().float().repeat_interleave(2, dim=-1)

    def _mix(self, blocks: Tensor) -> Tensor:
        pairs = torch.diag(1.0 - torch.arange(sum(self.bands) - 1, device=blocks.device) % 2, 1)
        mix = (pairs - pairs.T).repeat(*blocks.shape[:2], 1, 1)
        first = self.bands.time + self.bands.view
        for start in range(first, first + self.bands.pose, 4):
            mix[..., start : start + 4, start : start + 4] = blocks
        return mix


def encode_positions(heads: Tensor, cos: Tensor, sin: Tensor, mix: Tensor) -> Tensor:
    """Apply an `Encoding` to queries or keys, (batch, tokens, heads, head_dim)."""
    mixed = heads.reshape(*mix.shape[:2], -1, heads.shape[-1]) @ mix.to(heads.dtype)
    return (heads * cos + mixed.view_as(heads) * sin).to(heads.dtype)


class FiveAxisProcessor:
    """Wan's self-attention over all views and frames at once, with `Encoding` in place of its rotary tables."""

    def __call__(self, attn: WanAttention, tokens: Tensor, text: None, mask: None, encoding: Encoding) -> Tensor:
        value = attn.to_v(tokens).unflatten(2, (attn.heads, -1))
        query = attn.norm_q(attn.to_q(tokens)).to(value.dtype).view_as(value)
        key = attn.norm_k(attn.to_k(tokens)).to(value.dtype).view_as(value)
        query = encode_positions(query, encoding.cos, encoding.sin, encoding.query_mix)
        key = encode_positions(key, encoding.cos, encoding.sin, encoding.key_mix)
        attended = F.scaled_dot_product_attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
        return attn.to_out[0](attended.transpose(1, 2).flatten(2))
