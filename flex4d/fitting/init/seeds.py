"""The first Gaussians: discs laid on one frame's surface points."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.fitting.data import Target
from flex4d.fitting.init.detail import detail_points
from flex4d.fitting.plan import Plan
from flex4d.fitting.windows import MIN_DURATION
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.splats.harmonics import DC
from flex4d.views import Points

_MIN_SEED_DURATION = 0.4  # frames; with less, the actor would dim between frames in slow motion
_MAX_SEED_DURATION = 2.0  # frames
_MAX_STEP = 0.04  # of the subject's size in a frame: a miss beyond this lands outside the crops, where no loss sees it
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
    size = max(float(np.ptp(surface.positions, axis=0).max()), 1e-6)
    count = len(surface.positions)

    def discs(points: Points, spacing: np.ndarray, copies: float) -> Gaussians:
        steps = np.linalg.norm(points.velocities, axis=1) * period
        trusted_frames = _TRAVEL * size / (steps + 1e-9)
        frames = np.clip(np.minimum(trusted_frames, longest / period), _MIN_SEED_DURATION, _MAX_SEED_DURATION)
        # Systematic sampling along the points' own order leaves fewer gaps than drawing each by chance.
        cumulative = np.cumsum(copies * _MIN_SEED_DURATION / frames)
        rows = np.searchsorted(cumulative, np.arange(rng.random(), cumulative[-1]))
        normals = points.normals[rows]
        spacing = np.maximum(spacing[rows, None], 1e-4 * size)
        jitter = np.cross(normals, rng.normal(size=normals.shape)) * spacing * (0.5 if copies > 1 else 0)
        x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
        sh = np.zeros((len(rows), (plan.sh_degree + 1) ** 2, 3))
        sh[:, 0] = (points.colours[rows] - 0.5) / DC
        fields = (
            points.positions[rows] + jitter,
            points.velocities[rows],
            np.full(len(rows), time),
            np.log(np.where(steps > _MAX_STEP * size, MIN_DURATION, frames)[rows] * period),
            np.log(spacing * _SHAPE),
            np.stack([1 + z, -y, x, 0 * z], 1) / np.sqrt(2 + 2 * z)[:, None],  # turns the thin axis onto the normal
            np.full(len(rows), np.log(_OPACITY / (1 - _OPACITY))),
            sh,
        )
        return Gaussians(*(torch.from_numpy(field).float() for field in fields))

    neighbours = min(_NEIGHBOURS, count - 1)
    distances = KDTree(surface.positions).query(surface.positions, [neighbours + 1])[0][:, 0]
    even_spacing = distances * np.sqrt(np.pi * count / max(neighbours, 1) / plan.density)
    parts = [discs(surface, even_spacing, plan.density / count)]
    for target in references:
        most = int(_DETAIL * plan.density / len(references))
        detail = detail_points(surface, target, plan.density, most)
        if detail:
            parts.append(discs(*detail, 1))
    return concatenate(parts)
