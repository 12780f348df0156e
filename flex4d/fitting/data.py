"""The pictures to fit, cropped to the subject, and the pixels in which something hides it."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch

from flex4d.cameras import Camera
from flex4d.media.pictures import Box, alpha_box, crop, grown, premultiplied, resize, union
from flex4d.runtime.simd import BLOCK
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats
from flex4d.views import Views
from flex4d.views.occlusion import is_partly_hidden

_BLANK_SIDE = 96  # pixels
_MIN_ALPHA = 25  # of 255, to count towards the subject's box
_SOLID_ALPHA = 250
_MIN_OCCLUDER = 0.025  # of the subject's length: narrower differences are a misfit of the outline, or a true gap
_OCCLUSION_SIDE = 480  # pixels, at which such differences are looked for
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

    @property
    def known(self) -> np.ndarray:
        """bool [height, width]."""
        return is_known(*(self.pixels[channel] / np.float32(255) for channel in (0, 3)))


def _in_blocks(start: int, length: int, whole: int) -> tuple[int, int]:
    """A range of pixels, grown to whole blocks; or cut to them, if the picture has no room."""
    length = min(length + -length % BLOCK, whole - whole % BLOCK) or whole
    return min(start, whole - length), length


def _framing(found: Box | None, whole: Camera, side: int) -> tuple[Box, Camera]:
    """The crop round the subject's box, and its camera."""
    box = 0, 0, whole.width, whole.height
    if found:
        margin = max(found[2:]) // 25 + 2
        box = grown(found, margin, whole.width, whole.height)
    left, width = _in_blocks(box[0], box[2], whole.width)
    top, height = _in_blocks(box[1], box[3], whole.height)
    box = left, top, width, height
    scale = min(1, (side if found else _BLANK_SIDE) / max(box[2:]))
    size = [BLOCK * max(round(length * scale / BLOCK), 1) for length in box[2:]]
    return box, whole.cropped(*box).resized(*size)


def load_target(views: Views, index: int, frame: int, side: int) -> Target:
    label = views.labels[index]
    picture = views.picture(label, frame)
    whole = views.camera(label, frame)
    found = alpha_box(picture, _MIN_ALPHA)
    hidden = views.tracks[label].hidden(frame) if found else None
    if found and hidden is not None and not (views.avatar_folder or views.point_files):
        found = _with_occluder(found, picture, hidden)
    box, camera = _framing(found, whole, side)
    resized = resize(premultiplied(crop(picture, box)), camera.width, camera.height)
    pixels = np.ascontiguousarray(resized.transpose(2, 0, 1))
    if hidden is not None:
        _mark_unknown(pixels, resize(255 * crop(hidden, box).astype(np.uint8), camera.width, camera.height) > 0)
    return Target(index, camera, whole, pixels, found is None, views.tracks[label].real)


def _with_occluder(box: Box, picture: np.ndarray, hidden: np.ndarray) -> Box:
    """A hull is carved by all that lies outside the crop, so that must take in what may hide more of the subject."""
    return union([box, cv2.boundingRect(hidden.astype(np.uint8))]) if is_partly_hidden(picture, hidden) else box


def _mark_unknown(pixels: np.ndarray, mask: np.ndarray) -> None:
    pixels[:, mask & (pixels[3] < _SOLID_ALPHA)] = np.array(UNKNOWN)[:, None]


def drawn_pixels(splats: Splats, camera: Camera) -> np.ndarray:
    """A picture of splats on the CPU, laid out as a target's."""
    return rasterise(splats, camera).mul_(255).round_().clamp_(0, 255).byte().numpy()


def drawn_target(splats: Splats, index: int, whole: Camera, side: int) -> Target:
    _, x, y = pixels_of(splats.means.numpy(), whole)
    found = (int(x.min()), int(y.min()), int(np.ptp(x)) + 1, int(np.ptp(y)) + 1) if len(x) else None
    camera = _framing(found, whole, side)[1]
    return Target(index, camera, whole, drawn_pixels(splats, camera), found is None, False)


def load_frame(views: Views, frame: int, side: int, cameras: Iterable[int] | None = None) -> list[Target]:
    """Of all the cameras, or of those with these indices.

    One that has lost a subject which others still see is left out: something hides it there.
    """
    indices = range(len(views.labels)) if cameras is None else cameras
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        targets = list(pool.map(lambda index: load_target(views, index, frame, side), indices))
    return [target for target in targets if not target.is_blank] or targets


def pixels_of(positions: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of the points that fall inside the picture, and their columns and rows."""
    x, y, depth = camera.project(positions).T
    inside = np.flatnonzero((depth > 0) & (x >= 0) & (y >= 0) & (x < camera.width) & (y < camera.height))
    return inside, x[inside].astype(int), y[inside].astype(int)


def dither(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Thresholds from 0 to 1 for places on a grid: the R2 sequence, which is even at any level."""
    return (0.7548777 * columns + 0.5698403 * rows) % 1


def mark_occluded(positions: np.ndarray, target: Target, narrowest: float = _MIN_OCCLUDER) -> None:
    """Mark as unknown the broad patches that points of the generator's surface cover and the matte does not."""
    whole = target.camera
    scale = min(_OCCLUSION_SIDE / max(whole.width, whole.height), 1)
    camera = whole.resized(math.ceil(scale * whole.width), math.ceil(scale * whole.height))
    covered = np.zeros((camera.height, camera.width), np.uint8)
    _, x, y = pixels_of(positions, camera)
    covered[y, x] = 1

    def disc(share: float) -> np.ndarray:
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(share * max(covered.shape)) | 1,) * 2)

    is_clear = resize(target.pixels[3], camera.width, camera.height) < 128
    missing = cv2.morphologyEx(covered, cv2.MORPH_CLOSE, disc(_MIN_OCCLUDER / 2)) & is_clear
    patches = cv2.morphologyEx(missing, cv2.MORPH_OPEN, disc(narrowest))
    if patches.any():
        _mark_unknown(target.pixels, resize(cv2.dilate(patches, disc(2 * narrowest)), whole.width, whole.height) > 0)
