"""Drawing splats, differentiably: gsplat on CUDA, and our own kernels with gsplat's conventions on the CPU."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flex4d.cameras import Camera
from flex4d.media.pictures import straight
from flex4d.runtime.devices import send
from flex4d.splats.harmonics import DC
from flex4d.splats.raster.gsplat_backend import load_gsplat
from flex4d.splats.splats import MIN_OPACITY, Splats

_SMALL_PICTURE = 1024  # pixels a side, up to which splats cover little of gsplat's usual tile
_SMALL_TILE, _USUAL_TILE = 8, 16  # pixels a side


def rasterise(splats: Splats, camera: Camera) -> Tensor:
    """float32 [4, height, width]: RGB multiplied by alpha, then alpha. Differentiable in every field of `splats`."""
    if not splats.means.is_cuda:
        from flex4d.splats.raster.cpu.autograd import Rasterise

        return Rasterise.apply(camera, *splats)
    if not len(splats.means):
        return splats.means.new_zeros(4, camera.height, camera.width) + splats.means.sum()
    return rasterise_batch(Splats(*(field[None] for field in splats)), [camera])[0]


def rasterise_batch(splats: Splats, cameras: Sequence[Camera]) -> Tensor:
    """[cameras, 4, height, width], as large as the largest. The fields have a first axis: each camera's own splats."""
    arguments = gsplat_arguments(splats, cameras)
    if not splats.means.is_cuda:
        wide = [camera.cropped(0, 0, arguments["width"], arguments["height"]) for camera in cameras]
        return torch.stack([rasterise(Splats(*own), camera) for *own, camera in zip(*splats, wide, strict=True)])
    load_gsplat()
    from gsplat import rasterization

    colours, alphas, _ = rasterization(**arguments)
    return torch.cat([colours[:, 0].permute(0, 3, 1, 2), alphas[:, 0].permute(0, 3, 1, 2)], 1).contiguous()


def gsplat_arguments(splats: Splats, cameras: Sequence[Camera]) -> dict[str, Any]:
    width = max(camera.width for camera in cameras)
    height = max(camera.height for camera in cameras)
    return {
        "means": splats.means,
        "quats": splats.quats,
        "scales": splats.scales,
        "opacities": splats.opacities,
        "colors": splats.sh,
        "viewmats": send([camera.world_to_camera[None] for camera in cameras], splats.means.device),
        "Ks": send([camera.K[None] for camera in cameras], splats.means.device),
        "width": width,
        "height": height,
        "sh_degree": math.isqrt(splats.sh.shape[2]) - 1,
        "packed": False,
        "tile_size": _SMALL_TILE if max(width, height) <= _SMALL_PICTURE else _USUAL_TILE,
    }


def draw(splats: Splats, camera: Camera) -> np.ndarray:
    """uint8 [height, width, 4] with straight alpha."""
    return straight(draw_premultiplied(splats, camera))


def draw_premultiplied(splats: Splats, camera: Camera) -> np.ndarray:
    import cv2

    with torch.no_grad():
        planes = rasterise(splats, camera)
    if planes.is_cuda:
        return planes.permute(1, 2, 0).mul(255).round_().clamp_(0, 255).byte().contiguous().cpu().numpy()
    return cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in planes.numpy()])


def draw_depth(splats: Splats, camera: Camera) -> np.ndarray:
    """float32 [height, width]: the expected depth along the camera's axis, or 0 where the picture is transparent."""
    axis = splats.means.new_tensor(camera.world_to_camera[2])
    depths = splats.means @ axis[:3] + axis[3]
    as_colours = ((depths - 0.5) / DC)[:, None, None].repeat(1, 1, 3)
    with torch.no_grad():
        weighted, _, _, alpha = rasterise(splats._replace(sh=as_colours), camera)
    return torch.where(alpha > MIN_OPACITY / 2, weighted / alpha, 0).cpu().numpy()
