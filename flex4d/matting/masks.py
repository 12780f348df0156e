"""The user's own matte, matched to the clip's frames by time."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from flex4d.errors import InputError
from flex4d.settings import MAX_SUBJECTS
from flex4d.views import Views, open_views
from flex4d.views.masks import with_masks
from flex4d.views.views import nearest_frames

_MAX_ASPECT_ERROR = 0.02  # share of the clip's aspect ratio
_MAX_TIME_ERROR = 0.3  # frames
_UNLABELLED = (0x000000, 0xFFFFFF)  # label images mark unsure pixels with white


def apply_mask(views: Views, path: Path, *, by_label: bool = False) -> Views:
    """The views with alpha from a matte of the whole, untrimmed source: a video, pictures, or one picture.

    With `by_label`, each of its labels is a subject.
    """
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

    def read(frame: int, colour: int | None) -> np.ndarray:
        mask = mask_track.read(frames[frame])
        if colour is None:
            return mask
        return cv2.cvtColor((_colours(mask) == colour) * np.uint8(255), cv2.COLOR_GRAY2RGBA)

    def showing(colour: int | None) -> Views:
        tracks = {label: with_masks(track, partial(read, colour=colour), mask_track.files)}
        return replace(views, tracks=tracks, subjects=())

    colours = _labels(map(mask_track.read, sorted(set(frames))), path) if by_label else []
    return replace(showing(None), subjects=tuple(map(showing, colours)))


def _colours(mask: np.ndarray) -> np.ndarray:
    """Each pixel's colour as one number, which rises with red first. It is 0 where black or transparent."""
    return np.where(mask[..., 3] > 0, mask[..., :3] @ np.array([1 << 16, 1 << 8, 1]), 0)


def _labels(masks: Iterable[np.ndarray], path: Path) -> list[int]:
    """Their colours, in the order in which they first show."""
    labels: dict[int, None] = {}
    for mask in masks:
        labels |= dict.fromkeys(colour for colour in np.unique(_colours(mask)).tolist() if colour not in _UNLABELLED)
        if len(labels) > MAX_SUBJECTS:
            break
    if not 2 <= len(labels) <= MAX_SUBJECTS:
        raise InputError(
            f"{path} does not tell several subjects apart. Give each of 2 to {MAX_SUBJECTS} subjects one label or "
            "colour other than black or white, in PNG files; or leave out --subject."
        )
    return list(labels)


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
