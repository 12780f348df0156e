"""The first Gaussians: discs laid on one frame's surface points."""

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.splats.gaussians import Gaussians
from flex4d.splats.harmonics import DC
from flex4d.views import Points

_SHORTEST = 0.4  # frames; with less, the actor would dim between frames in slow motion
_LONGEST = 2.0
_TRAVEL = 0.006  # of the subject's size: how far a Gaussian is trusted to go in a straight line
_OPACITY = 0.9
_NEIGHBOURS = 12
_SHAPE = np.array([0.36, 0.36, 0.07])  # of the spacing between seeds; wider or thicker ones start with a halo


def seed_gaussians(
    points: Points, time: float, period: float, longest: float, density: int, sh_degree: int, rng: np.random.Generator
) -> Gaussians:
    """Slow parts get few Gaussians that last, and fast parts many brief ones, so that `density` cover each moment.

    `period` is the time between frames here, and `longest` the greatest duration allowed, both in seconds.
    """
    positions, count = points.positions.astype(np.float32), len(points.positions)
    size = max(float(np.ptp(positions, axis=0).max()), 1e-6)
    steps = np.linalg.norm(points.velocities, axis=1) * period
    frames = np.clip(np.minimum(_TRAVEL * size / (steps + 1e-9), longest / period), _SHORTEST, _LONGEST)
    # Systematic sampling along the points' own order leaves fewer gaps than drawing each by chance.
    shares = np.cumsum(density / count * _SHORTEST / frames)
    rows = np.searchsorted(shares, np.arange(rng.random(), shares[-1]))
    neighbours = min(_NEIGHBOURS, count - 1)
    distances = KDTree(positions).query(positions[rows], [neighbours + 1])[0][:, 0]
    spacing = np.maximum(distances * np.sqrt(np.pi * count / max(neighbours, 1) / density), 1e-4 * size)
    normals = points.normals[rows]
    jitter = np.cross(normals, rng.normal(size=normals.shape)) * spacing[:, None] * (0.5 if density > count else 0)
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    sh = np.zeros((len(rows), (sh_degree + 1) ** 2, 3))
    sh[:, 0] = (points.colours[rows] - 0.5) / DC
    fields = (
        positions[rows] + jitter,
        points.velocities[rows],
        np.full(len(rows), time),
        np.log(frames[rows] * period),
        np.log(spacing[:, None] * _SHAPE),
        np.stack([1 + z, -y, x, 0 * z], 1) / np.sqrt(2 + 2 * z)[:, None],  # turns the thin axis onto the normal
        np.full(len(rows), np.log(_OPACITY / (1 - _OPACITY))),
        sh,
    )
    return Gaussians(*(torch.from_numpy(field).float() for field in fields))
