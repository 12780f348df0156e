"""Settings and limits that the command line and the stages share. Importing this loads nothing heavy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flex4d.errors import InputError

Quality = Literal["draft", "standard", "high"]
GeneratorName = Literal["proxy", "diffusion"]
Sampler = Literal["fast", "paper"]

MAX_SIDE = 8192
"""Pixels along either side of a picture."""
MAX_FRAMES = 36_000
"""Frames in one job: ten minutes at 60 frames a second."""
MAX_CAMERAS = 512

HEIGHTS = {"person": 1.72, "dog": 0.65, "cat": 0.35, "horse": 1.9, "cow": 1.5, "sheep": 0.9, "bird": 0.3}
HEIGHTS |= {"bear": 1.3, "elephant": 2.8, "zebra": 1.7, "giraffe": 4.5}
"""Metres from the ground to the top of each kind of subject. One picture cannot show size, so these stand in."""

_PIXEL = re.compile(r"(-?\d+\.?\d*)\s*,\s*(-?\d+\.?\d*)")


def for_quality[T](table: Mapping[Quality, T], quality: Quality) -> T:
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
    focal: float | None = None
    """A plain video's focal length in millimetres, as on 35 mm film. By default, from the clip or its metadata."""
    moving_camera: bool = False
    """Accept a camera whose movement cannot be solved."""

    def __post_init__(self) -> None:
        if self.height is not None and not 0.01 <= self.height <= 20:
            raise InputError(f"--height {self.height:g} is not between 0.01 and 20. Give it in metres.")
        if self.focal is not None and not 8 <= self.focal <= 2000:
            raise InputError(
                f"--focal {self.focal:g} is not between 8 and 2000. Give the 35 mm equivalent in millimetres, such "
                "as 26 for a phone's main camera."
            )
        if self.subject is not None:
            object.__setattr__(self, "subject", self.subject.strip().lower())
            if not (self.kind or self.point):
                raise InputError(
                    f"--subject {self.subject!r} is not known. "
                    f"Give a pixel X,Y on the subject, or one of {', '.join(HEIGHTS)}."
                )

    @property
    def kind(self) -> str | None:
        """The subject, if it was given as a kind."""
        return self.subject if self.subject in HEIGHTS else None

    @property
    def point(self) -> tuple[float, float] | None:
        """The subject, if it was given as a pixel."""
        match = _PIXEL.fullmatch(self.subject or "")
        return (float(match[1]), float(match[2])) if match else None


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
