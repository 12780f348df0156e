"""The first Gaussians: discs laid on one frame's surface points."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.fitting.data import Target
from flex4d.fitting.init.detail import detail_points
from flex4d.fitting.plan import Plan
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.splats.harmonics import DC
from flex4d.views import Points

_SHORTEST = 0.4  # frames; with less, the actor would dim between frames in slow motion
BRIEFEST = 0.28
"""The duration in frames at which a Gaussian is gone by the next frame, for those whose straight line misses it."""
_LEAP = 0.04  # of the subject's size: further in a frame, a miss would land outside the crops, where no loss sees it
_LONGEST = 2.0
_TRAVEL = 0.006  # of the subject's size: how far a Gaussian is trusted to go in a straight line
_OPACITY = 0.9
_NEIGHBOURS = 12
_SHAPE = np.array([0.36, 0.36, 0.07])  # of the spacing between seeds; wider or thicker ones start with a halo
_DETAIL = 2.5  # the most extra Gaussians for the references' fine detail, as a multiple of the even ones


def seed_gaussians(
    surface: Points,
    references: Sequence[Target],
    time: float,
    period: float,
    longest: float,
    plan: Plan,
    rng: np.random.Generator,
) -> Gaussians:
    """Slow parts get few Gaussians that last, and fast parts many brief ones, so that each moment is covered alike.

    `period` is the time between frames here, and `longest` the greatest duration allowed, both in seconds.
    """
    size, count = max(float(np.ptp(surface.positions, axis=0).max()), 1e-6), len(surface.positions)

    def discs(points: Points, spacing: np.ndarray, copies: float) -> Gaussians:
        steps = np.linalg.norm(points.velocities, axis=1) * period
        frames = np.clip(np.minimum(_TRAVEL * size / (steps + 1e-9), longest / period), _SHORTEST, _LONGEST)
        # Systematic sampling along the points' own order leaves fewer gaps than drawing each by chance.
        shares = np.cumsum(copies * _SHORTEST / frames)
        rows = np.searchsorted(shares, np.arange(rng.random(), shares[-1]))
        normals, spacing = points.normals[rows], np.maximum(spacing[rows, None], 1e-4 * size)
        jitter = np.cross(normals, rng.normal(size=normals.shape)) * spacing * (0.5 if copies > 1 else 0)
        x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
        sh = np.zeros((len(rows), (plan.sh_degree + 1) ** 2, 3))
        sh[:, 0] = (points.colours[rows] - 0.5) / DC
        fields = (
            points.positions[rows] + jitter,
            points.velocities[rows],
            np.full(len(rows), time),
            np.log(np.where(steps > _LEAP * size, BRIEFEST, frames)[rows] * period),
            np.log(spacing * _SHAPE),
            np.stack([1 + z, -y, x, 0 * z], 1) / np.sqrt(2 + 2 * z)[:, None],  # turns the thin axis onto the normal
            np.full(len(rows), np.log(_OPACITY / (1 - _OPACITY))),
            sh,
        )
        return Gaussians(*(torch.from_numpy(field).float() for field in fields))

    neighbours = min(_NEIGHBOURS, count - 1)
    distances = KDTree(surface.positions).query(surface.positions, [neighbours + 1])[0][:, 0]
    parts = [
        discs(surface, distances * np.sqrt(np.pi * count / max(neighbours, 1) / plan.density), plan.density / count)
    ]
    for target in references:
        if detail := detail_points(surface, target, plan.density, int(_DETAIL * plan.density / len(references))):
            parts.append(discs(*detail, 1))
    return concatenate(parts)
