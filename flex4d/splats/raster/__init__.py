"""Drawing splats, differentiably: gsplat on CUDA, and our own kernels with gsplat's conventions on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flex4d.cameras import Camera
from flex4d.splats.splats import Splats
from flex4d.views.pictures import straight


def rasterise(splats: Splats, camera: Camera) -> Tensor:
    """float32 [4, height, width]: RGB multiplied by alpha, then alpha. Differentiable in every field of `splats`."""
    if not splats.means.is_cuda:
        from flex4d.splats.raster.cpu import Rasterise

        return Rasterise.apply(camera, *splats)
    if not len(splats.means):
        return splats.means.new_zeros(4, camera.height, camera.width) + splats.means.sum()
    from gsplat import rasterization

    colours, alphas, _ = rasterization(**gsplat_arguments(splats, camera))
    return torch.cat([colours[0], alphas[0]], -1).permute(2, 0, 1)


def gsplat_arguments(splats: Splats, camera: Camera) -> dict[str, Any]:
    return {
        "means": splats.means,
        "quats": splats.quats,
        "scales": splats.scales,
        "opacities": splats.opacities,
        "colors": splats.sh,
        "viewmats": splats.means.new_tensor(camera.world_to_camera[None]),
        "Ks": splats.means.new_tensor(camera.K[None]),
        "width": camera.width,
        "height": camera.height,
        "sh_degree": math.isqrt(splats.sh.shape[1]) - 1,
        "packed": False,
    }


def draw(splats: Splats, camera: Camera) -> np.ndarray:
    """uint8 [height, width, 4] with straight alpha."""
    import cv2

    with torch.no_grad():
        planes = rasterise(splats, camera).cpu().numpy()
    return straight(cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in planes]))
