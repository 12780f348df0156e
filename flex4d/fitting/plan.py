"""How hard to fit, for each quality and device."""

from dataclasses import dataclass, replace

import torch

from flex4d.errors import InputError
from flex4d.settings import Quality, for_quality


@dataclass(frozen=True, kw_only=True)
class Plan:
    steps: int
    """Pictures drawn of each frame; three times as many when the fit has only a hull to start from."""
    density: int
    """Gaussians that are near their peak at any one moment."""
    side: int
    """A picture in which the subject is larger than this many pixels is shrunk."""
    sh_degree: int
    window: int = 32
    """The most frames that one window owns."""


PLANS: dict[Quality, Plan] = {
    "draft": Plan(steps=30, density=5_000, side=448, sh_degree=0, window=16),
    "standard": Plan(steps=100, density=7_000, side=896, sh_degree=1),
    "high": Plan(steps=800, density=30_000, side=1536, sh_degree=3),
}
GPU_PLANS: dict[Quality, Plan] = {
    "draft": replace(PLANS["draft"], steps=60, density=7_000),
    "standard": replace(PLANS["standard"], steps=300, density=20_000),
    "high": replace(PLANS["high"], steps=1200, density=40_000),
}
"""A GPU spends most of a small fit starting up, so it gets a better actor for a few seconds more."""


def pick_plan(quality: Quality, sh_degree: int | None, device: torch.device) -> Plan:
    if sh_degree not in (None, 0, 1, 2, 3):
        raise InputError(f"--sh-degree {sh_degree} is not supported. Use 0 to 3.")
    plan = for_quality(GPU_PLANS if device.type == "cuda" else PLANS, quality)
    return plan if sh_degree is None else replace(plan, sh_degree=sh_degree)
