"""What every generator is given, and what it must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from flex4d.cameras import Camera
from flex4d.runtime.progress import Progress
from flex4d.settings import Quality
from flex4d.views import Views, ViewsWriter


@dataclass(frozen=True, kw_only=True)
class Job:
    references: Views
    """Calibrated and matted, unless the background is to be kept. A frame without the subject is transparent.

    Each of several subjects is a job of its own, and a track's `hidden` tells where the others are in front.
    """
    targets: Mapping[str, Sequence[Camera]]
    """The cameras to draw, one for each frame. The references are not among them."""
    centres: np.ndarray
    """[frames, 3]: a smooth estimate of the middle of the subject. With one reference it fixes the depth."""
    reach: float
    """Metres from the centre within which the subject stays."""
    scratch: Path
    """A folder that outlasts an interruption, and is deleted when the views are finished."""
    device: torch.device
    quality: Quality = "standard"
    seed: int = 0
    is_alone: bool = True
    """False for one of several subjects, which need not be where the targets converge."""
    needs_pictures: bool = True
    """False if only a fit will read the views, which can draw an avatar's for itself."""


class Generator(Protocol):
    @property
    def name(self) -> str:
        """ "proxy" or "diffusion"."""

    @property
    def keeps_background(self) -> bool:
        """Whether it takes and makes whole scenes rather than a subject on transparency."""

    def check(self, references: int, targets: int, frames: int, device: torch.device) -> object:
        """Raise InputError if a job of this size cannot run. Called before any long work."""

    def generate(self, job: Job, out: ViewsWriter, progress: Progress) -> str:
        """Write every frame of every target, skipping work that `out.has` from an interrupted run.

        Returns a few words on how the views were made, such as "inflated silhouette", for the summary. The
        generator's repr is part of the key for resuming, so it must show every setting that changes the pictures.
        Every rank calls this.
        """
