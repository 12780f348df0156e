"""The fused CPU kernels against the plain torch code that runs on CUDA, and that against outside references."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from splat_samples import random_gaussians

from flex4d.cameras import orbit_camera
from flex4d.splats.fit.loss import loss_gradients, picture_loss
from flex4d.splats.fit.optimiser import Optimiser
from flex4d.splats.fit.optimiser_cpu import CpuOptimiser
from flex4d.splats.fit.relocation import relocate
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise

CAMERA = orbit_camera(10, 5, 3, width=48)


def loss_inputs(height, width):
    rng = np.random.default_rng(height)
    image, target = rng.random((4, height, width), np.float32), rng.integers(0, 256, (4, height, width), np.uint8)
    return image, target, (np.eye(3, 4) + rng.normal(0, 0.1, (3, 4))).astype(np.float32), rng.random(3, np.float32)


def test_the_loss_is_l1_and_ssim_and_alpha():
    image, target, colour_map, backdrop = inputs = loss_inputs(30, 41)
    x = np.tensordot(colour_map, image, 1) + (1 - image[3]) * backdrop[:, None, None]
    y = target[:3] / 255 + (1 - target[3] / 255) * backdrop[:, None, None]

    def blur(values):
        return gaussian_filter(values, 1.5, mode="constant", radius=5, axes=(1, 2))

    mx, my = blur(x), blur(y)
    ssim = (2 * mx * my + 1e-4) / (mx**2 + my**2 + 1e-4)
    ssim *= (2 * (blur(x * y) - mx * my) + 9e-4) / (blur(x * x) - mx**2 + blur(y * y) - my**2 + 9e-4)
    expected = 0.8 * np.abs(x - y).mean() + 0.2 * (1 - ssim.mean()) + 0.4 * np.abs(image[3] - target[3] / 255).mean()
    assert picture_loss(*map(torch.from_numpy, inputs)).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("size", [(1, 1), (7, 16), (50, 37), (33, 64)])
def test_loss_gradients_match_autograd(size, device):
    image, target, colour_map, backdrop = loss_inputs(*size)
    leaves = [torch.from_numpy(array).requires_grad_() for array in (image, colour_map)]
    picture_loss(leaves[0], torch.from_numpy(target), leaves[1], torch.from_numpy(backdrop)).backward()
    ours = loss_gradients(torch.from_numpy(image).to(device), torch.from_numpy(target).to(device), colour_map, backdrop)
    for mine, leaf in zip(ours, leaves, strict=True):
        assert (torch.as_tensor(mine).cpu() - leaf.grad).norm() < 2e-3 * leaf.grad.norm()


@pytest.mark.parametrize("kind", [Optimiser, CpuOptimiser])
@pytest.mark.parametrize("degree", [0, 3])
def test_steps_equal_torch_adam_on_freetimegs_equations(kind, degree):
    start, time, rows = random_gaussians(100, degree, seconds=0.1), 0.05, torch.arange(10, 100)
    weights = torch.randn(4, 48, 48, generator=torch.Generator().manual_seed(0)) * 1e-4
    optimiser = kind(start, free=80)
    leaves = Gaussians(*(tensor[rows].requires_grad_() for tensor in start))
    adam = torch.optim.Adam(leaves, lr=1e-4, betas=(0.9, 0.99), eps=1e-15)
    for _ in range(3):
        rasterise(optimiser.pose(rows, time), CAMERA).backward(weights)
        optimiser.descend(torch.full((optimiser.table.shape[1],), 1e-4))
        adam.zero_grad()
        fade = torch.exp(-0.5 * ((time - leaves.times) / leaves.log_durations.exp()) ** 2)
        means, opacities = (
            leaves.means + leaves.velocities * (time - leaves.times[:, None]),
            leaves.logit_opacities.sigmoid(),
        )
        splats = leaves.pose(time)._replace(means=means, opacities=opacities * fade)
        ((rasterise(splats, CAMERA) * weights).sum() + 0.01 * (opacities * fade.detach()).mean()).backward()
        adam.step()
    for before, ours, theirs in zip(start, optimiser.gaussians, leaves, strict=True):
        assert torch.equal(ours[:10], before[:10]) and torch.equal(ours[80:], before[80:])
        assert (ours[10:80] - theirs[:70]).abs().mean() < 0.02 * (before[10:80] - theirs[:70]).abs().mean()


def test_relocation_revives_dead_gaussians_without_changing_the_picture_much():
    start = random_gaussians(300, seconds=0.01)
    start.logit_opacities.clamp_(min=-2)[:60] = -12
    optimiser = CpuOptimiser(start, free=300)
    relocate(optimiser, np.random.default_rng(0), most=50)
    after = optimiser.gaussians
    assert (after.logit_opacities < -10).sum() == 10
    assert (after.times[:50, None] == start.times[60:]).any(1).all()
    before = rasterise(start.pose(0), CAMERA)
    assert (rasterise(after.pose(0), CAMERA) - before).abs().mean() < 0.1 * before.mean()
