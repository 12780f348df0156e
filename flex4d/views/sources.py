"""Opening whatever the user gives as Views, and choosing its frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flex4d.cameras import Camera, orbit_camera
from flex4d.errors import InputError
from flex4d.media.bars import size_inside_bars
from flex4d.media.pictures import PICTURE_ENDINGS, is_cut_out, pictures_in, read_picture, spread_frames
from flex4d.media.soundtrack import Soundtrack
from flex4d.media.video import Video
from flex4d.settings import MAX_FRAMES
from flex4d.views.folder import DEFAULT_FPS
from flex4d.views.layouts import CAMERA_FILES, read_capture
from flex4d.views.tracks import picture_track, synchronised
from flex4d.views.views import Origin, Track, Views, nearest_frames

Source = str | Path | Views
"""A video, a photo, a folder of pictures, a views folder, or Views that are already open."""

_LABEL = "input"
_FOCAL = 1.0  # × the long side: between a phone's main lens and a normal lens
_BAR_SAMPLES = 5  # frames
_BAR_BLUR = 0.004  # of the long side: a matte ends this far short of a bar, whose edge is soft
_SAME_RATE = 0.002  # the share by which 29.97 and 30 may differ


def open_views(
    source: Source,
    *,
    refs: Sequence[str] | None = None,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
) -> Views:
    """Open a source lazily, keeping the cameras in `refs` and the frames from `start` up to `end` seconds.

    `fps` thins the frames to that rate; for a folder of pictures, which has no rate, it states it.
    """
    if fps is not None and not 1e-3 <= fps <= 1e5:
        raise InputError(f"--fps {fps:g} is not a frame rate. Give a number above 0.")
    views = source if isinstance(source, Views) else _open(Path(source), fps)
    views = _trimmed(views.select(refs), start, end, fps)
    if len(views) > MAX_FRAMES:
        raise InputError(
            f"The clip has {len(views):,} frames, and the limit is {MAX_FRAMES:,}. Use --start, --end or --fps."
        )
    return views if isinstance(source, Views) or views.calibrated else _without_bars(views)


def _open(path: Path, fps: float | None) -> Views:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a video, a folder of pictures or a views folder.")
    if path.name in CAMERA_FILES:
        path = path.parent
    if path.is_dir() and (capture := read_capture(path, fps)):
        return capture
    if path.is_file() and path.suffix.lower() not in PICTURE_ENDINGS:
        video = Video(path)
        cameras = [_guessed_camera(video.width, video.height)] * len(video)
        track = Track(cameras, video.read, is_cut_out(video.read(0)), files=[path])
        origin = Origin(source=path.name)
        return Views({_LABEL: track}, video.times.tolist(), video.fps, False, origin, sound=Soundtrack(path))
    files = pictures_in(path) if path.is_dir() else [path]
    if not files:
        raise InputError(
            f"{path} holds neither pictures nor a transforms.json or another tool's camera file. Give a video, or a "
            "folder that does."
        )
    height, width, _ = read_picture(files[0]).shape
    track = picture_track([_guessed_camera(width, height)] * len(files), files)
    return replace(synchronised({_LABEL: track}, fps or DEFAULT_FPS, path), calibrated=False)


def _guessed_camera(width: int, height: int) -> Camera:
    return orbit_camera(0, 0, 1, (0, 0, 0), width=width, height=height, focal=_FOCAL * max(width, height))


def _without_bars(views: Views) -> Views:
    """The views with the focal length guessed from what was filmed. The pictures keep their bars, which are noted."""
    label = views.labels[0]
    track = views.tracks[label]
    camera = track.cameras[0]
    width, height = size_inside_bars(map(track.read, spread_frames(len(views), _BAR_SAMPLES)))
    sides = (camera.width - width) // 2, (camera.height - height) // 2
    blur = math.ceil(_BAR_BLUR * max(width, height))
    views = replace(views, origin=views.origin.but(bars=tuple(side and side + blur for side in sides)))
    if max(width, height) == max(camera.width, camera.height):
        return views
    focal = _FOCAL * max(width, height)
    track = replace(track, cameras=[replace(camera, fx=focal, fy=focal)] * len(views))
    note = f"The picture has black bars, so the focal length was guessed from the {width}×{height} inside them."
    return replace(views, tracks={label: track}, origin=views.origin.but(note))


def _trimmed(views: Views, start: float | None, end: float | None, fps: float | None) -> Views:
    """Frames keep their real times, and none is ever used twice."""
    if start is None and end is None and fps is None:
        return views
    times = np.subtract(views.times, views.times[0])
    length = times[-1] + 1 / views.fps
    start = start or 0
    end = length if end is None else end
    frames = np.flatnonzero((times >= start - 1e-6) & (times < end - 1e-6))
    if start < 0 or not len(frames):
        raise InputError(
            f"No frames lie from {start:g} s to {end:g} s. The clip runs from 0 to {length:.2f} s; "
            "change --start or --end."
        )
    if fps is None or abs(fps / views.fps - 1) < _SAME_RATE:
        return views.select(frames=frames.tolist())
    if fps > views.fps:
        raise InputError(
            f"--fps {fps:g} would repeat frames, as the clip has {views.fps:.5g} a second. Lower it, and use "
            "`flex4d export --fps` for frames in between."
        )
    ticks = np.arange(times[frames[0]], times[frames[-1]] + 0.5 / views.fps, 1 / fps)
    kept = np.unique(frames[nearest_frames(times[frames], ticks)])
    thinned = views.select(frames=kept.tolist())
    note = f"--fps {fps:g} kept {len(kept)} of {len(frames)} frames."
    subjects = tuple(replace(subject, fps=float(fps)) for subject in thinned.subjects)
    return replace(thinned, fps=float(fps), origin=thinned.origin.but(note), subjects=subjects)
