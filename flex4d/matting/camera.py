"""The camera of a plain video: its backdrop is tracked before the matting, and it is placed by the subjects after."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from flex4d.avatar.measuring import measure_body
from flex4d.calibration.backdrop import Backdrop, CameraPath
from flex4d.calibration.focal import Focal
from flex4d.calibration.measurement import Measurement
from flex4d.calibration.world import World, build_world
from flex4d.errors import InputError
from flex4d.media.lens import FILM_WIDTH, stated_focal
from flex4d.runtime.progress import Progress
from flex4d.settings import MatteSettings
from flex4d.views import Views
from flex4d.views.bars import inside_bars

_GUESSED_SIGMA, _STATED_SIGMA = 0.3, 0.06  # of a focal length's logarithm; stabilising crops a video by some per cent
_MEASURED_SIGMA = 0.15  # below which the summary calls it found, rather than assumed
_PATH_DECIMALS = 4  # of the seconds and metres that are stored


class PlacedSubject(NamedTuple):
    views: Views
    """Calibrated. Every subject has the same cameras."""
    frames: np.ndarray
    """[N] those to which a body was fitted, if any."""
    joints: np.ndarray
    """[N, J, 3] its joints in the world..."""
    parents: np.ndarray
    """...and [J] the one that each hangs from."""


class PlainCamera:
    def __init__(self, footage: Views, settings: MatteSettings, progress: Progress) -> None:
        """Refuses a clip with a cut. `footage` is not matted yet, unless it came so."""
        self._settings = settings
        self._progress = progress
        (track,) = footage.tracks.values()
        lens = track.cameras[0]
        # Focal lengths are shares of the longer side, with any black bars. Millimetres are across what was filmed.
        self._filmed = lens.fx / max(lens.width, lens.height)
        self._side = max(lens.width, lens.height) / max(inside_bars(footage).camera(footage.labels[0], 0).numbers[-2:])
        self._prior = Focal(self._filmed, _GUESSED_SIGMA)
        if settings.focal:
            self._prior = Focal(self._filmed * settings.focal / FILM_WIDTH, 0)
        elif track.files and (stated := stated_focal(track.files[0], lens.width, lens.height)):
            self._prior = Focal(self._filmed * stated, _STATED_SIGMA)
        came_cut_out = footage.has_alpha and settings.mask is None
        self._backdrop = None if came_cut_out else Backdrop(inside_bars(footage), progress)

    def place(self, subjects: Sequence[Views], scratch: Path, device: torch.device) -> list[PlacedSubject]:
        """From each subject's matted views, the main one first. Notes on the camera go in that one's origin."""
        measure = partial(measure_body, scratch=scratch, device=device, progress=self._progress)
        path = self._path(subjects, scratch)
        world = build_world(subjects, path, self._settings.height, measure)
        times = np.add(subjects[0].times, subjects[0].origin.start)
        if len(world.unsolved) and not self._settings.moving_camera:
            raise InputError(
                f"The camera moves{_span(times[world.unsolved])}, and neither the backdrop nor the subject's footsteps "
                "tell how. Lift another part with --start and --end, or pass --moving-camera to accept an actor whose "
                "path and size are off."
            )
        notes = [list(self._notes(world, path, times))] + [[]] * (len(subjects) - 1)
        return [_placed(*own, world, times) for own in zip(subjects, world.subjects, notes, strict=True)]

    def _path(self, subjects: Sequence[Views], scratch: Path) -> CameraPath:
        if self._backdrop is None:
            return CameraPath.unseen(len(subjects[0]), self._prior)
        tracks = [track for views in subjects for track in inside_bars(views).tracks.values()]

        def mask(frame: int) -> np.ndarray:
            return np.maximum.reduce([track.read(frame)[..., 3] for track in tracks])

        path = self._backdrop.solve(mask, self._prior._replace(length=self._prior.length * self._side), scratch)
        return replace(path, focals=path.focals / self._side)

    def _notes(self, world: World, path: CameraPath, times: np.ndarray) -> Iterator[str]:
        poses = np.array([camera.camera_to_world for camera in world.cameras])
        turn = np.degrees(Rotation.from_matrix(poses[0, :3, :3].T @ poses[:, :3, :3]).magnitude().max())
        travel = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).sum()
        shortest, longest = (f"{FILM_WIDTH * focal / self._filmed:.0f}" for focal in np.quantile(path.focals, (0, 1)))
        moves = [
            text
            for text, amount in ((f"travels {travel:.1f} m", travel), (f"turns {turn:.1f}°", turn))
            if amount > 0.05
        ]
        lens = f"a {shortest} mm lens" if shortest == longest else f"a zoom from {shortest} to {longest} mm"
        source = "" if path.focal_sigma < _MEASURED_SIGMA else " (assumed; see --focal)"
        yield f"Camera: {' and '.join(moves) or 'still'}, with {lens}{source}."
        if world.is_by_footsteps:
            yield "The backdrop did not show how the camera travels, so that was taken from the subject's footsteps."
        if len(world.unsolved):
            yield f"The camera moves{_span(times[world.unsolved])}, so the actor's path and size are not reliable."


def _span(times: np.ndarray) -> str:
    return f" from {times[0]:.2f} to {times[-1]:.2f} s"


def _placed(views: Views, subject: Measurement, notes: list[str], world: World, times: np.ndarray) -> PlacedSubject:
    eyes = np.array([world.cameras[frame].position for frame in subject.frames])
    path = np.c_[times[subject.frames], eyes + subject.middles].round(_PATH_DECIMALS)
    if subject.has_body and not subject.is_floor_seen:
        notes = ["The feet are out of the picture, so the subject was taken to stand.", *notes]
    origin = views.origin.but(*notes, placed=True, path=tuple(map(tuple, path.tolist())))
    tracks = {label: replace(track, cameras=world.cameras) for label, track in views.tracks.items()}
    fitted = slice(len(subject.joints))
    views = replace(views, tracks=tracks, calibrated=True, origin=origin)
    return PlacedSubject(views, subject.frames[fitted], subject.joints + eyes[fitted, None], subject.parents)
