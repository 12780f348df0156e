"""Settings and limits that the command line and the stages share. Importing this loads nothing heavy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from flex4d.errors import InputError

Quality = Literal["draft", "standard", "high"]
GeneratorName = Literal["proxy", "diffusion"]
Sampler = Literal["fast", "paper"]

MAX_SIDE = 8192
"""Pixels along either side of a picture."""
SEQUENCE_FORMATS = ("ply", "splat")
"""Those that an actor folder holds, unless others are asked for."""
MAX_FRAMES = 36_000
"""Frames in one job: ten minutes at 60 frames a second."""
MAX_CAMERAS = 512
MAX_SUBJECTS = 8

_PROP_HEIGHTS = {"ball": 0.22, "racket": 0.68}
PROPS = tuple(_PROP_HEIGHTS)
"""The kinds of subject that are not alive."""
HEIGHTS = {"person": 1.72, "dog": 0.65, "cat": 0.35, "horse": 1.9, "cow": 1.5, "sheep": 0.9, "bird": 0.3}
HEIGHTS |= {"bear": 1.3, "elephant": 2.8, "zebra": 1.7, "giraffe": 4.5} | _PROP_HEIGHTS
"""Metres from the ground to the top of each kind of subject. One picture cannot show size, so these stand in."""

_PIXEL = re.compile(r"(-?\d+\.?\d*)\s*,\s*(-?\d+\.?\d*)")
_CLOCK = re.compile(r"(?:(?:(\d+):(?=[0-5]?\d:))?(\d+):)([0-5]?\d(?:\.\d*)?)")  # [H:]MM:SS[.f]


def parse_number(text: str) -> float | None:
    """A finite decimal or ratio."""
    try:
        return float(Fraction(text))
    except ValueError, ArithmeticError:
        return None


def parse_seconds(text: str) -> float | None:
    """Seconds from 0, or a clock time."""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float(part or 0) for part in clock.groups())
        return 3600 * hours + 60 * minutes + rest
    value = parse_number(text)
    return None if value is None or value < 0 else value


def parse_pixel(text: str) -> tuple[float, float] | None:
    match = _PIXEL.fullmatch(text)
    return (float(match[1]), float(match[2])) if match else None


def for_quality[T](table: Mapping[Quality, T], quality: Quality) -> T:
    if quality not in table:
        raise InputError(f"There is no quality {quality!r}. Use draft, standard or high.")
    return table[quality]


class Correction(NamedTuple):
    """One `--add` or `--remove`."""

    adds: bool
    point: tuple[float, float]
    seconds: float
    """On the source's clock."""
    option: str
    """As the user gave it, for messages."""


def _correction(name: str, text: str) -> Correction:
    pixel, _, time = text.partition("@")
    point = parse_pixel(pixel.strip())
    seconds = parse_seconds(time.strip())
    if point is None or seconds is None:
        raise InputError(
            f"--{name} {text!r} is not a pixel and a time. Give X,Y@SECONDS, as 640,400@2.5 or 640,400@1:30.5."
        )
    return Correction(name == "add", point, seconds, f"--{name} {text}")


def _texts(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """The values of an option that may be repeated."""
    return tuple(str(text).strip().lower() for text in ([given] if isinstance(given, str) else given or ()))


@dataclass(frozen=True, kw_only=True)
class MatteSettings:
    subject: str | Sequence[str] | None = None
    """A kind such as "dog", a pixel "X,Y" on the subject in the first frame, or "all"; or several of these, the main
    subject first. By default, the most prominent person or animal."""
    add: str | Sequence[str] = ()
    """Each "X,Y@SECONDS" points at something that the matte lacks. Seconds are on the source's clock."""
    remove: str | Sequence[str] = ()
    """Each "X,Y@SECONDS" points at something that the matte should not hold."""
    mask: str | Path | None = None
    """The user's own matte, in place of the networks."""
    height: float | None = None
    """The first subject's height in metres, for a plain video. By default, what is usual for its kind."""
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
        subjects = self.subjects
        for subject in subjects:
            if subject not in (*HEIGHTS, "all") and not parse_pixel(subject):
                raise InputError(
                    f"--subject {subject!r} is not known. "
                    f"Give a pixel X,Y on the subject, all, or one of {', '.join(HEIGHTS)}."
                )
        if len(subjects) > MAX_SUBJECTS:
            raise InputError(f"--subject is given {len(subjects)} times. Give at most {MAX_SUBJECTS}.")
        # One spelling for each meaning, as these enter cache keys.
        object.__setattr__(self, "subject", subjects[0] if len(subjects) == 1 else subjects or None)
        object.__setattr__(self, "add", _texts(self.add))
        object.__setattr__(self, "remove", _texts(self.remove))
        if self.corrections and self.mask is not None:
            raise InputError(f"{self.corrections[0].option} does not change a --mask. Mend the mask, or leave it out.")

    @property
    def subjects(self) -> tuple[str, ...]:
        return _texts(self.subject)

    @property
    def is_several(self) -> bool:
        return len(self.subjects) > 1 or "all" in self.subjects

    @property
    def kind(self) -> str | None:
        """The first subject, if it was given as a kind."""
        return next((subject for subject in self.subjects[:1] if subject in HEIGHTS), None)

    @property
    def point(self) -> tuple[float, float] | None:
        """The first subject, if it was given as a pixel."""
        return parse_pixel(self.subjects[0]) if self.subjects else None

    @property
    def corrections(self) -> list[Correction]:
        """Those that remove come first."""
        return [_correction("remove", text) for text in self.remove] + [_correction("add", text) for text in self.add]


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
    noise_level: float | None = None
    """Where sampling starts: 1 is pure noise, and less mixes in the proxy's views, which 0 leaves as they are."""
