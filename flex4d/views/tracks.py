"""Building Views from files and calibrations: what the reader of every layout shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.errors import InputError
from flex4d.settings import MAX_CAMERAS
from flex4d.views.masks import with_masks
from flex4d.views.pictures import is_cut_out, premultiplied, read_picture, straight
from flex4d.views.video import Video
from flex4d.views.views import Track, Views


def _require(paths: Sequence[Path]) -> None:
    if missing := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{missing} is missing. Restore it, or correct the path; it must be a local file.")


def _track(cameras: Sequence[Camera], read: Callable[[int], np.ndarray], files: Sequence[Path]) -> Track:
    def checked(frame: int) -> np.ndarray:
        picture, camera = read(frame), cameras[frame]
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
    track = _track(cameras, lambda frame: read_picture(files[frame]), files)
    return with_masks(track, lambda frame: read_picture(masks[frame]), masks) if masks else track


def video_track(camera: Camera, path: Path) -> tuple[Track, Video]:
    """A video from a camera that stands still. The Video has its times and rate."""
    _require([path])
    video = Video(path)
    return _track([camera] * len(video), video.read, [path]), video


def undistorted(track: Track, coefficients: Sequence[float]) -> Track:
    """The track as its pinhole cameras would see it, given OpenCV's k1 k2 p1 p2 [k3 ...]."""
    if not any(coefficients):
        return track

    def read(frame: int) -> np.ndarray:
        camera = track.cameras[frame]
        matrix = camera.K - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]  # OpenCV's pixel centres are whole numbers
        size = camera.width, camera.height
        maps = cv2.initUndistortRectifyMap(matrix, np.array(coefficients, float), None, matrix, size, cv2.CV_16SC2)
        return straight(
            cv2.remap(premultiplied(track.read(frame)), *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        )

    return replace(track, read=read)


def synchronised(tracks: Mapping[str, Track], fps: float, source: Path, times: Sequence[float] | None = None) -> Views:
    """Views of tracks that must be equally long. Frames are evenly spaced unless `times` says otherwise."""
    if not 1 <= len(tracks) <= MAX_CAMERAS:
        raise InputError(f"{source} has {len(tracks)} cameras. There must be between 1 and {MAX_CAMERAS}.")
    counts = {label: len(track.cameras) for label, track in tracks.items()}
    shortest, longest = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
    if counts[shortest] != counts[longest]:
        raise InputError(
            f"In {source}, camera {shortest} has {counts[shortest]} frames and camera {longest} has {counts[longest]}. "
            "Trim every camera to the same frames."
        )
    return Views(tracks, [frame / fps for frame in range(counts[longest])] if times is None else times, fps)
