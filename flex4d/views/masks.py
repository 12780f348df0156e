"""Matte pictures as a track's alpha."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flex4d.views.pictures import mask_of, resize
from flex4d.views.views import Track


def with_masks(track: Track, read_mask: Callable[[int], np.ndarray], files: Sequence[Path]) -> Track:
    """The track with its alpha taken from matte pictures, which may be smaller or larger."""

    def read(frame: int) -> np.ndarray:
        picture = track.read(frame)
        picture[..., 3] = resize(mask_of(read_mask(frame)), picture.shape[1], picture.shape[0])
        return picture

    return replace(track, read=read, has_alpha=True, files=[*track.files, *files])
