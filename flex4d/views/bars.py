"""Views without the black bars that pad their video."""

from dataclasses import replace

import numpy as np

from flex4d.media.pictures import crop
from flex4d.views.views import Track, Views


def inside_bars(views: Views) -> Views:
    """The real cameras' pictures cropped to what was filmed, so that a bar's edge is the frame's."""
    left, top = views.origin.bars
    if not (left or top):
        return views

    def cropped(track: Track) -> Track:
        width = track.cameras[0].width - 2 * left
        height = track.cameras[0].height - 2 * top
        if min(width, height) < 1:  # the pictures are no longer those that had the bars
            return track
        box = left, top, width, height
        cameras = [camera.cropped(*box) for camera in track.cameras]

        def read(frame: int) -> np.ndarray:
            return crop(track.read(frame), box).copy()

        def hidden(frame: int) -> np.ndarray | None:
            mask = track.hidden(frame)
            return None if mask is None else crop(mask, box)

        return replace(track, cameras=cameras, read=read, hidden=hidden, whole=track.whole and cropped(track.whole))

    tracks = {label: cropped(track) if track.real else track for label, track in views.tracks.items()}
    return replace(views, tracks=tracks, origin=views.origin.but(bars=(0, 0)))
