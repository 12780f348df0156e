"""Mattes and label images as a track's alpha."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from flex4d.errors import InputError
from flex4d.media.pictures import is_cut_out, resize, spread_frames
from flex4d.views.views import Track

_NOISE = 40  # levels of 255 by which compression may move black or grey; the darkest usual label colour is 64
_COLOURED_SHARE = 0.05  # of the pixels that are not black; a palette has greys too
_LEAST_BACKGROUND = 0.01  # share of the picture
_SAMPLES = 8  # frames


def with_masks(track: Track, read_mask: Callable[[int], np.ndarray], files: Sequence[Path]) -> Track:
    """The track with its alpha taken from RGBA mattes or label images, which may be smaller or larger."""

    @cache
    def is_matte() -> bool:
        """One frame cannot tell: the faint remains of a subject that has left look like labels."""
        samples = (_levels(read_mask(frame), files[0]) for frame in spread_frames(len(track.cameras), _SAMPLES))
        return any(levels.any() and not _are_labels(levels) for levels in samples)

    def read(frame: int) -> np.ndarray:
        alpha = _levels(read_mask(frame), files[0])
        if _are_labels(alpha) and not is_matte():
            alpha = cv2.compare(alpha, 0, cv2.CMP_GT)
        picture = track.read(frame)
        picture[..., 3] = resize(alpha, picture.shape[1], picture.shape[0])
        return picture

    return replace(track, read=read, has_alpha=True, files=[*track.files, *files])


def _levels(mask: np.ndarray, source: Path) -> np.ndarray:
    """uint8 [height, width]: alpha if that outlines something, 255 on a palette's colours, or else brightness."""
    red, green, blue, alpha = cv2.split(mask)
    if is_cut_out(mask):
        return alpha
    brightness = np.maximum(np.maximum(red, green), blue)
    chroma = brightness - np.minimum(np.minimum(red, green), blue)
    is_lit = brightness > _NOISE
    if np.count_nonzero(chroma > _NOISE) <= _COLOURED_SHARE * np.count_nonzero(is_lit):
        return brightness
    if 1 - is_lit.mean() < _LEAST_BACKGROUND:
        raise InputError(
            f"The mask {source} is in colour and has no black, so its background is unknown. "
            "Make the background black or transparent."
        )
    return is_lit * np.uint8(255)


def _are_labels(levels: np.ndarray) -> bool:
    """Whether the levels number things on a background of 0. A matte's edges would pass through the light greys."""
    is_used = cv2.calcHist([levels], [0], None, [256], [0, 256]).ravel() > 0
    greys = np.flatnonzero(is_used[1:255]) + 1  # 255 says nothing: label images mark unsure pixels with it
    if not is_used[0] or not len(greys):
        return False
    return bool(greys.max() < 128 or is_used.sum() == 2)
