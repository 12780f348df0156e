import inspect

import numpy as np
import pytest
import torch
from gsplat import rasterization
from gsplat.cuda import _torch_impl as reference
from scipy.spatial.transform import Rotation
from splat_samples import random_splats

from flex4d.cameras import orbit_camera
from flex4d.splats.raster import gsplat_arguments, rasterise
from flex4d.splats.splats import Splats

CAMERA = orbit_camera(40, 15, 2.2, width=70, height=53, focal=80).cropped(3, -2, 67, 53)


def twin(splats, camera):
    """gsplat's torch projection and colours, then every splat blended at every pixel."""
    means, quats, scales, opacities, sh = (tensor.double() for tensor in splats)
    covariances, _ = reference._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    view, intrinsics = torch.tensor(camera.world_to_camera)[None], torch.tensor(camera.K)[None]
    projected = reference._fully_fused_projection(means, covariances, view, intrinsics, camera.width, camera.height)
    radii, centres, depths, conics = (tensor[0] for tensor in projected[:4])
    degree = round(sh.shape[1] ** 0.5) - 1
    colours = (reference._spherical_harmonics(degree, means - torch.tensor(camera.position), sh) + 0.5).clamp_min(0)
    order = depths.argsort()
    order = order[(radii[order] > 0).all(1)]
    y, x = torch.meshgrid(torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5, indexing="ij")
    dx, dy = x[..., None] - centres[order, 0], y[..., None] - centres[order, 1]
    a, b, c = conics[order].T
    alpha = (opacities[order] * torch.exp(-0.5 * (a * dx**2 + c * dy**2) - b * dx * dy)).clamp_max(0.999)
    alpha = alpha * (alpha >= 1 / 255)
    after = torch.cumprod(1 - alpha, -1)
    weights = alpha * after / (1 - alpha) * (after > 1e-4)
    return torch.cat([weights @ colours[order], weights.sum(-1, keepdim=True)], -1).permute(2, 0, 1)


def picture_and_gradients(draw, splats, camera=CAMERA):
    splats = Splats(*(tensor.clone().requires_grad_() for tensor in splats))
    picture = draw(splats, camera)
    weights = torch.randn(picture.shape, generator=torch.Generator().manual_seed(1))
    (picture * weights.to(picture.device)).sum().backward()
    return [picture.detach().float().cpu(), *(tensor.grad.cpu() for tensor in splats)]


def assert_same(ours, theirs):
    assert theirs[0][3].mean() > 0.2
    assert (ours[0] - theirs[0]).abs().max() < 5e-3  # one splat may fall either side of the 1/255 cut
    assert (ours[0] - theirs[0]).abs().mean() < 1e-5
    for name, mine, truth in zip(Splats._fields, ours[1:], theirs[1:], strict=True):
        assert (mine - truth).norm() < 5e-3 * truth.norm(), name


@pytest.mark.parametrize(
    "options",
    [
        *({"degree": degree, "seed": degree} for degree in range(4)),
        {"count": 203, "size": 0.25, "spread": 0.2},  # saturated pixels
        {"count": 150, "size": 0.15, "spread": 1.5},  # off the screen, and behind the camera
        {"count": 1500, "size": 0.004},  # smaller than a pixel
    ],
)
def test_pictures_and_gradients_match_the_twin(options):
    splats = random_splats(**options)
    splats.opacities[:10] = 1
    ours, theirs = picture_and_gradients(rasterise, splats), picture_and_gradients(twin, splats)
    assert_same(ours, theirs)


def test_results_do_not_depend_on_the_thread_count():
    splats, threads, results = random_splats(333), torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(picture_and_gradients(rasterise, splats))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, *results, strict=True))


def test_no_splats_and_broken_splats_draw_nothing():
    assert not rasterise(random_splats(0), CAMERA).any()
    for field in ("means", "scales", "opacities"):
        splats = random_splats(20)
        getattr(splats, field).fill_(torch.nan)
        assert not rasterise(splats, CAMERA).any()


@pytest.mark.parametrize("seed", range(3))
def test_turning_splats_and_camera_together_changes_nothing(seed):
    splats, move = random_splats(degree=3, seed=seed), np.eye(4)
    move[:3, :3], move[:3, 3] = Rotation.random(rng=seed).as_matrix(), (1, -2, 0.5)
    moved = rasterise(splats.transformed(move[:3, :3], move[:3, 3]), CAMERA.moved(move))
    assert (moved - rasterise(splats, CAMERA)).abs().mean() < 1e-5


def test_gsplat_accepts_our_arguments(monkeypatch):
    arguments = gsplat_arguments(Splats(*(torch.stack([f, f]) for f in random_splats(degree=2))), [CAMERA] * 2)
    inspect.signature(rasterization).bind(**arguments)

    def first_cuda_call(*_, **__):
        raise NotImplementedError("past gsplat's checks of the shapes")

    monkeypatch.setattr("gsplat.rendering.fully_fused_projection", first_cuda_call)
    with pytest.raises(NotImplementedError, match="past gsplat's checks"):
        rasterization(**arguments)


@pytest.mark.cuda
@pytest.mark.parametrize("degree", [0, 3])
def test_cuda_matches_the_cpu(degree):
    splats = random_splats(degree=degree)
    assert_same(picture_and_gradients(rasterise, splats.to("cuda")), picture_and_gradients(rasterise, splats))
