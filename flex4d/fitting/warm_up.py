"""Loading the fit's kernels ahead of the work, so that compiling them shows as progress and a fault shows early."""

from functools import cache

import numpy as np
import torch

from flex4d.cameras import orbit_camera
from flex4d.fitting.backends.base import Shot
from flex4d.fitting.data import Target
from flex4d.fitting.trainer import optimiser_for
from flex4d.runtime.progress import Progress
from flex4d.splats.gaussians import Gaussians, shapes
from flex4d.splats.raster import rasterise


def warm_up(device: torch.device, progress: Progress) -> None:
    stage = "Loading kernels (compiled once)"
    progress(stage, 0, 0)
    _one_step(device)
    progress(stage, 1, 1)


@cache
def _one_step(device: torch.device) -> None:
    optimiser = optimiser_for(Gaussians(*map(torch.ones, shapes(1, 1).values())).to(device), 1)
    camera, colour_maps = orbit_camera(0, 0, 9, width=16), torch.eye(3, 4, device=device)[None]
    optimiser.survey([1.0])
    shot = Shot(1.0, Target(0, camera, camera, np.zeros((4, 16, 16), np.uint8), False, True))
    optimiser.step([shot], colour_maps, torch.ones(1, 3, device=device), optimiser.table[0] * 0)
    rasterise(optimiser.gaussians.pose(1), camera)
