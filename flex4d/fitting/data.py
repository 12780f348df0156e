"""The pictures to fit, cropped to the subject."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flex4d.cameras import Camera
from flex4d.media.pictures import alpha_box, crop, grown, premultiplied, resize
from flex4d.runtime.simd import BLOCK
from flex4d.views import Views

_BLANK_SIDE = 96
UNKNOWN = 255, 0, 0, 0
"""Marks a pixel that says nothing of the subject. No true pixel is brighter than its alpha."""


def is_known(red: Any, alpha: Any) -> Any:
    """For values from 0 to 1."""
    return red - alpha < 0.5


@dataclass(frozen=True, eq=False)
class Target:
    index: int
    """The camera's place among the views' labels."""
    camera: Camera
    """The crop's."""
    whole: Camera
    """The uncropped picture's."""
    pixels: np.ndarray
    """uint8 [4, height, width]: RGB multiplied by alpha, then alpha. The sides are whole blocks."""
    is_blank: bool
    is_real: bool

    @property
    def picture(self) -> np.ndarray:
        return np.ascontiguousarray(self.pixels.transpose(1, 2, 0))


def _in_blocks(start: int, length: int, whole: int) -> tuple[int, int]:
    """A range of pixels, grown to whole blocks; or cut to them, if the picture has no room."""
    length = min(length + -length % BLOCK, whole - whole % BLOCK) or whole
    return min(start, whole - length), length


def load_target(views: Views, index: int, frame: int, side: int) -> Target:
    label = views.labels[index]
    picture, whole = views.picture(label, frame), views.camera(label, frame)
    found = alpha_box(picture, 25)
    box = (
        grown(found, max(found[2:]) // 25 + 2, whole.width, whole.height)
        if found
        else (0, 0, whole.width, whole.height)
    )
    (left, width), (top, height) = _in_blocks(box[0], box[2], whole.width), _in_blocks(box[1], box[3], whole.height)
    box = left, top, width, height
    scale = min(1, (side if found else _BLANK_SIDE) / max(box[2:]))
    size = [BLOCK * max(round(length * scale / BLOCK), 1) for length in box[2:]]
    pixels = np.ascontiguousarray(resize(premultiplied(crop(picture, box)), *size).transpose(2, 0, 1))
    return Target(index, whole.cropped(*box).resized(*size), whole, pixels, found is None, views.tracks[label].real)


def load_frame(views: Views, frame: int, side: int) -> list[Target]:
    """A camera that has lost a subject which others still see is left out: something hides it there."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        targets = list(pool.map(lambda index: load_target(views, index, frame, side), range(len(views.labels))))
    return [target for target in targets if not target.is_blank] or targets
