"""The optimisers' fused steps against autograd and torch's Adam, and the loss against its textbook form."""

import numpy as np
import pytest
import torch
from scipy.special import huber
from splat_samples import random_gaussians

from flex4d.cameras import orbit_camera
from flex4d.fitting.backends.base import Descent, Sample
from flex4d.fitting.backends.block_sampling import BlockSampler
from flex4d.fitting.backends.numba_optimiser import CpuOptimiser
from flex4d.fitting.backends.torch_loss import picture_losses
from flex4d.fitting.backends.torch_optimiser import GpuOptimiser
from flex4d.fitting.data import UNKNOWN, Target
from flex4d.fitting.density_control import relocate
from flex4d.splats.columns import unpack
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise

CAMERA = orbit_camera(10, 5, 3, width=48)
SAMPLES = [(0.05, 10, 48, 48), (0.02, 100, 40, 44), (0.08, 200, 24, 20)]  # time, azimuth, width, height
OPTIMISERS = [
    (CpuOptimiser, "cpu", SAMPLES[1:2]),
    (GpuOptimiser, "cpu", SAMPLES),
    pytest.param(GpuOptimiser, "cuda", SAMPLES, marks=pytest.mark.cuda),
]


def random_pixels(rng, height, width):
    alpha = rng.integers(0, 256, (1, height, width))
    pixels = np.concatenate([alpha * rng.random((3, height, width)), alpha]).astype(np.uint8)
    pixels[:, 9:14, 6:13] = np.array(UNKNOWN)[:, None, None]
    return pixels


def test_the_loss_is_huber_and_ssim_and_alpha_on_the_known_pixels():
    rng = np.random.default_rng(0)
    image, target = rng.random((4, 32, 40)), random_pixels(rng, 32, 40)
    colour_map, backdrop = np.eye(3, 4) + rng.normal(0, 0.1, (3, 4)), rng.random(3)
    x = np.tensordot(colour_map, image, 1) + (1 - image[3]) * backdrop[:, None, None]
    y = target[:3] / 255 + (1 - target[3] / 255) * backdrop[:, None, None]
    alpha_residual = image[3] - target[3] / 255
    x[:, 9:14, 6:13], alpha_residual[9:14, 6:13] = y[:, 9:14, 6:13], 0

    def mean(values):
        return values.reshape(3, 8, 4, 10, 4).mean((2, 4))

    mx, my = mean(x), mean(y)
    ssim = (2 * mx * my + 1e-4) / (mx**2 + my**2 + 1e-4)
    ssim *= (2 * (mean(x * y) - mx * my) + 9e-4) / (mean(x * x) - mx**2 + mean(y * y) - my**2 + 9e-4)
    expected = 16 * huber(0.2, x - y).mean() + 0.2 * (1 - ssim.mean())
    expected += 8 * huber(0.2, alpha_residual).mean() + 0.08 * np.abs(alpha_residual).mean()
    ours = picture_losses(*(torch.from_numpy(array)[None] for array in (image, target, colour_map, backdrop)))
    assert ours.item() / (32 * 40) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("kind", "device", "specs"), OPTIMISERS)
@pytest.mark.parametrize("degree", [0, 1, 3])
def test_steps_equal_torch_adam_on_freetimegs_equations(kind, device, specs, degree):
    rng, start, count = np.random.default_rng(degree), random_gaussians(100, degree, seconds=0.1), len(specs)
    start.log_durations.clamp_(min=-3)
    start.logit_opacities.clamp_(min=-2)  # so that every row is alive at every time
    cameras = [orbit_camera(azimuth, 5, 3, width=width, height=height) for _, azimuth, width, height in specs]
    samples = [
        Sample(spec[0], Target(0, camera, camera, random_pixels(rng, camera.height, camera.width), False, True))
        for spec, camera in zip(specs, cameras, strict=True)
    ]
    maps = torch.tensor(np.eye(3, 4) + rng.normal(0, 0.1, (count, 3, 4)), dtype=torch.float32)
    backdrops = torch.tensor(rng.random((count, 3)), dtype=torch.float32)
    optimiser = kind(start.to(device), free=70)
    optimiser.update_active_set([sample.time for sample in samples])
    rates = torch.full_like(optimiser.table[0], 1e-4)
    leaves = Gaussians(*(tensor[:70].clone().requires_grad_() for tensor in start))
    adam = torch.optim.Adam(leaves, lr=1e-4, betas=(0.7, 0.99), eps=1e-15)
    for step in range(3):
        d_maps = optimiser.step(samples, maps.to(device), backdrops.to(device), rates)
        adam.zero_grad()
        own_maps = maps.clone().requires_grad_()
        every = Gaussians(*(torch.cat([leaf, whole[70:]]) for leaf, whole in zip(leaves, start, strict=True)))
        for (time, target), colour_map, backdrop in zip(samples, own_maps, backdrops, strict=True):
            fade = torch.exp(-0.5 * ((time - every.times) / every.log_durations.exp()) ** 2)
            means, peaks = (
                every.means + every.velocities * (time - every.times[:, None]),
                every.logit_opacities.sigmoid(),
            )
            image = rasterise(every.pose(time)._replace(means=means, opacities=peaks * fade), target.camera)
            loss = picture_losses(image[None], torch.from_numpy(target.pixels)[None], colour_map[None], backdrop[None])
            (loss[0] / image[0].numel() + 0.01 * (peaks * fade.detach()).mean()).backward()
        assert (d_maps.cpu() - own_maps.grad).norm() < 0.01 * own_maps.grad.norm()
        if step == 0:  # Adam hides a gradient's size, but its first moment does not
            for ours, leaf in zip(unpack(optimiser.moments[0].cpu(), start.sh.shape[1]), leaves, strict=True):
                assert (ours / 0.3 - leaf.grad).norm() < 0.01 * leaf.grad.norm()
        adam.step()
    for before, ours, theirs in zip(start, optimiser.gaussians.to("cpu"), leaves, strict=True):
        assert torch.equal(ours[70:], before[70:])
        assert (ours[:70] - theirs).abs().mean() < 0.02 * (before[:70] - theirs).abs().mean()


def test_a_cpu_step_does_not_depend_on_the_thread_count():
    target = Target(0, CAMERA, CAMERA, random_pixels(np.random.default_rng(0), 48, 48), False, True)
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        optimiser = CpuOptimiser(random_gaussians(333, 1, seconds=0.1), free=300)
        optimiser.update_active_set([0.05])
        d_maps = optimiser.step([Sample(0.05, target)], torch.eye(3, 4)[None], torch.ones(1, 3), torch.ones(32))
        results.append((optimiser.table, optimiser.moments, d_maps))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, *results, strict=True))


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


def test_blocks_are_sampled_by_their_misses_and_weigh_one_on_average():
    sampler = BlockSampler(np.full((80, 120), 255, np.uint8))
    sampler.misses[:] = np.random.default_rng(0).uniform(0.01, 0.03, (20, 30))
    sampler.misses[:2] = 0.1
    weights = np.array([sampler.weights(120) for _ in range(400)])
    assert weights.mean(0) == pytest.approx(1, abs=0.06)
    assert (weights > 0).sum((1, 2)) == pytest.approx(120, rel=0.25)
    assert (weights[:, :2] > 0).mean() == pytest.approx(5 * (weights[:, 2:] > 0).mean(), rel=0.1)


def test_sampled_steps_add_up_to_the_whole_pictures_gradient():
    start = random_gaussians(100, 0, seconds=0.1)
    sample = Sample(0.05, Target(0, CAMERA, CAMERA, random_pixels(np.random.default_rng(0), 48, 48), False, True))

    def moments(blocks, steps):
        optimiser = CpuOptimiser(start, 100, Descent(blocks=blocks))
        optimiser.update_active_set([0.05])
        for _ in range(steps):
            optimiser.reset_rows(torch.arange(100))
            optimiser.step([sample], torch.eye(3, 4)[None], torch.ones(1, 3), torch.zeros(32))
            yield optimiser.moments[0].clone()

    (whole,), sampled = moments(None, 1), torch.stack([*moments(0.4, 150)])
    assert (sampled.mean(0) - whole).norm() < 0.05 * whole.norm() < (sampled[0] - whole).norm() / 5


@pytest.mark.parametrize("kind", [CpuOptimiser, GpuOptimiser])
def test_damping_holds_still_what_hardly_shows(kind):
    start = random_gaussians(100, 0, seconds=0.1)
    start.log_durations.fill_(0)
    start.logit_opacities[:10] = -5
    sample = Sample(0.05, Target(0, CAMERA, CAMERA, random_pixels(np.random.default_rng(0), 48, 48), False, True))
    moves = []
    for damping in (0, 0.3):
        optimiser = kind(start, 100, Descent(damping=damping))
        optimiser.update_active_set([0.05])
        for _ in range(8):
            optimiser.step([sample], torch.eye(3, 4)[None], torch.ones(1, 3), torch.full((32,), 1e-4))
        change = (optimiser.gaussians.sh - start.sh).abs()
        moves.append((change[:10].mean(), change[10:].max()))
    (faint, clear), (damped_faint, damped_clear) = moves
    assert damped_faint < 0.15 * faint and damped_clear > 0.7 * clear
