"""Loading the fit's kernels ahead of the work, so that compiling them shows as progress and a fault shows early."""

import contextlib
import io
from functools import cache

import numpy as np
import torch

from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.progress import Progress
from flex4d.splats.fit.loss import loss_gradients
from flex4d.splats.fit.optimiser_cpu import optimiser_for
from flex4d.splats.gaussians import Gaussians, shapes
from flex4d.splats.raster import rasterise

GSPLAT_FIX = (
    "gsplat compiles them on first use, which needs a C++ compiler and the CUDA toolkit's nvcc of PyTorch's CUDA "
    f"version ({torch.version.cuda}) on PATH. Install those, or pass --device cpu."
)


def warm_up(device: torch.device, progress: Progress) -> None:
    stage = "Loading kernels (compiled once)"
    progress(stage, 0, 0)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # gsplat prints
            _one_step(device)
    except (RuntimeError, AttributeError, ImportError, OSError) as error:
        if device.type != "cuda":
            raise
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"gsplat's CUDA kernels do not load ({cause}). {GSPLAT_FIX}") from error
    progress(stage, 1, 1)


@cache
def _one_step(device: torch.device) -> None:
    optimiser = optimiser_for(Gaussians(*map(torch.ones, shapes(1, 1).values())).to(device), 1)
    image = rasterise(optimiser.pose(torch.arange(1, device=device), 1), orbit_camera(0, 0, 9, width=16))
    image.backward(loss_gradients(image, torch.zeros_like(image, dtype=torch.uint8), np.eye(3, 4), np.ones(3))[0])
    optimiser.descend(optimiser.table[0] * 0)
