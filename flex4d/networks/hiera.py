"""SAM 2.1's image encoder: Hiera-T (Ryali et al., 2023) and its feature pyramid."""

import torch
from torch import Tensor
from torch.nn import functional as F

from flex4d.networks.layers import Weights, attend, normalised

# Each stage's blocks, by the side of their attention windows. 0 is the whole picture.
_WINDOWS = ((8,), (8, 4), (4, 14, 0, 14, 0, 14, 0), (14, 7))


class Hiera:
    def __init__(self, weights: Weights, side: int) -> None:
        self._backbone = weights["vision_encoder.backbone"]
        neck = weights["vision_encoder.neck.convs"]
        coarse = F.interpolate(self._backbone["pos_embed"].stored, (side // 4,) * 2, mode="bicubic")
        positions = coarse + self._backbone["pos_embed_window"].stored.tile(side // 32, side // 32)
        self._positions = weights.placed(positions.permute(0, 2, 3, 1).contiguous())
        fine = [_fused(neck[str(3 - level)], weights[f"mask_decoder.conv_s{level}"]) for level in (0, 1)]
        self._neck = [*fine, neck["1"], neck["0"]]

    def __call__(self, rgb: Tensor) -> tuple[Tensor, ...]:
        """uint8 [batch, side, side, 3] to features at 1/4, 1/8 and 1/16 of that, with 32, 64 and 256 channels."""
        x = (
            self._backbone["patch_embed.projection"].conv(normalised(rgb).to(self._positions.dtype), 4)
            + self._positions
        )
        levels = []
        count = 0
        for stage, windows in enumerate(_WINDOWS):
            for index, window in enumerate(windows):
                x = _block(self._backbone[f"blocks.{count}"], x, window, 2**stage, pools=stage > 0 and index == 0)
                count += 1
            levels.append(self._neck[stage].linear(x))
        return levels[0], levels[1], levels[2] + levels[3].repeat_interleave(2, 1).repeat_interleave(2, 2)


def _fused(first: Weights, second: Weights) -> Weights:
    """Two 1 × 1 convolutions as one."""
    matrix = second["weight"].stored.flatten(1)
    bias = matrix @ first["bias"].stored + second["bias"].stored
    return first.derived(matrix @ first["weight"].stored.flatten(1), bias)


def _block(block: Weights, x: Tensor, window: int, heads: int, *, pools: bool) -> Tensor:
    normed = block["layer_norm1"].norm(x, 1e-6)
    window = window or x.shape[1]
    x = _pooled(block["proj"].linear(normed)) if pools else x
    side = normed.shape[1]
    count = -(-normed.shape[1] // window)
    qkv = block["attn.qkv"].linear(normed)
    if count * window > side:  # the model pads with zeros before the projection, which leaves its bias
        inner = qkv
        qkv = block["attn.qkv.bias"].tensor.repeat(len(x), count * window, count * window, 1)
        qkv[:, :side, :side] = inner
    queries, keys, values = qkv.chunk(3, -1)
    windows = (_window_partition(part, count) for part in (_pooled(queries) if pools else queries, keys, values))
    window //= 1 + pools
    attended = attend(*windows, heads=heads).view(len(x), count, count, window, window, -1).transpose(2, 3)
    attended = attended.reshape(len(x), count * window, count * window, -1)[:, : x.shape[1], : x.shape[1]]
    x = block["attn.proj"].linear(attended.contiguous()).add_(x)
    hidden = block["mlp.proj_in"].linear(block["layer_norm2"].norm(x, 1e-6), "gelu")
    return block["mlp.proj_out"].linear(hidden).add_(x)


def _pooled(x: Tensor) -> Tensor:
    x = torch.maximum(x[:, ::2], x[:, 1::2])
    return torch.maximum(x[:, :, ::2], x[:, :, 1::2])


def _window_partition(x: Tensor, count: int) -> Tensor:
    """[batch, side, side, channels] as [batch × count², tokens, channels]."""
    return x.unflatten(2, (count, -1)).unflatten(1, (count, -1)).transpose(2, 3).flatten(3, 4).flatten(0, 2)
