"""DINOv2's small transformer (Oquab et al., 2023), on any choice of a picture's patches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from flex4d.networks.layers import Weights, attend, normalised

_LAYERS = 12
_HEADS = 6


def dino_layers(weights: Weights, patches: Tensor, indices: Tensor) -> Iterator[Tensor]:
    """Each layer's tokens [batch, N, 384] for uint8 patches [batch, N, 14, 14, 3] at indices of the 37 × 37 grid."""
    positions = weights["embeddings.position_embeddings"].tensor[0]
    colours = normalised(patches).to(weights.dtype).movedim(-1, 2).flatten(2)
    x = weights["embeddings.patch_embeddings.projection"].linear(colours) + positions[1 + indices]
    x = torch.cat([(weights["embeddings.cls_token"].tensor + positions[0]).expand(len(x), -1, -1), x], 1)
    for layer in (weights[f"encoder.layer.{index}"] for index in range(_LAYERS)):
        y = layer["norm1"].norm(x, 1e-6)
        y = attend(
            *(layer[f"attention.attention.{name}"].linear(y) for name in ("query", "key", "value")), heads=_HEADS
        )
        x = x.addcmul(layer["attention.output.dense"].linear(y), layer["layer_scale1.lambda1"].tensor)
        y = layer["mlp.fc1"].linear(layer["norm2"].norm(x, 1e-6), "gelu")
        x = x.addcmul(layer["mlp.fc2"].linear(y), layer["layer_scale2.lambda1"].tensor)
        yield x[:, 1:]
