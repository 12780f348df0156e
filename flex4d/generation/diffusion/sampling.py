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
        return cls(steps, guidance, guided_steps, spec.shift, chunk, overlap, joint)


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
) -> Tensor:
    """`clean`, (views, frames, 16, side, side), with the pictures that are not `known` (views, frames) generated.

    `poses` is world-to-camera, (views, frames, 4, 4), and `text` is (length, text_dim).
    """
    scheduler = UniPCMultistepScheduler(
        TIMESTEPS, prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=sampling.shift
    )
    scheduler.set_timesteps(sampling.steps)
    scheduler.set_begin_index(0)
    clean = clean[None]
    known = known[None].to(clean.device)
    poses = poses[None]
    text = text[None].to(clean.device)
    is_known = known[..., None, None, None]
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(seed)).to(clean.device)
    latents = noise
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
