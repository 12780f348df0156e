"""Drawing splats, differentiably: gsplat on CUDA, and our own kernels with gsplat's conventions on the CPU."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flex4d.cameras import Camera, orbit_camera
from flex4d.media.pictures import straight
from flex4d.runtime.devices import cause_of, gpu_note, is_automatic, pick_device, send
from flex4d.runtime.progress import Progress, silent
from flex4d.splats.raster.gsplat_backend import GsplatError, gsplat_fix, load_gsplat
from flex4d.splats.splats import Splats


def pick_raster_device(name: str | torch.device | None = None, progress: Progress = silent) -> torch.device:
    """The device for splats: the named one, or for None or "auto", the GPU if gsplat draws on it.

    Pass the name that the user gave: a device that `pick_device` chose counts as named, and has no fallback.
    """
    device = pick_device(name)
    if device.type == "cpu":
        return device
    stage = "Loading GPU kernels (compiled once)"
    progress(stage, 0, 0)
    fault = _gsplat_fault(device)
    progress(stage, 1, 1)
    if fault and not is_automatic(name):
        raise GsplatError(fault)
    return torch.device("cpu") if fault else device


def device_note(name: str | torch.device | None = None, progress: Progress = silent) -> str | None:
    """One line, if "auto" leaves work on the CPU in spite of an NVIDIA card. It may have to compile gsplat to tell."""
    if not is_automatic(name) or pick_device(name).type == "cpu":
        return gpu_note(name)
    if pick_raster_device(name, progress).type == "cuda":
        return None
    fault = _gsplat_fault(pick_device(name))
    return f"Networks run on the GPU and splats on the CPU, as gsplat's kernels do not work ({fault}). {gsplat_fix()}"


@cache
def _gsplat_fault(device: torch.device) -> str | None:
    """Why gsplat cannot draw there. Kernels that load may still have been built for another card."""
    try:
        load_gsplat()
        _trial(device)
    except GsplatError as error:
        return error.args[0]
    except Exception as error:  # CUDA's, or those of kernels built for another gsplat
        return cause_of(error)
    return None


def _trial(device: torch.device) -> None:
    shapes = {"means": (1, 3), "quats": (1, 4), "scales": (1, 3), "opacities": (1,), "sh": (1, 4, 3)}
    with torch.inference_mode(False), torch.enable_grad():
        fields = {name: torch.full(shape, 0.5, device=device, requires_grad=True) for name, shape in shapes.items()}
        picture = rasterise(Splats(**fields), orbit_camera(0, 0, 9, width=16))
        torch.autograd.grad(picture.sum(), fields["means"])[0].cpu()  # the copy waits for the kernels, and their errors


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
    return {
        "means": splats.means,
        "quats": splats.quats,
        "scales": splats.scales,
        "opacities": splats.opacities,
        "colors": splats.sh,
        "viewmats": send([camera.world_to_camera[None] for camera in cameras], splats.means.device),
        "Ks": send([camera.K[None] for camera in cameras], splats.means.device),
        "width": max(camera.width for camera in cameras),
        "height": max(camera.height for camera in cameras),
        "sh_degree": math.isqrt(splats.sh.shape[2]) - 1,
        "packed": False,
    }


def draw(splats: Splats, camera: Camera) -> np.ndarray:
    """uint8 [height, width, 4] with straight alpha."""
    import cv2

    with torch.no_grad():
        planes = rasterise(splats, camera)
    if planes.is_cuda:
        return straight(planes.permute(1, 2, 0).mul(255).round_().clamp_(0, 255).byte().contiguous().cpu().numpy())
    return straight(cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in planes.numpy()]))
