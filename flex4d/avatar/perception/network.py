"""The surface network: small heads on frozen DINOv2 that say which part of a body each pixel shows, and how deep.

Places and depths are in patches of the crop. Depth is away from the camera, from the mean of what the crop shows.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH
from flex4d.avatar.perception.framing import Framing
from flex4d.bodies.human.hands import RELAXED
from flex4d.bodies.model import BodyModel
from flex4d.networks.dino import dino_layers
from flex4d.networks.layers import Weights, attend
from flex4d.runtime.devices import send
from flex4d.runtime.hub import FEATURES

_WEIGHTS = {"human": "surface.safetensors", "quadruped": "quadruped.safetensors"}
WEIGHTS_VERSION = "2"
_FRAMINGS = 3
_HEADS = 4
_LAYERS = (6, 9, 12)  # of DINOv2, whose features the head gets
_WIDTH = 384  # channels in each
_PIXELS = (PATCH // 2) ** 2 * 4  # RGBA values in a patch at half size
_FREQUENCIES = 8  # of the Fourier features of a place


class Backbone(nn.Module):
    """DINOv2 on chosen patches only, each with the position embedding of its place."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._weights = Weights.load(FEATURES, device)

    @torch.no_grad()
    def forward(self, patches: Tensor, places: Tensor) -> Tensor:
        """uint8 patches (B, N, PATCH, PATCH, 4) at places (B, N, 2) to the head's input (B, N, C)."""
        layers = dino_layers(self._weights, patches[..., :3], places[..., 1] * GRID + places[..., 0])
        features = [F.layer_norm(x, (_WIDTH,)) for depth, x in enumerate(layers, 1) if depth in _LAYERS]
        # DINOv2 blurs where edges lie, so the head also gets the pixels.
        coarse = patches.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).float().mean((3, 5)).flatten(2)
        return torch.cat([*features, (coarse * (3 / 255) - 1.5).to(features[0].dtype)], -1)


@dataclass(frozen=True)
class Prediction:
    parts: Tensor  # (B, N, CELLS², parts) logits
    rest: Tensor  # (B, N, CELLS², 3) the place on the template, metres
    rest_sigma: Tensor  # (B, N, CELLS²) its expected error
    depth: Tensor  # (B, N, CELLS²)
    heat: Tensor  # (B, N, K) log of how much each patch's vote counts for a keypoint
    keypoints: Tensor  # (B, K, 3) x, y and depth of the framing's
    sigma: Tensor  # (B, K, 2) their expected error across the view, and in depth
    hand: Tensor  # (B, 2, 7) the pose of a hand in close-up, and its expected error


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(attend(*self.qkv(self.norms[0](x)).chunk(3, -1), heads=_HEADS))
        return x + self.down(F.relu(self.up(self.norms[1](x))))


class Head(nn.Module):
    def __init__(self, body: BodyModel, width: int = 192, depth: int = 4) -> None:
        super().__init__()
        self._parts = len(body.anatomy.parts)
        self._keypoints = len(body.keypoint_names)
        self.features = nn.Linear(len(_LAYERS) * _WIDTH + _PIXELS, width)
        self.position = nn.Linear(4 * _FREQUENCIES + 2, width)
        self.framings = nn.Parameter(0.3 * torch.randn(_FRAMINGS, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(depth)))
        self.neck = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU())
        self.dense = nn.Linear(2 * width, CELLS**2 * (self._parts + 5))
        self.votes = nn.Linear(2 * width, self._keypoints * 6)
        self.hand = nn.Linear(2 * width, 2 * len(RELAXED))

    def forward(self, features: Tensor, places: Tensor, framing: Framing) -> Prediction:
        """It computes in the features' precision."""
        centred = places - (GRID - 1) / 2
        angles = (centred[..., None] * 0.08 * 1.6 ** torch.arange(_FREQUENCIES, device=places.device)).flatten(2)
        fourier = torch.cat([angles.sin(), angles.cos(), centred / 8], -1)
        outputs = framing.as_shown.keypoints + self._keypoints * np.arange(6)[:, None]
        rows = send(outputs, places.device, torch.long).flatten()
        with torch.autocast(features.device.type, torch.bfloat16, enabled=features.dtype == torch.bfloat16):
            x = self.features(features) + self.position(fourier) + self.framings[framing.number]
            x = self.neck(self.blocks(x))
            dense = self.dense(x).float().unflatten(-1, (CELLS**2, -1))
            ballots = F.linear(x, self.votes.weight[rows], self.votes.bias[rows]).float().unflatten(-1, (6, -1))
            pose, pose_sigma = self.hand(x.mean(1)).float().chunk(2, -1)
        parts, rest, rest_sigma, depth = dense.split([self._parts, 3, 1, 1], -1)
        # Every patch votes for every keypoint, and a soft argmax pools the votes.
        heat, offsets, sigma = ballots.split([1, 3, 2], -2)
        heat = heat.log_softmax(1)
        weights = heat.exp()
        votes = offsets * (2 + offsets.abs()) + F.pad(places + 0.5, (0, 1))[..., None]  # a leg may be far out of sight
        return Prediction(
            parts=parts,
            rest=0.1 * framing.field * rest + send(framing.as_shown.origin, rest.device),
            rest_sigma=0.025 * framing.field * rest_sigma[..., 0].clamp(-3, 3).exp(),
            depth=2 * depth[..., 0],
            heat=heat[:, :, 0],
            keypoints=(weights * votes).sum(1).mT,
            sigma=(weights * sigma).sum(1).mT.clamp(-3, 4).exp(),
            hand=torch.stack([0.5 + 0.5 * pose, 0.2 * pose_sigma.clamp(-3, 2).exp()], 1),
        )


class Heads(nn.ModuleDict):
    """One for the `whole` subject, and one for any close-ups."""

    def __init__(self, whole: Framing) -> None:
        names = ["whole", "close_up"] if whole.close_ups else ["whole"]
        super().__init__({name: Head(whole.body) for name in names})

    def forward(self, features: Tensor, places: Tensor, framing: Framing) -> Prediction:
        return self["close_up" if framing.part else "whole"](features, places, framing)

    def hidden(self) -> list[nn.Module]:
        """All but the layers that give the outputs, and those that read the place."""
        return [head.get_submodule(name) for head in self.values() for name in ("features", "blocks", "neck")]


def weights_file(body: BodyModel) -> Path:
    return Path(__file__).with_name(_WEIGHTS[body.name])


def load_heads(whole: Framing, device: torch.device, path: Path | None = None) -> Heads:
    heads = Heads(whole)
    heads.load_state_dict(load_file(path or weights_file(whole.body)))
    return heads.to(device).eval()
