"""FreeTimeGS's published schedule on plain gsplat: held-out psnr against time, as a yardstick for `fit` on a GPU.

30,000 steps of one picture, every Gaussian posed and updated at each, 3D Gaussian splatting's rates, and relocation
every 100 steps. In its favour, it starts from flex4d's own seeds, sees only the crops around the subject, has the mask
loss and a fused Adam, and leaves out the perceptual term. Loading and scoring are not timed.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import conv2d

import flex4d
from flex4d.evaluation.metrics import score_picture
from flex4d.fitting.data import load_frame
from flex4d.fitting.init.hull import hull_points
from flex4d.fitting.init.seeds import seed_gaussians
from flex4d.fitting.plan import Plan
from flex4d.runtime.devices import pick_device
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.splats.raster import draw, rasterise

STEPS = 30_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capture", type=Path)
parser.add_argument("--seconds", type=float, default=600, help="stop after this long")
parser.add_argument("--psnr", type=float, default=math.inf, help="stop at this score")
parser.add_argument("--density", type=int, default=20_000, help="seeds at any one moment")
args = parser.parse_args()

views = flex4d.open_views(args.capture / "rig")
truth = flex4d.open_views(args.capture / "test")
device = pick_device()
frames = {frame: load_frame(views, frame, 4096) for frame in range(len(views))}
plan = Plan(steps=0, density=args.density, side=0, sh_degree=3)
period = 1 / views.fps
rng = np.random.default_rng(0)
with ThreadPoolExecutor() as pool:
    hulls = list(pool.map(lambda frame: hull_points(frames, frame, views.times, 2 * args.density), frames))
seeds = [seed_gaussians(hull, [], t, period, 2 * period, plan, rng) for hull, t in zip(hulls, views.times, strict=True)]
start = concatenate(seeds).to(device)
leaves = [field.clone().requires_grad_() for field in (*start[:-1], start.sh[:, :1], start.sh[:, 1:])]
eyes = np.array([target.camera.position for target in frames[0]])
extent = 1.1 * np.linalg.norm(eyes - eyes.mean(0), axis=1).max()
rates = 1.6e-4 * extent, 1.6e-3, 1e-4, 5e-3, 5e-3, 1e-3, 0.05, 2.5e-3, 2.5e-3 / 20
groups = [{"params": [leaf], "lr": rate} for leaf, rate in zip(leaves, rates, strict=True)]
adam = torch.optim.Adam(groups, eps=1e-15, fused=True)
shots = [(views.times[f], t.camera, torch.from_numpy(t.pixels).to(device)) for f in frames for t in frames[f]]
bell = torch.exp(-0.5 * (torch.arange(-5, 6, device=device) / 1.5) ** 2)
taps = (bell / bell.sum()).expand(12, 1, 1, -1)
pulls = torch.zeros_like(start.times)


def model(degree):
    return Gaussians(*leaves[:-2], torch.cat([leaves[-2], leaves[-1][:, : (degree + 1) ** 2 - 1]], 1))


def ssim(x, y):
    blurred = conv2d(torch.cat([x, y, x * x + y * y, x * y]), taps, padding=(0, 5), groups=12)
    mx, my, squares, product = conv2d(blurred, taps.transpose(2, 3), padding=(5, 0), groups=12).chunk(4)
    both = mx * my
    each = mx * mx + my * my
    return ((2 * both + 1e-4) * (2 * (product - both) + 9e-4) / ((each + 1e-4) * (squares - each + 9e-4))).mean()


@torch.no_grad()
def relocate():
    opacities = leaves[6].sigmoid()
    dead = (opacities < 0.005).nonzero()[:, 0]
    if len(dead):
        scores = (pulls / pulls.mean() + opacities / opacities.mean()).index_fill(0, dead, 0)
        parents = torch.multinomial(scores, len(dead), replacement=True)
        leaves[6][parents] = (1 - (1 - opacities[parents]).sqrt()).logit(1e-4)
        for leaf in leaves:
            leaf[dead] = leaf[parents]
            adam.state[leaf]["exp_avg"][dead] = adam.state[leaf]["exp_avg_sq"][dead] = 0
    pulls.zero_()


def psnr():
    places = [(label, frame) for frame in range(0, len(truth), 3) for label in truth.labels]
    drawn = [
        (draw(model(3).pose(truth.times[f]), truth.camera(label, f)), truth.picture(label, f)) for label, f in places
    ]
    return np.mean([score_picture(*pair)["psnr"] for pair in drawn])


spent = 0
began = time.perf_counter()
for step in range(1, STEPS + 1):
    for group, rate in zip(adam.param_groups[:2], rates, strict=False):
        group["lr"] = rate * 0.01 ** (step / STEPS)
    moment, camera, pixels = shots[rng.integers(len(shots))]
    gaussians = model(min(step // 1000, 3))
    image = rasterise(gaussians.pose(moment), camera)
    target = pixels / 255
    backdrop = torch.rand(3, 1, 1, device=device)
    x, y = (picture[:3] + (1 - picture[3]) * backdrop for picture in (image, target))
    loss = 0.8 * (x - y).abs().mean() + 0.2 * (1 - ssim(x, y)) + 0.4 * (image[3] - target[3]).abs().mean()
    adam.zero_grad()
    (loss + 0.01 * (gaussians.logit_opacities.sigmoid() * gaussians.fade(moment).detach()).mean()).backward()
    adam.step()
    pulls += leaves[0].grad.norm(dim=1)
    if step % 100 == 0:
        relocate()
        lap = time.perf_counter() - began
        if lap > args.seconds / 6.5 or step == STEPS:
            spent = spent + lap
            score = psnr()
            print(f"plain gsplat: {step:,} steps, {spent:.1f} s, psnr {score:.2f}", flush=True)
            if spent > args.seconds * 0.92 or score >= args.psnr:
                break
            began = time.perf_counter()
