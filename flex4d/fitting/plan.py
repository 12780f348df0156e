"""How hard to fit, for each quality and device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from flex4d.errors import InputError
from flex4d.fitting.backends.base import Descent
from flex4d.settings import Quality, for_quality
from flex4d.views import Views

BETWEEN_SHARE = 0.05
"""Of the moments between frames come up in each round."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    steps: int
    """Pictures drawn of each frame, for a fit that starts from surface points. See `Recipe.effort`."""
    density: int
    """Gaussians that are near their peak at any one moment."""
    side: int
    """A picture in which the subject is larger than this many pixels is shrunk."""
    sh_degree: int
    window: int = 32
    """The most frames that one window owns."""
    hull_gain: float = 1
    """Times the density, for a fit from silhouettes alone, which must find all the detail itself."""


PLANS: dict[Quality, Plan] = {
    "draft": Plan(steps=30, density=5_000, side=640, sh_degree=0),
    "standard": Plan(steps=100, density=7_000, side=896, sh_degree=1, hull_gain=4),
    "high": Plan(steps=800, density=30_000, side=1536, sh_degree=3),
}
GPU_PLANS: dict[Quality, Plan] = {
    "draft": replace(PLANS["draft"], steps=60, density=7_000),
    "standard": replace(PLANS["standard"], steps=240, density=20_000, hull_gain=1),
    "high": replace(PLANS["high"], steps=1200, density=40_000),
}
"""A GPU spends most of a small fit starting up, so it gets a better actor for a few seconds more."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What depends on where the first Gaussians come from."""

    effort: float = 1
    """Times the plan's steps."""
    side_gain: float = 1
    """Times the plan's side."""
    real_share: float = 0.5
    """Of the frames' pictures are real cameras', when generated ones outnumber them."""
    spare: float = 0.3
    """Dead Gaussians to begin with, for relocation to put to use, as a share of the seeds."""
    min_duration: float = 0.28
    """In frames. At this one a Gaussian is gone by the next frame, for those whose straight line misses it."""
    rate_gains: Mapping[str, float] = field(default_factory=dict)
    """On the learning rates of some fields."""
    cooldown: float = 1 / 3
    """The last share of the fit, over which the learning rates fall to next to nothing."""
    descent: Descent = Descent()
    stored: float = 1.8
    """About how many Gaussians the model gets for each frame, as a multiple of the plan's density."""
    visible: float = 3.5
    """Likewise, in one frame's file."""
    step_seconds: float = 7e-7
    """On two cores, for each of the plan's steps and each Gaussian of its density."""
    copies: float = 3.3
    """Of a window's Gaussians that the fit's memory amounts to, beside the pictures."""


FROM_POINTS = Recipe()
FROM_HULL = Recipe(effort=3, step_seconds=3.5e-7)
FROM_AVATAR = Recipe(
    effort=0.2,
    side_gain=1280 / 896,
    real_share=0.9,  # the generated views show what the first Gaussians already hold
    spare=0.1,
    min_duration=0.08,
    rate_gains={
        "means": 0.4,
        "velocities": 0.4,
        "log_durations": 2,
        "log_scales": 1.6,
        "quats": 1.4,
        "logit_opacities": 6,
        "sh": 0.8,
    },
    cooldown=0,
    descent=Descent(regularisation=0, damping=0.3, blocks=0.15),
    stored=2.2,
    visible=5.5,
    step_seconds=1.2e-6,
    copies=8,
)
AVATAR_ALONE = replace(FROM_AVATAR, effort=0, spare=0, stored=2.5, visible=7)
"""With no real picture there is next to nothing that the first Gaussians do not hold."""


def pick_recipe(views: Views) -> Recipe:
    if views.avatar_folder:
        return FROM_AVATAR if views.tracks else AVATAR_ALONE
    return FROM_POINTS if views.point_files else FROM_HULL


def following(plan: Plan, recipe: Recipe) -> Plan:
    density = plan.density * (plan.hull_gain if recipe is FROM_HULL else 1)
    steps, side = recipe.effort * plan.steps, recipe.side_gain * plan.side
    return replace(plan, steps=round(steps), side=round(side), density=round(density))


def without_idle_harmonics(plan: Plan, subjects: Sequence[Views]) -> Plan:
    """Neither an avatar nor a lone real camera shows how colour varies with the view."""
    is_idle = all(views.avatar_folder and sum(track.real for track in views.tracks.values()) < 2 for views in subjects)
    return replace(plan, sh_degree=0) if is_idle else plan


def pick_plan(quality: Quality, sh_degree: int | None, device: torch.device) -> Plan:
    if sh_degree not in (None, 0, 1, 2, 3):
        raise InputError(f"--sh-degree {sh_degree} is not supported. Use 0 to 3.")
    plan = for_quality(GPU_PLANS if device.type == "cuda" else PLANS, quality)
    return plan if sh_degree is None else replace(plan, sh_degree=sh_degree)
