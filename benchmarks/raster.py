"""Time the rasteriser, forward plus backward, on random splats that fill the picture or on an actor's first frame."""

import argparse
import statistics
import time

import torch

from flex4d.cameras import orbit_camera
from flex4d.splats.actor import Actor
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("actor", nargs="?")
parser.add_argument("--splats", type=int, default=30_000)
parser.add_argument("--size", type=int, default=512)
parser.add_argument("--sigma", type=float, default=2, help="a random splat's typical standard deviation, in pixels")
parser.add_argument("--degree", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(0)
camera = orbit_camera(0, 0, 3, width=args.size)
count = args.splats
if args.actor:
    splats = Actor(args.actor).at(0)
else:
    splats = Splats(
        (torch.rand(count, 3) - 0.5) * torch.tensor([2.2, 0.6, 2.2]) + torch.tensor([0, 0, 0.9]),
        torch.randn(count, 4),
        args.sigma * 3 / camera.fx * (0.3 * torch.randn(count, 3)).exp(),
        torch.rand(count) * 0.9 + 0.1,
        torch.randn(count, (args.degree + 1) ** 2, 3) * 0.3,
    )
splats = Splats(*(tensor.requires_grad_() for tensor in splats.to(args.device)))
gradient = torch.randn(4, args.size, args.size, device=args.device)
seconds = []
for _ in range(100):
    start = time.perf_counter()
    torch.autograd.grad(rasterise(splats, camera), splats, gradient)[0][0, 0].item()
    seconds.append(time.perf_counter() - start)
print(f"{len(splats.means):,} splats at {args.size}²: median {1000 * statistics.median(seconds[5:]):.2f} ms")
