"""Settings and limits that the command line and the stages share. Importing this loads nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from flex4d.errors import InputError

Quality = Literal["draft", "standard", "high"]
GeneratorName = Literal["proxy", "diffusion"]
Sampler = Literal["fast", "paper"]

MAX_SIDE = 8192
"""Pixels along either side of a picture."""
MAX_FRAMES = 36_000
"""Frames in one job: ten minutes at 60 frames a second."""
MAX_CAMERAS = 512


T = TypeVar("T")


def for_quality(table: Mapping[Quality, T], quality: Quality) -> T:
    if quality not in table:
        raise InputError(f"There is no quality {quality!r}. Use draft, standard or high.")
    return table[quality]


@dataclass(frozen=True, kw_only=True)
class MatteSettings:
    subject: str | None = None
    """A kind such as "dog", or a pixel "X,Y" on the subject in the first frame. By default, the most prominent."""
    mask: str | Path | None = None
    """The user's own matte, in place of the networks."""
    height: float | None = None
    """The subject's height in metres, for a plain video. By default, what is usual for its kind."""
    moving_camera: bool = False
    """Accept a camera that travels or zooms."""

    def __post_init__(self) -> None:
        if self.height is not None and not 0.01 <= self.height <= 20:
            raise InputError(f"--height {self.height:g} is not between 0.01 and 20. Give it in metres.")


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
