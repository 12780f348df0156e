"""The user's own matte, matched to the clip's frames by time."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.views import Views, open_views
from flex4d.views.masks import with_masks
from flex4d.views.views import nearest_frames


def apply_mask(views: Views, path: Path) -> Views:
    """The views with alpha from a matte of the whole, untrimmed source: a video, pictures, or one picture."""
    if len(views.labels) > 1:
        raise InputError("--mask fits one camera. Choose it with --refs, or give every camera's pictures an alpha.")
    (label, track), matte = next(iter(views.tracks.items())), open_views(path)
    mask_track = matte.tracks[matte.labels[0]]
    ours, theirs = track.cameras[0], mask_track.cameras[0]
    if abs(theirs.width / theirs.height * ours.height / ours.width - 1) > 0.02:
        raise InputError(
            f"{path} is {theirs.width}×{theirs.height} and the clip is {ours.width}×{ours.height}. Give them one shape."
        )
    frames = _matching_frames(views, matte, path)
    return replace(views, tracks={label: with_masks(track, lambda i: mask_track.read(frames[i]), mask_track.files)})


def _matching_frames(views: Views, matte: Views, path: Path) -> list[int]:
    wanted, source_times = np.add(views.times, views.origin.start), views.source_times or views.times
    if len(matte) == 1:
        return [0] * len(views)
    if len(matte) == len(source_times):  # frame for frame, whatever rate the matte was saved at
        return nearest_frames(source_times, wanted).tolist()
    if matte.origin.source is None and len(matte) == len(views):  # pictures of just the chosen frames
        return list(range(len(views)))
    frames = nearest_frames(matte.times, wanted)
    if matte.origin.source is None or np.abs(np.take(matte.times, frames) - wanted).max() > 0.3 / views.fps:
        raise InputError(
            f"{path} has {len(matte)} frames that do not line up with the clip's {len(source_times)}. "
            "Export the matte with one frame for each frame of the clip."
        )
    return frames.tolist()
