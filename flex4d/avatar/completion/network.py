"""The completion network: a U-Net over the atlas that says which seen texels each texel should look like.

It predicts no colour. Each texel gets a query and a key, and attention over the seen texels' keys is a distribution
over their colours, so that nothing appears on a person's back that is not on the person.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from flex4d.avatar.completion.atlas import COLUMNS, MIRROR_ROWS, ROWS
from flex4d.networks.layers import attend

WEIGHTS = Path(__file__).with_name("completion.safetensors")
MAX_LAYERS = 16
SKIN_LAYERS = slice(1, 3)  # of the synthetic people's layers: skin, and the face's features
FALLBACKS = ((0.1, 0.1, 0.11), (0.2, 0.14, 0.1), (0.2, 0.24, 0.34), (0.45, 0.45, 0.46), (0.85, 0.85, 0.84))
"""Colours for a garment, shoes or hair of which nothing was seen. They have keys of their own."""
_WIDTHS = (32, 64, 96)  # channels at a half, a quarter and an eighth of the atlas's size
_ATTENTION_BLOCKS = 3
_HEAD_WIDTH = 128
_EMBEDDING = 32  # channels of a query or a key
_INPUTS = 16  # channels that describe a texel and its mirror image
_POSITION = 16  # channels that say where it is
_SEEDS = 48  # colours from which a mode is sought
_BANDWIDTH = 0.15  # the distance within which colours count as one
_CHUNK = 512  # queries at a time


@dataclass(frozen=True)
class Affinities:
    queries: Tensor  # (B, T, C)
    keys: Tensor  # (B, T, C)
    trust: Tensor  # (B, T) the logit that the colour seen there is the surface's own
    layers: Tensor  # (B, T, MAX_LAYERS) logits of what is worn there


class _ConvBlock(nn.Module):
    """Residual. Each texel also gets a summary of its row, since hems and stripes go round the body."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.ring = nn.Linear(width, width)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.silu(self.first(x))
        hidden = hidden.permute(0, 2, 3, 1)
        hidden = F.silu(hidden + self.ring(3 * hidden.mean(2, keepdim=True)))
        return x + self.second(hidden.permute(0, 3, 1, 2))


class _AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.SiLU(), nn.Linear(3 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(attend(*self.qkv(x).chunk(3, -1), heads=4))
        return x + self.mlp(x)


class CompletionNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        finest, coarsest = _WIDTHS[0], _WIDTHS[-1]
        pairs = list(pairwise(_WIDTHS))
        periods = 3 * 2 ** torch.arange(_POSITION // 2)  # rows
        angles = 2 * torch.pi * torch.arange(ROWS) / periods[:, None]
        self.rows = nn.Parameter(0.5 * torch.cat([angles.sin(), angles.cos()])[..., None])
        self.columns = nn.Parameter(0.1 * torch.randn(_POSITION, 1, COLUMNS))
        self.stem = nn.Conv2d(_INPUTS, finest, 2, 2)
        self.placing = nn.Conv2d(_POSITION, finest, 2, 2)
        self.encoders = nn.ModuleList(_ConvBlock(fine) for fine, _ in pairs)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairs)
        self.positions = nn.Parameter(0.2 * torch.randn(ROWS * COLUMNS // 4 ** len(_WIDTHS), coarsest))
        self.middle = nn.Sequential(
            *(_AttentionBlock(coarsest) for _ in range(_ATTENTION_BLOCKS)), nn.LayerNorm(coarsest)
        )
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs)
        self.decoders = nn.ModuleList(_ConvBlock(fine) for fine, _ in pairs)
        self.head = nn.Sequential(
            nn.Linear(finest + _INPUTS + _POSITION, _HEAD_WIDTH),
            nn.SiLU(),
            nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH),
            nn.SiLU(),
            nn.Linear(_HEAD_WIDTH, 2 * _EMBEDDING + 1 + MAX_LAYERS),
        )
        self.fallback_keys = nn.Parameter(torch.zeros(len(FALLBACKS), _EMBEDDING))
        self.mirror_rows: Tensor
        self.fallback_colours: Tensor
        self.register_buffer("mirror_rows", torch.from_numpy(MIRROR_ROWS), persistent=False)
        self.register_buffer("fallback_colours", torch.tensor(FALLBACKS), persistent=False)

    def forward(self, observed: Tensor, texels: Tensor) -> Affinities:
        """Of `texels` (B, T) of the flattened atlas, from a batch of `Atlas.observed` that is scaled from 0 to 1."""
        colours, known, hair, present = observed.split([3, 1, 1, 1], -1)
        shown = (4 * known).clamp(max=1)
        logs = (colours + 0.04).log()
        chroma = 4 * logs.diff(dim=-1)  # which shading leaves alone
        appearance = torch.cat([4 * colours - 2, chroma, logs.mean(-1, keepdim=True) + 1, hair], -1)
        own = torch.cat([appearance * shown, 2 * known], -1)
        mirrored = own.index_select(1, self.mirror_rows).flip(2)
        inputs = torch.cat([own, mirrored[..., :5], mirrored[..., -1:], shown, present], -1)
        position = self.rows + self.columns
        x = self.stem(inputs.permute(0, 3, 1, 2)) + self.placing(
            position[None].contiguous(memory_format=torch.channels_last)
        )
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(x))
            x = down(skips[-1])
        tokens = self.middle(x.flatten(2).mT + self.positions)
        x = tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        for up, decoder, skip in reversed(list(zip(self.ups, self.decoders, skips, strict=True))):
            x = decoder(skip + F.interpolate(up(x), scale_factor=2).to(skip.dtype))
        # The last level is a perceptron, which only the texels that are asked for go through.
        coarse = texels // (2 * COLUMNS) * (COLUMNS // 2) + texels % COLUMNS // 2
        context = gather(x.permute(0, 2, 3, 1).flatten(1, 2), coarse)
        features = torch.cat(
            [context, gather(inputs.flatten(1, 2), texels), F.embedding(texels, position.flatten(1).T)], -1
        )
        queries, keys, trust, layers = self.head(features).float().split([_EMBEDDING, _EMBEDDING, 1, MAX_LAYERS], -1)
        return Affinities(queries / 2, keys, trust[..., 0], layers)

    def attention(self, queries: Tensor, keys: Tensor, usable: Tensor) -> Tensor:
        """(B, Q, K + fallbacks): each query's shares of the keys that are `usable` (B, K), and of the fallbacks."""
        keys = torch.cat([keys, self.fallback_keys.expand(len(keys), -1, -1)], 1)
        bias = F.pad(torch.where(usable, 0.0, -1e4), (0, len(FALLBACKS)))
        return torch.baddbmm(bias[:, None], queries, keys.mT).softmax(-1)

    def with_fallbacks(self, colours: Tensor) -> Tensor:
        """The keys' colours (B, K, 3), and then the fallbacks'."""
        return torch.cat([colours, self.fallback_colours.expand(len(colours), -1, -1)], 1)


class Guess(NamedTuple):
    """What each query's attention says of its colour."""

    colours: Tensor  # (Q, 3) the mode; a mean would blend two garments
    spreads: Tensor  # (Q,) the mean distance from it
    affinities: Tensor  # (Q,) the mean product of the query with the keys that it attends to


def guess_colours(network: CompletionNetwork, queries: Tensor, keys: Tensor, colours: Tensor) -> Guess:
    """For queries (Q, C), from the keys (K, C) and colours (K, 3) of some seen texels."""
    usable = torch.ones(1, len(keys), dtype=torch.bool, device=keys.device)
    colours = network.with_fallbacks(colours[None])[0]
    all_keys = torch.cat([keys, network.fallback_keys])
    # Mean shift, from the densest of some colours that are spread over all of them.
    kernels = similarity(_farthest_points(colours, _SEEDS), colours)

    def guess(chunk: Tensor) -> Guess:
        attention = network.attention(chunk[None], keys[None], usable)[0]
        weights = attention * kernels[(attention @ kernels.T).argmax(1)]
        modes = weights @ colours / weights.sum(1, keepdim=True)
        weights = attention * similarity(modes, colours)
        modes = weights @ colours / weights.sum(1, keepdim=True)
        return Guess(modes, (attention * torch.cdist(modes, colours)).sum(1), (attention @ all_keys * chunk).sum(1))

    return Guess(*map(torch.cat, zip(*map(guess, queries.split(_CHUNK)), strict=True)))


def similarity(first: Tensor, second: Tensor, bandwidth: float = _BANDWIDTH) -> Tensor:
    """(..., M, N) of colours (..., M, 3) and (..., N, 3): 1 if equal, a quarter a `bandwidth` apart, and never 0."""
    first, second = first / bandwidth, second / bandwidth
    squares = (first @ (-2 * second.mT)).add_(1 + first.square().sum(-1)[..., None])
    return squares.add_(second.square().sum(-1)[..., None, :]).square_().reciprocal_()


def _farthest_points(points: Tensor, count: int) -> Tensor:
    chosen = [points[0]]
    distances = torch.full_like(points[:, 0], torch.inf)
    for _ in range(count - 1):
        distances = distances.minimum((points - chosen[-1]).norm(dim=1))
        chosen.append(points[distances.argmax()])
    return torch.stack(chosen)


def gather(values: Tensor, texels: Tensor) -> Tensor:
    """Values (B, T, ...) at texels (B, K)."""
    starts = torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (starts + texels).flatten()).unflatten(0, texels.shape)


def draw_texels(weights: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
    """(B, count) texels, drawn by their weights (B, T) without replacement. Those of no weight come last."""
    return (weights / torch.empty_like(weights).exponential_(generator=generator).clamp(min=1e-9)).topk(count).indices


@cache
def load_network(path: Path = WEIGHTS) -> CompletionNetwork:
    network = CompletionNetwork()
    network.load_state_dict(load_file(path))
    return network.eval()
