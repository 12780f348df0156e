"""Choosing the device that draws splats: the GPU only if gsplat's kernels work on it."""

from functools import cache

import torch

from flex4d.cameras import orbit_camera
from flex4d.runtime.devices import cause_of, gpu_note, is_automatic, pick_device
from flex4d.runtime.progress import Progress, silent
from flex4d.splats.raster import rasterise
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
