"""The camera of a plain video: its backdrop is tracked before the matting, and it is placed by the subjects after."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from flex4d.avatar.measuring import measure_person
from flex4d.calibration.placement import place_camera
from flex4d.calibration.rotation import CameraRotation, estimate_rotation
from flex4d.runtime.progress import Progress
from flex4d.settings import MatteSettings
from flex4d.views import Views


class PlacedSubject(NamedTuple):
    views: Views
    """Calibrated. Every subject has the same cameras."""
    frames: np.ndarray
    """[N] those to which a body was fitted, if any."""
    joints: np.ndarray
    """[N, J, 3] its `JOINTS` in the world."""


class PlainCamera:
    def __init__(self, footage: Views, settings: MatteSettings, progress: Progress) -> None:
        """Refuses a clip with a cut. `footage` is not matted yet, unless it came so."""
        self._settings = settings
        self._progress = progress
        if footage.has_alpha and settings.mask is None:  # it came cut out, so there is no backdrop to track
            self._rotation = CameraRotation(np.tile(np.eye(3), (len(footage), 1, 1)), ())
        else:
            self._rotation = estimate_rotation(footage, None, settings.moving_camera, progress)

    def place(self, subjects: Sequence[Views], scratch: Path, device: torch.device) -> list[PlacedSubject]:
        """From each subject's matted views, the main one first. Notes on the camera go in that one's origin."""
        measure = partial(measure_person, scratch=scratch, device=device, progress=self._progress)
        main = place_camera(subjects[0], self._rotation.matrices, self._settings.height, measure)
        placed = [replace(main, origin=main.origin.but(*self._rotation.notes))]
        for other in subjects[1:]:
            tracks = {label: replace(other.tracks[label], cameras=own) for label, own in main.cameras.items()}
            placed.append(replace(other, tracks=tracks, calibrated=True, origin=other.origin.but(placed=True)))
        return [PlacedSubject(views, np.zeros(0, int), np.zeros((0, 0, 3))) for views in placed]
