"""Building Views from files and calibrations: what the reader of every layout shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.distortion import Distortion
from flex4d.errors import InputError
from flex4d.media.pictures import is_cut_out, premultiplied, read_picture, straight
from flex4d.media.video import Video
from flex4d.settings import MAX_CAMERAS
from flex4d.views.clocks import SIMILAR_RATE, matched
from flex4d.views.masks import with_masks
from flex4d.views.picture_cache import cached_picture
from flex4d.views.views import Track, Views

_SAME_RATE = 0.002  # the share by which 29.97 and 30 may differ


def _require(paths: Sequence[Path]) -> None:
    if missing := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{missing} is missing. Restore it, or correct the path; it must be a local file.")


def _track(cameras: Sequence[Camera], read: Callable[[int], np.ndarray], files: Sequence[Path]) -> Track:
    def checked(frame: int) -> np.ndarray:
        picture = read(frame)
        camera = cameras[frame]
        if picture.shape[:2] != (camera.height, camera.width):
            raise InputError(
                f"{files[min(frame, len(files) - 1)]} is {picture.shape[1]}×{picture.shape[0]}, where "
                f"{camera.width}×{camera.height} is expected. Make each camera's pictures and calibration one size."
            )
        return picture

    return Track(cameras, checked, is_cut_out(checked(0)), files=files)


def picture_track(cameras: Sequence[Camera], files: Sequence[Path], masks: Sequence[Path] = ()) -> Track:
    """One picture file for each camera in the sequence, and optionally one mask file."""
    _require([*files, *masks])
    track = _track(cameras, lambda frame: cached_picture(files[frame]), files)
    return with_masks(track, lambda frame: read_picture(masks[frame]), masks) if masks else track


def video_track(camera: Camera, path: Path) -> tuple[Track, Video]:
    """A video from a camera that stands still. The Video has its times and rate."""
    _require([path])
    video = Video(path)
    return _track([camera] * len(video), video.read, [path]), video


def undistorted(track: Track, distortion: Distortion) -> Track:
    """The track as its pinhole cameras would see it."""
    if not distortion:
        return track

    def read(frame: int) -> np.ndarray:
        maps = distortion.maps(track.cameras[frame])
        picture = premultiplied(track.read(frame))
        return straight(cv2.remap(picture, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    return replace(track, read=read, distortion=distortion)


def synchronised(
    tracks: Mapping[str, Track], fps: float, source: Path, clocks: Mapping[str, np.ndarray] | None = None
) -> Views:
    """Views of the moments that every track has. A camera's frames are evenly spaced unless `clocks` has its times."""
    if not 1 <= len(tracks) <= MAX_CAMERAS:
        raise InputError(f"{source} has {len(tracks)} cameras. There must be between 1 and {MAX_CAMERAS}.")
    clocks = clocks or {}
    start = min((clock[0] for clock in clocks.values()), default=0)
    even = {label: start + np.arange(len(track.cameras)) / fps for label, track in tracks.items()}
    return matched(tracks, {**even, **clocks}, fps, source)


def video_clocks(videos: Mapping[str, Video], fps: float | None, source: Path) -> dict[str, np.ndarray]:
    """The videos' own times. A stated rate stands over the one that they all share, as for slow-motion files."""
    rates = {label: video.fps for label, video in videos.items()}
    if fps is None or all(abs(rate / fps - 1) < _SAME_RATE for rate in rates.values()):
        return {label: video.times for label, video in videos.items()}
    slowest, fastest = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    if rates[fastest] / rates[slowest] - 1 < SIMILAR_RATE:
        return {label: np.arange(len(video)) / fps for label, video in videos.items()}
    if not any(abs(rate / fps - 1) < SIMILAR_RATE for rate in rates.values()):
        raise InputError(
            f"{source} states {fps:.5g} frames a second, but camera {slowest} has {rates[slowest]:.5g} and camera "
            f"{fastest} has {rates[fastest]:.5g}. Correct the stated rate, or remove it."
        )
    return {label: video.times for label, video in videos.items()}
