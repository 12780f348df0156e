"""A matte as a signed distance field, for fitting a surface to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numba.extending import register_jitable

from flex4d.cameras import Camera
from flex4d.media.pictures import alpha_box, crop, grown, resize
from flex4d.meshes import unit
from flex4d.runtime.kernels import fast_math_kernel

_MAP_WIDTH = 1024  # OpenCV limits the width of a map for remapping


@dataclass(frozen=True, eq=False)
class Silhouette:
    camera: Camera  # of `alpha`, which covers the subject and a margin, but nothing beyond the real picture
    alpha: np.ndarray  # (H, W) uint8

    @classmethod
    def of(cls, picture: np.ndarray, camera: Camera, longest: int) -> Silhouette | None:
        """At no more than `longest` pixels a side; None if the picture is empty."""
        if alpha_box(picture) is None:
            return None
        alpha, camera = subject_window(picture, camera, longest, lambda part: cv2.extractChannel(part, 3))
        return cls(camera, alpha)

    @cached_property
    def mask(self) -> np.ndarray:
        return self.alpha > 127

    @cached_property
    def field(self) -> np.ndarray:
        """(H, W, 3): pixels to the outline, negative inside, then the direction in which that grows."""
        distance = signed_distance(self.mask)
        # On the edge itself, alpha places the outline within a pixel.
        distance = np.where(np.abs(distance) < 0.6, 0.5 - self.alpha / np.float32(255), distance)
        soft = cv2.GaussianBlur(distance, (3, 3), 0.6)
        gradient = np.stack([cv2.Sobel(soft, -1, 1, 0, ksize=5), cv2.Sobel(soft, -1, 0, 1, ksize=5)], -1)
        return np.dstack([soft, unit(gradient)])

    @cached_property
    def cuts(self) -> tuple[bool, ...]:
        """Whether the picture's left, right, top and bottom edges cut the subject."""
        return tuple(bool(edge.any()) for edge in (self.mask[:, 0], self.mask[:, -1], self.mask[0], self.mask[-1]))

    def at(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance (N,) and the outward direction (N, 2). Both are 0 where nothing is known."""
        values = _field_at_each(self.field, self.cuts, np.ascontiguousarray(pixels, float))
        return values[:, 0], values[:, 1:]

    def knows(self, pixels: np.ndarray) -> np.ndarray:
        """False past those edges of the picture that cut the subject."""
        return _knows(self.alpha.shape, self.cuts, pixels[:, 0], pixels[:, 1])

    @cached_property
    def outline(self) -> np.ndarray:
        """(N, 2) points on the outline. Where the picture's edge cuts the subject there are none."""
        rows, columns = np.nonzero(self.mask & (self.field[..., 0] > -1))
        return np.c_[columns, rows] + 0.5 - self.field[rows, columns, :1] * self.field[rows, columns, 1:]


@register_jitable
def _knows(shape: tuple, cuts: tuple, x: Any, y: Any) -> Any:
    past = (x < 0) & cuts[0] | (x >= shape[1]) & cuts[1] | (y < 0) & cuts[2] | (y >= shape[0]) & cuts[3]
    return np.logical_not(past)


@fast_math_kernel
def field_at(field: np.ndarray, cuts: tuple, x: float, y: float) -> tuple[float, float, float]:
    """`Silhouette.at` for one pixel."""
    height, width, _ = field.shape
    if not _knows(field.shape, cuts, x, y):
        return 0.0, 0.0, 0.0
    u, v = min(max(x - 0.5, 0), width - 1), min(max(y - 0.5, 0), height - 1)
    left, top = min(max(int(u), 0), width - 2), min(max(int(v), 0), height - 2)
    distance = max(-x, -y, x - width, y - height, 0.0)
    right, down = 0.0, 0.0
    for row in (top, top + 1):
        for column in (left, left + 1):
            weight = (1 - abs(u - column)) * (1 - abs(v - row))
            distance += weight * field[row, column, 0]
            right, down = right + weight * field[row, column, 1], down + weight * field[row, column, 2]
    return distance, right, down


@fast_math_kernel
def _field_at_each(field: np.ndarray, cuts: tuple, pixels: np.ndarray) -> np.ndarray:
    values = np.empty((len(pixels), 3))
    for n in range(len(pixels)):
        values[n, 0], values[n, 1], values[n, 2] = field_at(field, cuts, pixels[n, 0], pixels[n, 1])
    return values


def subject_window(
    picture: np.ndarray, camera: Camera, longest: int, convert: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, Camera]:
    """The subject and a margin, converted and then shrunk to at most `longest` pixels a side, with its camera."""
    box = alpha_box(picture) or (0, 0, 1, 1)
    box = grown(box, max(box[2:]) // 14 + 2, camera.width, camera.height)
    scale = min(1, longest / max(box[2:]))
    size = max(round(box[2] * scale), 2), max(round(box[3] * scale), 2)
    return resize(convert(crop(picture, box)), *size), camera.cropped(*box).resized(*size)


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """Pixels from each pixel's centre to the mask's edge, negative inside."""
    inside, outside = (cv2.distanceTransform(m.astype(np.uint8), cv2.DIST_L2, 5).clip(max=1e4) for m in (mask, ~mask))
    return np.where(mask, 0.5 - inside, outside - 0.5)


def sample(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Bilinear values (N, ...) of an image at pixels (N, 2 or more), with its edge repeated."""
    rows = -(-len(pixels) // _MAP_WIDTH) or 1
    places = np.zeros((rows * _MAP_WIDTH, 2), np.float32)
    places[: len(pixels)] = pixels[:, :2]
    places = places.clip(-1e4, 1e4).reshape(rows, _MAP_WIDTH, 2) - 0.5
    values = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(-1, *image.shape[2:])[: len(pixels)]


def nearest(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of the pixels that the points lie in, with the image's edge repeated."""
    rows, columns = (pixels[:, 1 - axis].clip(0, image.shape[axis] - 1).astype(np.intp) for axis in (0, 1))
    return image[rows, columns]
