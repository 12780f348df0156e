"""Solving the flow from noise to latents for one group of views."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from diffusers import UniPCMultistepScheduler
from torch import Tensor

from flex4d.errors import InputError
from flex4d.generation.diffusion.network import TIMESTEPS
from flex4d.generation.diffusion.spec import Spec
from flex4d.settings import DiffusionSettings

PAPER_STEPS = 40
PAPER_GUIDANCE = 3.0
_FAST_GUIDED_SHARE = 0.3  # the noisiest steps, where the prompt settles what the subject looks like
LEAST_NOISE_LEVEL = 1 / TIMESTEPS  # below which there is no step to take

Network = Callable[[Tensor, Tensor, Tensor, np.ndarray, Tensor, Tensor], Tensor]
"""The signature of `MultiViewNetwork.forward`."""


@dataclass(frozen=True)
class Sampling:
    """The user's settings with every default filled in."""

    steps: int
    guidance: float
    guided_steps: int
    shift: float
    chunk: int
    overlap: int
    joint: bool
    noise_level: float

    @classmethod
    def of(cls, settings: DiffusionSettings, spec: Spec) -> Sampling:
        joint = settings.sampler == "paper"
        steps = (PAPER_STEPS if joint else spec.fast_steps) if settings.steps is None else settings.steps
        guidance = PAPER_GUIDANCE if settings.guidance is None else settings.guidance
        chunk = spec.chunk if settings.chunk is None else settings.chunk
        overlap = min(1, chunk - 1) if settings.overlap is None else settings.overlap
        if settings.sampler not in ("fast", "paper"):
            raise InputError(f"There is no sampler {settings.sampler!r}. Use fast or paper.")
        if not 1 <= steps <= TIMESTEPS or not 0 <= guidance <= 100:
            raise InputError(f"Give --steps from 1 to {TIMESTEPS} and --guidance from 0 to 100.")
        if not 0 <= overlap < chunk:
            raise InputError(
                f"--chunk {chunk} with --overlap {overlap} leaves no new frames. The overlap must be from 0 to one "
                "less than the chunk."
            )
        # Without a prompt the condition is the zero embedding itself, so guidance against it changes nothing.
        is_guided = guidance != 1 and bool(settings.prompt.strip())
        share = 1 if joint else _FAST_GUIDED_SHARE
        guided_steps = math.ceil(round(share * steps, 6)) if is_guided else 0
        return cls(steps, guidance, guided_steps, spec.shift, chunk, overlap, joint, _noise_level(settings, spec))


def _noise_level(settings: DiffusionSettings, spec: Spec) -> float:
    level = settings.noise_level
    if level is None:
        return 1 if settings.keep_background else spec.noise_level
    if not 0 <= level <= 1:
        raise InputError(f"--noise-level {level:g} is not from 0 to 1. Give 1 to start from pure noise.")
    if level < 1 and settings.keep_background:
        raise InputError(
            f"--noise-level {level:g} starts from the proxy's views, which have no background. Leave out either it or "
            "--keep-background."
        )
    return level


def _scheduler(sampling: Sampling, noise_level: float) -> UniPCMultistepScheduler:
    """Its steps are evenly spaced before the shift, and the first is at `noise_level` after it."""
    scheduler = UniPCMultistepScheduler(
        TIMESTEPS, prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=sampling.shift
    )
    unshifted = noise_level / (noise_level + sampling.shift * (1 - noise_level))
    scheduler.set_timesteps(sigmas=unshifted * np.linspace(1, 1 / TIMESTEPS, sampling.steps + 1)[:-1])
    scheduler.set_begin_index(0)
    return scheduler


@torch.no_grad()
def denoise(
    network: Network,
    clean: Tensor,
    known: Tensor,
    poses: np.ndarray,
    text: Tensor,
    sampling: Sampling,
    seed: int,
    on_step: Callable[[], None] = lambda: None,
    noise_level: float = 1,
) -> Tensor:
    """`clean`, (views, frames, 16, side, side), with the pictures that are not `known` (views, frames) generated.

    `poses` is world-to-camera, (views, frames, 4, 4), and `text` is (length, text_dim). Below a `noise_level` of 1, the
    new pictures start from what `clean` holds in their place.
    """
    if noise_level < LEAST_NOISE_LEVEL:
        return clean
    scheduler = _scheduler(sampling, noise_level)
    clean = clean[None]
    known = known[None].to(clean.device)
    poses = poses[None]
    text = text[None].to(clean.device)
    is_known = known[..., None, None, None]
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(seed)).to(clean.device)
    latents = torch.lerp(clean, noise, noise_level)
    for step, timestep in enumerate(scheduler.timesteps):
        inputs = latents, clean, known, poses, scheduler.sigmas[step, None].to(clean.device)
        velocity = network(*inputs, text)
        if step < sampling.guided_steps:
            unconditional = network(*inputs, torch.zeros_like(text))
            velocity = torch.lerp(unconditional, velocity, sampling.guidance)  # classifier-free guidance
        # References and history follow their exact path, so their noisy channels are what training showed the model.
        velocity = torch.where(is_known, noise - clean, velocity)
        latents = scheduler.step(velocity.flatten(0, 2), timestep, latents.flatten(0, 2)).prev_sample.view_as(clean)
        on_step()
    return torch.where(is_known, clean, latents)[0]
