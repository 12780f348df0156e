"""Carrying the source video's identity and sound from stage to stage, without its path.

Results get passed on, so the path is kept only in this user's cache, under the video's digest.
"""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import numpy as np

from flex4d.errors import InputError
from flex4d.media.pictures import PICTURE_ENDINGS, read_picture
from flex4d.media.soundtrack import SOUND_FILE, Soundtrack
from flex4d.media.video import Video
from flex4d.runtime.cache import cache_entry, cache_folder
from flex4d.storage.files import write_bytes
from flex4d.storage.keys import file_digest, fingerprint
from flex4d.views.views import Origin, Views, nearest_frames

_SAME_PICTURE = 2  # the median difference, in levels, between a matted picture and the frame that it was cut from


def keep_source(views: Views, folder: Path) -> Origin:
    """Store the views' stretch of sound in a result's folder. Returns the origin to store with it."""
    origin = views.origin
    sound = soundtrack_of(views)
    # Until there is a digest, the sound is still in the video itself.
    if origin.source_digest is None and (footage := sound.path if sound else _first_picture(views)):
        origin = origin.but(source=origin.source or footage.name, source_digest=file_digest(footage))
        remember_source(footage, origin)
    if sound is None:
        return origin
    try:
        sound.keep(folder, origin.start, views.duration)
    except InputError:
        return origin.but("The clip's sound does not decode, so it was left out.")
    return origin


def _first_picture(views: Views) -> Path | None:
    """The file by which a photo or a folder of pictures is known. Views made in memory have at most a mask's."""
    if not views.tracks:
        return None
    track = views.tracks[views.labels[0]]
    if views.calibrated or not track.files or track.files[0].suffix.lower() not in PICTURE_ENDINGS:
        return None
    is_shown = np.array_equal(read_picture(track.files[0])[..., :3], (track.whole or track).read(0)[..., :3])
    return track.files[0] if is_shown else None


def remember_source(path: Path, origin: Origin) -> None:
    with suppress(OSError):  # the file can still be named
        write_bytes(cache_folder() / _entry(origin), os.fsencode(path.resolve()))


def is_source(path: Path, origin: Origin) -> bool:
    return file_digest(path) == origin.source_digest


def find_source(views: Views, folder: Path) -> Path:
    """The file that an actor's matted views were cut from: where it last was, in or beside `folder`, or here."""
    origin = views.origin
    fix = "Name it with --source."
    if not origin.source:
        raise InputError(f"{folder} does not record the footage that it was lifted from. {fix}")
    if not origin.source_digest and (sound := soundtrack_of(views)) and sound.path.name != SOUND_FILE:
        return sound.path
    name = PureWindowsPath(origin.source).name
    candidates = [folder / name, folder.resolve().parent / name, Path(name)]
    with suppress(OSError):
        candidates.insert(0, Path(os.fsdecode(cache_entry(_entry(origin)).read_bytes())))
    existing = [path for path in candidates if path.is_file()]
    for path in existing:
        if is_source(path, origin):
            return path
    if existing:
        raise InputError(
            f"{existing[0]} has changed since {folder} was lifted, or is another file. Name the original with "
            "--source, or this one to use it as it is."
        )
    raise InputError(f"Cannot find {name}, which {folder} was lifted from and does not keep. {fix}")


def _entry(origin: Origin) -> str:
    return f"sources/{fingerprint(origin.source_digest)}"  # hashed, as the text comes from an actor's file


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
