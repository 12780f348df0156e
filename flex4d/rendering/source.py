"""The real camera of an actor's clip, and the footage that it filmed."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.paths import camera_at
from flex4d.errors import InputError
from flex4d.media.pictures import resize
from flex4d.rendering.shots import Plate, Shot, reframed
from flex4d.splats.actor import Actor
from flex4d.views import Views
from flex4d.views.footage import Footage, open_footage
from flex4d.views.views import nearest_frames


class SourceCameras:
    """The filmed cameras in an actor's input/, with their footage if it is asked for."""

    def __init__(self, actor: Actor, with_footage: bool, named: str | Path | None) -> None:
        views = actor.input_views()
        if views is None:
            raise InputError(
                f"{actor.path.parent} has no input/, which holds the real camera. Only `flex4d lift` writes one: name "
                "an actor that it made first, or choose another camera."
            )
        self.actor = actor
        self.views: Views = views.select([label for label, track in views.tracks.items() if track.real])
        self.footage: Footage | None = open_footage(self.views, actor.path.parent, named) if with_footage else None

    def shot(self, label: str, times: Sequence[float], fps: float, size: tuple[int, int] | None) -> Shot:
        """At some of the actor's times. Over footage they move to its frames, so that the two stay in register."""
        start = self.actor.origin.start
        source_times = np.add(times, start)
        filmed = np.add(self.views.times, self.views.origin.start)
        cameras = self.views.tracks[label].cameras
        footage = self.footage
        frames = nearest_frames(footage.times, source_times).tolist() if footage else []
        if footage and len(footage.times) > 1:
            source_times = footage.times[frames]
            times = (source_times - start).clip(self.actor.times[0], self.actor.times[-1]).tolist()

        def camera(frame: int) -> Camera:
            real = camera_at(filmed, cameras, source_times[frame])
            return reframed(real, size) if size else real

        if not footage:
            return Shot(fps, times, camera)

        def plate(index: int) -> Plate:
            return _plate(footage.read(label, index), cameras[0], self.views.origin.bars, size)

        return Shot(fps, times, camera, plate=plate, plate_frames=frames)


def _plate(picture: np.ndarray, real: Camera, bars: tuple[int, int], size: tuple[int, int] | None) -> Plate:
    """A picture of the `real` camera as `reframed` would show it, on black where the new size is wider."""
    width, height = size or (real.width, real.height)
    scale = height / real.height
    scaled_width = max(round(real.width * scale), 1)
    if picture.shape[:2] != (height, scaled_width):
        picture = resize(picture, scaled_width, height)
    margin = (width - scaled_width) / 2
    if margin:
        picture = cv2.warpAffine(picture, np.array([[1, 0, margin], [0, 1, 0]]), (width, height))
    opaque = picture.copy()
    opaque[..., 3] = 255
    left = max(round(margin + bars[0] * scale), 0) if bars[0] else 0
    top = round(bars[1] * scale)
    return Plate(opaque, (left, top, width - 2 * left, height - 2 * top))
