"""From the segmenter's coarse outline to a soft matte whose edge is free of the backdrop's colour."""

import cv2
import numba
import numpy as np

from flex4d.media.pictures import Box, crop, grown, resize
from flex4d.runtime.kernels import fast_math_kernel

_MAX_SIDE = 1280  # larger subjects have their edge found at this size
_MIN_SNAP = 1.5  # pixels by which the outline may always move
_CROP_SIDE_PER_SNAP = 200  # pixels of the crop's longer side for each pixel that it may move
_FRONT, _BACK = 0, 5  # where each side's count, red, green, blue and squares lie among a window's sums
_TRIMAP_MARGIN = 2.0  # pixels from the outline beyond which colours count as pure
_EDGE_BAND = 2.5  # pixels to each side of the outline in which alpha is estimated
_COLOUR_ALPHA_BAND = 1.6  # pixels from the outline within which colour overrules the blurred mask
_MIN_ALPHA = 0.03  # of 1
_NOISE_VARIANCE = 400  # squared levels of 255


def cut_out(picture: np.ndarray, box: Box, logits: np.ndarray) -> np.ndarray:
    """The picture with alpha, given logits that cover `box`."""
    result = np.zeros(picture.shape, np.uint8)
    left, top, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    if not width:
        return result
    cell = np.divide(box[2:], logits.shape[::-1])
    bounds = (np.tile(cell, 2) * (left, top, width, height)).round().astype(int)
    margin = max(box[2:]) // 60 + 3
    tight = grown(tuple(bounds.tolist()), margin, *box[2:])
    source = crop(crop(picture, box), tight)
    area = crop(crop(result, box), tight)
    scale = min(1, _MAX_SIDE / max(tight[2:]))
    size = max(round(tight[2] * scale), 1), max(round(tight[3] * scale), 1)
    pixels = resize(source, *size)
    tolerance = max(_MIN_SNAP, scale * max(box[2:]) / _CROP_SIDE_PER_SNAP)
    mask = _snapped(pixels, _mask(logits, box, tight, size), tolerance)
    alpha, correction = _soft_edge(pixels, mask)
    if size != tight[2:]:
        alpha = resize(alpha, *tight[2:])
        correction = resize(correction, *tight[2:])
    _compose(source, alpha, correction, area)
    return result


def _mask(logits: np.ndarray, box: Box, tight: Box, size: tuple[int, int]) -> np.ndarray:
    """Where the logits are positive in a part of their box, at a size."""
    scale = np.divide(size, tight[2:])
    left, top = (scale * tight[:2]).round().astype(int).tolist()
    whole = np.maximum((scale * box[2:]).round().astype(int), (left + size[0], top + size[1])).tolist()
    return crop(cv2.resize(logits, whole, interpolation=cv2.INTER_CUBIC), (left, top, *size)) > 0


def _signed_distance(mask: np.ndarray) -> np.ndarray:
    """The signed distance field: pixels from the outline, positive inside."""
    inside, outside = (cv2.distanceTransform(m.view(np.uint8), cv2.DIST_L2, 3) for m in (mask, ~mask))
    inside -= outside
    inside -= mask
    inside += 0.5
    return inside


def _snapped(pixels: np.ndarray, mask: np.ndarray, tolerance: float) -> np.ndarray:
    """The mask with its outline moved, by about `tolerance` pixels at most, to where the colours change."""
    sdf = _signed_distance(mask)
    band, coverage, confidence, _ = _unmix(pixels, sdf, tolerance, 1.5 * tolerance)
    vote = sdf.clip(-1.5 * tolerance, 1.5 * tolerance, out=sdf)
    vote.ravel()[band] += 3 * tolerance * confidence * (coverage - 0.5)
    return cv2.GaussianBlur(vote, (0, 0), max(0.5, tolerance / 4)) > 0


def _soft_edge(pixels: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Alpha, and what to add to each colour so that the edge has the subject's colour alone."""
    sdf = _signed_distance(mask)
    band, coverage, confidence, front = _unmix(pixels, sdf, _TRIMAP_MARGIN, _EDGE_BAND)
    edge = sdf.ravel()[band]
    alpha = mask.view(np.uint8) * np.uint8(255)
    soft = (cv2.GaussianBlur(alpha, (7, 7), 0.8).ravel()[band] * (1.1 / 255) - 0.07).clip(0, 1)
    soft += confidence * (np.abs(edge) < _COLOUR_ALPHA_BAND) * ((1.2 * coverage - 0.1).clip(0, 1) - soft)
    alpha.ravel()[band] = (255 * soft * (soft >= _MIN_ALPHA)).round()
    correction = np.zeros((*mask.shape, 3), np.int16)
    mixed = ((2.5 - edge) / 1.5).clip(0, 1)[:, None]  # video's chroma bleeds further than its alpha
    correction.reshape(-1, 3)[band] = (mixed * (front - pixels.reshape(-1, 4)[band, :3])).round()
    return alpha, correction


def _unmix(pixels: np.ndarray, sdf: np.ndarray, margin: float, reach: float) -> tuple[np.ndarray, ...]:
    """Read the pixels within `reach` of the outline as mixes of the subject's and backdrop's colours beyond the margin.

    Returns their flat indices, the alpha of each, a confidence (0 to 1), and the subject's colour.
    """
    band = np.flatnonzero(cv2.inRange(sdf, -reach, reach) > 0)
    return band, *_unmix_band(pixels, sdf, band, margin, reach, round(2.5 * margin + 1))


@fast_math_kernel
def _unmix_band(
    pixels: np.ndarray, sdf: np.ndarray, band: np.ndarray, margin: float, reach: float, radius: int
) -> tuple:
    """Each side's colours are summed over a square window, which slides along running sums of the columns."""
    height, width = sdf.shape
    coverages = np.empty(len(band), np.float32)
    confidences = np.empty(len(band), np.float32)
    fronts = np.empty((len(band), 3), np.float32)
    columns = np.zeros((width + 2 * radius + 1, 10), np.int32)
    sums = np.zeros(10, np.int64)
    farthest = reach + 1.5 * radius + 2
    min_count = 0.02 * (2 * radius + 1) ** 2
    added, removed = 0, 0
    last_x, last_y = 0, -1
    for n in range(len(band)):
        y, x = divmod(band[n], width)
        while added < min(y + radius + 1, height):
            _count_row(pixels[added], sdf[added], margin, farthest, 1, columns[radius + 1 :])
            added += 1
        while removed < y - radius:
            _count_row(pixels[removed], sdf[removed], margin, farthest, -1, columns[radius + 1 :])
            removed += 1
        if y == last_y and x == last_x + 1:
            for k in range(10):
                sums[k] += columns[x + 2 * radius + 1, k] - columns[x, k]
        else:
            sums[:] = 0
            for column in range(x + 1, x + 2 * radius + 2):
                for k in range(10):
                    sums[k] += columns[column, k]
        last_x, last_y = x, y
        per_front, per_back = 1 / max(sums[_FRONT], 1), 1 / max(sums[_BACK], 1)
        variance = sums[_FRONT + 4] * per_front + sums[_BACK + 4] * per_back
        contrast = 0.0
        along = 0.0
        apart = 0.0
        for k in range(3):
            front = sums[_FRONT + 1 + k] * per_front
            back = sums[_BACK + 1 + k] * per_back
            own = pixels[y, x, k]
            variance = variance - front**2 - back**2
            contrast = contrast + (front - back) ** 2
            along = along + (own - back) * (front - back)
            apart = apart + (own - back) ** 2
            fronts[n, k] = front if sums[_FRONT] > min_count else own
        coverages[n] = coverage = min(max(along / (contrast + 1e-3), 0), 1)
        residual = apart - 2 * coverage * along + coverage**2 * contrast
        confidences[n] = (
            contrast
            / (contrast + 2 * (variance + residual) + _NOISE_VARIANCE)
            * (min(sums[_FRONT], sums[_BACK]) > min_count)
        )
    return coverages, confidences, fronts


@fast_math_kernel
def _count_row(
    pixels: np.ndarray, sdf: np.ndarray, margin: float, farthest: float, sign: int, columns: np.ndarray
) -> None:
    x = 0
    while x < len(sdf):
        distance = abs(sdf[x])
        if margin < distance <= farthest:
            side = _FRONT if sdf[x] > 0 else _BACK
            squares = 0
            columns[x, side] += sign
            for k in range(3):
                value = numba.int64(pixels[x, k])
                columns[x, side + 1 + k] += sign * value
                squares += value * value
            columns[x, side + 4] += sign * squares
        x += max(int(min(distance, 1e6) - farthest), 1)  # the distance changes by at most 1 a pixel


@fast_math_kernel
def _compose(source: np.ndarray, alpha: np.ndarray, correction: np.ndarray, out: np.ndarray) -> None:
    for y in range(alpha.shape[0]):
        for x in range(alpha.shape[1]):
            if alpha[y, x]:
                for k in range(3):
                    out[y, x, k] = min(max(source[y, x, k] + correction[y, x, k], 0), 255)
                out[y, x, 3] = alpha[y, x]
