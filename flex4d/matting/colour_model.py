"""What a frame's colours say of where the subject is, given the keyframes on each side of it.

Flow loses a limb that moves fast. But the limb still hides a backdrop that a keyframe shows, and has colours that the
keyframes' subject has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from flex4d.matting.logits import MAX_LOGIT
from flex4d.media.flow import optical_flow

_BINS = 32  # of a histogram, along each of red, green and blue
_BIN_SIGMA = 0.4
_UNIFORM = 0.02  # share of a histogram that is spread over all colours
_EDGE = 2.0  # logits, within which a keyframe's pixel is of neither side
_LEAST_NOISE = 3.0  # levels of 255
_CHANGED = 0.03  # share of the backdrop that is not as a keyframe showed it
_MOST_EVIDENCE = 6.0  # of one pixel, as the logarithm of a likelihood ratio
_SMOOTHING = 1.0  # cells
_REACH = 12.0  # cells from every place where the subject was found, over which a limb gets e times less likely
_DOUBT = 0.06  # the chance that flow is wrong about a pixel
_GAIN = 1.5  # the segmenter's logits, over those of a probability
_STRIDE = 8  # cells between the points by which the backdrop is aligned


class Keyframe(NamedTuple):
    colours: np.ndarray  # uint8 [rows, columns, 3]
    logits: np.ndarray


def mended_by_colour(colours: np.ndarray, flowed: Sequence[np.ndarray], keyframes: Sequence[Keyframe]) -> np.ndarray:
    """A frame's logits by Bayes' rule, with those that were `flowed` from each keyframe as the prior."""
    is_away = np.max([*flowed, *(key.logits for key in keyframes)], 0) <= 0
    distances = cv2.distanceTransform(is_away.view(np.uint8), cv2.DIST_L2, 3)
    chance = np.mean([1 / (1 + np.exp(-own)) for own in flowed], 0)
    chance += _DOUBT * (0.5 * np.exp(-distances / _REACH) - chance)
    prior = np.log((chance + 1e-6) / (1 - chance + 1e-6))
    return (_GAIN * (prior + _evidence(colours, keyframes))).clip(-MAX_LOGIT, MAX_LOGIT)


def _evidence(colours: np.ndarray, keyframes: Sequence[Keyframe]) -> np.ndarray:
    """For each pixel, the logarithm of how much likelier its colour is on the subject than on the backdrop."""
    bins = _bins(colours)
    subject, backdrop = (
        _density(np.concatenate([_bins(key.colours)[sign * key.logits > _EDGE] for key in keyframes]))[bins]
        for sign in (1, -1)
    )
    seen, counts = np.sum([_as_backdrop(colours, key) for key in keyframes], 0)
    backdrop += (counts > 0) * (1 - _CHANGED) * (seen / counts.clip(1) - backdrop)
    evidence = np.log(subject / backdrop).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
    return cv2.GaussianBlur(evidence, (0, 0), _SMOOTHING)


def _bins(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours // (256 // _BINS), -1, 0).astype(np.int32)
    return (red * _BINS + green) * _BINS + blue


def _density(bins: np.ndarray) -> np.ndarray:
    """For each bin, the probability of one colour in it."""
    counts = np.bincount(bins, minlength=_BINS**3).astype(np.float32)
    counts = ndimage.gaussian_filter(counts.reshape((_BINS,) * 3), _BIN_SIGMA).ravel()
    return ((1 - _UNIFORM) * counts * _BINS**3 / max(len(bins), 1) + _UNIFORM) / 256**3


def _as_backdrop(colours: np.ndarray, key: Keyframe) -> np.ndarray:
    """The probability of each pixel's colour if it shows the keyframe's backdrop there, and 1 where that has one."""
    flow = optical_flow(*(cv2.cvtColor(own, cv2.COLOR_RGB2GRAY) for own in (colours, key.colours)))
    points = _STRIDE * np.argwhere(key.logits[::_STRIDE, ::_STRIDE] < -MAX_LOGIT / 2)[:, ::-1]
    moved = points + flow[points[:, 1], points[:, 0]]
    homography = cv2.findHomography(points, moved, cv2.RANSAC, 1)[0] if len(points) > 4 else None
    if homography is None:
        return np.zeros((2, *key.logits.shape), np.float32)
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, key.logits.shape[::-1]
    is_seen = cv2.warpPerspective(key.logits, homography, size, None, flags, 0, MAX_LOGIT) < -2 * _EDGE
    gaps = np.float32(cv2.warpPerspective(key.colours, homography, size, None, flags, cv2.BORDER_REPLICATE)) - colours
    squares = np.vecdot(gaps, gaps)
    variance = _LEAST_NOISE**2 + float(np.median(squares[is_seen])) if is_seen.any() else 1
    # Student's t, as edges and shadows give the noise long tails.
    density = (1 + squares / variance) ** -3 * np.float32(4 / np.pi**2 * variance**-1.5)
    return np.array([density * is_seen, is_seen], np.float32)
