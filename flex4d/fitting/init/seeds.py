"""The first Gaussians: discs laid on one frame's surface points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.avatar.binding import facing_quats
from flex4d.fitting.data import Target
from flex4d.fitting.init.detail import detail_points
from flex4d.fitting.plan import FROM_POINTS, Plan
from flex4d.splats.gaussians import Gaussians, concatenate
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats
from flex4d.views import Points

_MIN_SEED_DURATION = 0.4  # frames; with less, the actor would dim between frames in slow motion
_MAX_SEED_DURATION = 2.0  # frames
_MAX_STEP = 0.04  # of the subject's size in a frame: a miss beyond this lands outside the crops, where no loss sees it
_TRAVEL = 0.006  # of the subject's size: how far a Gaussian is trusted to go in a straight line
_OPACITY = 0.9
_NEIGHBOURS = 12
_SHAPE = np.array([0.36, 0.36, 0.07])  # of the spacing between seeds; wider or thicker ones start with a halo
_DETAIL = 2.5  # the most extra Gaussians for the references' fine detail, as a multiple of the even ones


def discs(points: Points, spacing: np.ndarray) -> Splats:
    """For points that lie `spacing` [N] metres apart."""
    fields = (
        points.positions,
        facing_quats(points.normals * np.where(points.normals[:, 2:] < 0, -1, 1)),
        spacing[:, None] * _SHAPE,
        np.full(len(spacing), _OPACITY),
        (points.colours[:, None] - 0.5) / DC,
    )
    return Splats(*(torch.from_numpy(field).float() for field in fields))


def moving(
    splats: Splats, velocities: np.ndarray, times: np.ndarray | float, durations: np.ndarray | float, sh_degree: int
) -> Gaussians:
    """Gaussians that are these splats at their peaks."""

    def column(values: np.ndarray | float) -> torch.Tensor:
        return torch.from_numpy(np.full(len(splats.means), values, np.float32))

    return Gaussians(
        means=splats.means,
        velocities=torch.from_numpy(velocities).float(),
        times=column(times),
        log_durations=column(durations).log(),
        log_scales=splats.scales.log(),
        quats=splats.quats,
        logit_opacities=splats.opacities.logit(1e-4),
        sh=torch.nn.functional.pad(splats.sh, (0, 0, 0, (sh_degree + 1) ** 2 - splats.sh.shape[1])),
    )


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

    def sampled(points: Points, spacing: np.ndarray, copies: float) -> Gaussians:
        steps = np.linalg.norm(points.velocities, axis=1) * period
        trusted_frames = _TRAVEL * size / (steps + 1e-9)
        frames = np.clip(np.minimum(trusted_frames, longest / period), _MIN_SEED_DURATION, _MAX_SEED_DURATION)
        # Systematic sampling along the points' own order leaves fewer gaps than drawing each by chance.
        cumulative = np.cumsum(copies * _MIN_SEED_DURATION / frames)
        rows = np.searchsorted(cumulative, np.arange(rng.random(), cumulative[-1]))
        points = Points(*(field[rows] for field in vars(points).values()))
        spacing = np.maximum(spacing[rows], 1e-4 * size)
        reach = spacing[:, None] * (0.5 if copies > 1 else 0)
        jitter = np.cross(points.normals, rng.normal(size=(len(rows), 3))) * reach
        splats = discs(replace(points, positions=points.positions + jitter), spacing)
        durations = np.where(steps > _MAX_STEP * size, FROM_POINTS.min_duration, frames)[rows] * period
        return moving(splats, points.velocities, time, durations, plan.sh_degree)

    neighbours = min(_NEIGHBOURS, count - 1)
    distances = KDTree(surface.positions).query(surface.positions, [neighbours + 1])[0][:, 0]
    even_spacing = distances * np.sqrt(np.pi * count / max(neighbours, 1) / plan.density)
    parts = [sampled(surface, even_spacing, plan.density / count)]
    for target in references:
        most = int(_DETAIL * plan.density / len(references))
        detail = detail_points(surface, target, plan.density, most)
        if detail:
            parts.append(sampled(*detail, 1))
    return concatenate(parts)
