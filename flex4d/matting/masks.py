"""The user's own matte, matched to the clip's frames by time."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.views import Views, open_views
from flex4d.views.masks import with_masks
from flex4d.views.views import nearest_frames

_MAX_ASPECT_ERROR = 0.02  # share of the clip's aspect ratio
_MAX_TIME_ERROR = 0.3  # frames


def apply_mask(views: Views, path: Path) -> Views:
    """The views with alpha from a matte of the whole, untrimmed source: a video, pictures, or one picture."""
    if len(views.labels) > 1:
        raise InputError("--mask fits one camera. Choose it with --refs, or give every camera's pictures an alpha.")
    label, track = next(iter(views.tracks.items()))
    matte = open_views(path)
    mask_track = matte.tracks[matte.labels[0]]
    camera = track.cameras[0]
    mask_camera = mask_track.cameras[0]
    if abs(mask_camera.width / mask_camera.height * camera.height / camera.width - 1) > _MAX_ASPECT_ERROR:
        raise InputError(
            f"{path} is {mask_camera.width}×{mask_camera.height} and the clip is {camera.width}×{camera.height}. "
            "Give them one shape."
        )
    frames = _matching_frames(views, matte, path)
    return replace(views, tracks={label: with_masks(track, lambda i: mask_track.read(frames[i]), mask_track.files)})


def _matching_frames(views: Views, matte: Views, path: Path) -> list[int]:
    wanted = np.add(views.times, views.origin.start)
    source_times = views.source_times or views.times
    if len(matte) == 1:
        return [0] * len(views)
    if len(matte) == len(source_times):  # frame for frame, whatever rate the matte was saved at
        return nearest_frames(source_times, wanted).tolist()
    if matte.origin.source is None and len(matte) == len(views):  # pictures of just the chosen frames
        return list(range(len(views)))
    frames = nearest_frames(matte.times, wanted)
    if matte.origin.source is None or np.abs(np.take(matte.times, frames) - wanted).max() > _MAX_TIME_ERROR / views.fps:
        raise InputError(
            f"{path} has {len(matte)} frames that do not line up with the clip's {len(source_times)}. "
            "Export the matte with one frame for each frame of the clip."
        )
    return frames.tolist()
