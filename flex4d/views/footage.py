"""Opening the footage that matted views were cut from, of which they keep only a name and a digest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.media.video import Video
from flex4d.views.provenance import find_source, is_source, remember_source
from flex4d.views.sources import open_views
from flex4d.views.views import Views

_SAME_SHAPE = 0.01  # the share by which the ratios of two pictures' sides may differ
_SHORTFALL = 1.0  # frames by which the footage may end before the views do


@dataclass(frozen=True)
class Footage:
    path: Path
    times: np.ndarray
    """Seconds on the source's clock."""
    read: Callable[[str, int], np.ndarray]
    """A camera's picture in a frame: uint8 [height, width, 4]."""
    files: list[Path]
    note: str | None = None


def open_footage(views: Views, folder: Path, named: str | Path | None = None) -> Footage:
    """The footage of the matted views of the actor in `folder`.

    What is `named` may be another version of it, such as a graded or a larger one, or a plate without the subject.
    """
    origin = views.origin
    if named is None:
        path = find_source(views, folder)
        is_one_of_many = path.suffix.lower() in PICTURE_ENDINGS and (len(views) > 1 or origin.start > 0)
        return _checked(_open(path.parent if is_one_of_many else path, views), views)
    path = Path(named)
    if not path.exists():
        raise InputError(f"--source {path} does not exist. Give the video, pictures or capture that was lifted.")
    footage = _checked(_open(path, views), views)
    if is_source(footage.files[0], origin):
        remember_source(footage.files[0], origin)
    elif origin.source_digest:
        note = f"{path} is not the footage that was lifted. It was taken to have the same framing and timing."
        return replace(footage, note=note)
    return footage


def _open(path: Path, views: Views) -> Footage:
    if path.is_file() and path.suffix.lower() not in (*PICTURE_ENDINGS, ".json"):
        video = Video(path)
        if len(views.labels) > 1:
            raise InputError(f"{path} is one video, and {len(views.labels)} cameras were lifted. Give their capture.")
        return Footage(path, video.times, lambda label, frame: video.read(frame), [path])
    capture = open_views(path)
    if capture.calibrated:
        capture = capture.select(views.labels)
        return Footage(path, np.add(capture.times, capture.origin.start), capture.picture, capture.files)
    (track,) = capture.tracks.values()
    times = np.arange(len(capture)) / views.fps  # pictures have no rate of their own
    return Footage(path, times, lambda label, frame: track.read(frame), capture.files)


def _checked(footage: Footage, views: Views) -> Footage:
    """A single picture stands behind every frame."""
    fix = "Give --source the footage that was lifted, or a version of it that is neither cropped nor trimmed."
    last = views.origin.start + views.times[-1]
    if len(footage.times) > 1 and footage.times[-1] < last - _SHORTFALL / views.fps:
        raise InputError(f"{footage.path} ends at {footage.times[-1]:.2f} s, and the actor at {last:.2f} s. {fix}")
    for label in views.labels:
        height, width, _ = footage.read(label, 0).shape
        camera = views.camera(label, 0)
        if abs(width * camera.height / (height * camera.width) - 1) > _SAME_SHAPE:
            raise InputError(
                f"{footage.path} is {width}×{height}, and the real camera {camera.width}×{camera.height}. {fix}"
            )
    return footage
