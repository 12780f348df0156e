"""Carrying the source video's identity and sound from stage to stage, without its path."""

from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.media.soundtrack import Soundtrack
from flex4d.media.video import Video
from flex4d.storage.keys import file_digest
from flex4d.views.views import Origin, Views, nearest_frames

_SAME_PICTURE = 2  # the median difference, in levels, between a matted picture and the frame that it was cut from


def keep_source(views: Views, folder: Path) -> Origin:
    """Store the views' stretch of sound in a result's folder. Returns the origin to store with it."""
    origin = views.origin
    sound = soundtrack_of(views)
    if sound is None:
        return origin
    if origin.source_digest is None:  # then the sound is still in the video itself
        origin = origin.but(source_digest=file_digest(sound.path))
    try:
        sound.keep(folder, origin.start, views.duration)
    except InputError:
        return origin.but("The clip's sound does not decode, so it was left out.")
    return origin


def soundtrack_of(views: Views) -> Soundtrack | None:
    """Version 0.1.0 kept only the video's path. That file counts if it shows the pictures that were cut from it."""
    if views.sound or views.origin.source_digest or not views.origin.source:
        return views.sound
    try:
        path = Path(views.origin.source).expanduser()
        return Soundtrack(path) if path.is_file() and _was_cut_from(views, Video(path)) else None
    except InputError, RuntimeError:  # it is no video, or there is no such home folder
        return None


def _was_cut_from(views: Views, video: Video) -> bool:
    label = next((label for label, track in views.tracks.items() if track.real), None)
    differences = []
    for frame in {0, len(views) // 2, len(views) - 1} if label else ():
        picture = views.picture(str(label), frame)
        original = video.read(int(nearest_frames(video.times, [views.origin.start + views.times[frame]])[0]))
        if picture.shape != original.shape:
            return False
        solid = picture[..., 3] == 255
        if solid.any():
            differences.append(np.median(np.abs(picture[solid, :3].astype(int) - original[solid, :3])))
    return bool(differences) and max(differences) <= _SAME_PICTURE
