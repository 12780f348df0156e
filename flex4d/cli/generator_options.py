"""The options that choose and set up the generator, which `generate` and `lift` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import flex4d
from flex4d.cli import options
from flex4d.cli.option_groups import with_options
from flex4d.errors import InputError
from flex4d.settings import DiffusionSettings

if TYPE_CHECKING:
    from flex4d import Generator

MakeGenerator = Callable[[], "Generator"]
"""It loads torch, so a command calls it once the quick checks have passed."""


def _make_generator(
    *,
    generator: options.Generator = None,
    meshes: options.Meshes = False,
    checkpoint: options.Checkpoint = None,
    prompt: options.Prompt = "",
    sampler: options.Sampler = "fast",
    steps: options.Steps = None,
    guidance: options.Guidance = None,
    chunk: options.Chunk = None,
    overlap: options.Overlap = None,
    noise_level: options.NoiseLevel = None,
    keep_background: options.KeepBackground = False,
) -> Generator:
    if meshes:
        raise InputError(
            "--meshes is gone. Leave it out, and run `flex4d export ACTOR --format glb --out DIR` on the lifted actor."
        )
    diffusion = DiffusionSettings(
        checkpoint=checkpoint,
        prompt=prompt,
        sampler=sampler,
        steps=steps,
        guidance=guidance,
        chunk=chunk,
        overlap=overlap,
        noise_level=noise_level,
        keep_background=keep_background,
    )
    return flex4d.pick_generator(generator, diffusion)


with_generator_options = with_options(_make_generator)
