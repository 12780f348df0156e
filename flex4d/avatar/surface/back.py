"""Colours for the side of a subject that a picture does not show, taken from its outline alone.

Each point lies on chords of the silhouette in every direction. Each chord offers a blend of the colours at its two
ends, and counts for as much as that blend matches the picture along it. So a stripe or a belt goes on round the back,
while an eye or a logo, which does not reach the outline, cannot.
"""

import cv2
import numpy as np
from scipy import ndimage

from flex4d.avatar.perception.silhouette import sample, signed_distance
from flex4d.avatar.surface.photo import Photo, Projection, ramp
from flex4d.media.pictures import resize
from flex4d.meshes import Lattice
from flex4d.runtime.kernels import fast_math_kernel

_DIRECTIONS = 32
_INSET = 1.5  # cells inside the outline at which its colours are read, as its own pixels may hold some backdrop
_SAME_COLOUR = 30.0  # levels
_MISMATCH_FLOOR = 0.05  # beside a chord's mismatch of 0 to 1: below this, chords are as good as each other
_SHARPNESS = 8  # the power of a chord's mismatch by which its weight falls
_RIM = (0.0, 0.3)  # cosines away from the camera, over which the picture's own colours fade out


def with_plain_back(photo: Photo, projection: Projection, vertices: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Colours (N, 3): the projection's on the side that faces the photo, and the outline's on the other."""
    pixels = photo.silhouette.camera.project(vertices)[:, :2]
    points = lattice.spread(np.c_[pixels, ramp(-projection.facing, *_RIM)])
    return projection.colours + points[:, 2:] * (sample(from_the_outline(photo), points) - projection.colours)


def from_the_outline(photo: Photo) -> np.ndarray:
    """Colours (H, W, 3) over the photo's silhouette."""
    height, width = photo.silhouette.alpha.shape
    pixels = resize(photo.pixels, width, height).astype(np.float32)
    inner = pixels * ramp(-signed_distance(photo.silhouette.mask), _INSET - 1, _INSET + 1)[..., None].astype(np.float32)
    colours = 255 * _normalised(cv2.GaussianBlur(inner + 0.02 * pixels, (0, 0), 1))
    front = np.dstack([colours, pixels[..., 3]])
    side = int(np.hypot(width, height)) + 2
    total = np.zeros_like(front)
    for angle in np.arange(_DIRECTIONS) * 180 / _DIRECTIONS:
        to_rows = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
        to_rows[:, 2] += (side - width) // 2, (side - height) // 2
        offers = _chords(cv2.warpAffine(front, to_rows, (side, side), flags=cv2.INTER_NEAREST))
        total += cv2.warpAffine(offers, to_rows, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    nearest = ndimage.distance_transform_edt(total[..., 3] <= 0, return_distances=False, return_indices=True)
    return cv2.GaussianBlur(_normalised(total)[*nearest], (0, 0), 0.8) if total.any() else colours


def _normalised(weighted: np.ndarray) -> np.ndarray:
    return weighted[..., :3] / (weighted[..., 3:] + np.float32(1e-12))


@fast_math_kernel
def _likeness(row: np.ndarray, a: int, b: int) -> float:
    squared = (row[a, 0] - row[b, 0]) ** 2 + (row[a, 1] - row[b, 1]) ** 2 + (row[a, 2] - row[b, 2]) ** 2
    return 1 / (1 + squared / _SAME_COLOUR**2)


@fast_math_kernel
def _chords(picture: np.ndarray) -> np.ndarray:
    """For each run of the subject along the rows of straight RGBA: its blend times its weight, then that weight."""
    offers = np.zeros_like(picture)
    for y in range(len(picture)):
        row = picture[y]
        first = 0
        for last in range(len(row)):
            if row[last, 3] < 128:
                first = last + 1
            elif last + 1 == len(row) or row[last + 1, 3] < 128:
                _offer(row[first : last + 1], offers[y, first : last + 1])
    return offers


@fast_math_kernel
def _offer(chord: np.ndarray, out: np.ndarray) -> None:
    """An end reaches as far as the chord shares its colour, so that an eye on the outline leaves no streak."""
    count = len(chord)
    first_share, last_share = 0.0, 0.0
    for x in range(count):
        first_share += _likeness(chord, x, 0) / count
        last_share += _likeness(chord, x, count - 1) / count
    mismatch = 0.0
    for x in range(count):
        first_weight, last_weight = first_share**2 * (count - x - 0.5), last_share**2 * (x + 0.5)
        along = last_weight / (first_weight + last_weight)
        squared = 0.0
        for channel in range(3):
            out[x, channel] = chord[0, channel] + along * (chord[-1, channel] - chord[0, channel])
            squared += (out[x, channel] - chord[x, channel]) ** 2
        mismatch += squared / (squared + _SAME_COLOUR**2) / count
    weight = (mismatch + _MISMATCH_FLOOR) ** -_SHARPNESS * (_likeness(chord, 0, count - 1) + _MISMATCH_FLOOR)
    for x in range(count):
        for channel in range(3):
            out[x, channel] *= weight
        out[x, 3] = weight
