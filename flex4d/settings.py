"""Settings and limits that the command line and the stages share. Importing this loads nothing heavy."""

from dataclasses import dataclass
from typing import Literal

Quality = Literal["draft", "standard", "high"]
GeneratorName = Literal["proxy", "diffusion"]
Sampler = Literal["fast", "paper"]

MAX_SIDE = 8192
"""Pixels along either side of a picture."""
MAX_FRAMES = 36_000
"""Frames in one job: ten minutes at 60 frames a second."""
MAX_CAMERAS = 512


@dataclass(frozen=True, kw_only=True)
class DiffusionSettings:
    """How the paper's model samples. None leaves a value to the checkpoint and the sampler."""

    checkpoint: str | None = None
    prompt: str = ""
    sampler: Sampler = "fast"
    steps: int | None = None
    guidance: float | None = None
    chunk: int | None = None
    overlap: int | None = None
    keep_background: bool = False
