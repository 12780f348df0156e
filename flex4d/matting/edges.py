"""From the segmenter's coarse outline to a soft matte whose edge is free of the backdrop's colour."""

import cv2
import numba
import numpy as np

from flex4d.media.pictures import Box, crop, grown, resize
from flex4d.runtime.kernels import fast_math_kernel

_MAX_SIDE = 1280  # larger subjects have their edge found at this size
_FRONT, _BACK = 0, 5  # where each side's count, red, green, blue and squares lie among a window's sums


def cut_out(picture: np.ndarray, box: Box, logits: np.ndarray) -> np.ndarray:
    """The picture with alpha, given logits that cover `box`."""
    result = np.zeros(picture.shape, np.uint8)
    left, top, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    if not width:
        return result
    cell = np.divide(box[2:], logits.shape[::-1])
    tight = grown(
        tuple((np.tile(cell, 2) * (left, top, width, height)).round().astype(int).tolist()),
        max(box[2:]) // 60 + 3,
        *box[2:],
    )
    source, area = crop(crop(picture, box), tight), crop(crop(result, box), tight)
    scale = min(1, _MAX_SIDE / max(tight[2:]))
    size = max(round(tight[2] * scale), 1), max(round(tight[3] * scale), 1)
    pixels = resize(source, *size)
    mask = _snapped(pixels, _mask(logits, box, tight, size), max(1.5, scale * max(box[2:]) / 200))
    alpha, correction = _soft_edge(pixels, mask)
    if size != tight[2:]:
        alpha, correction = resize(alpha, *tight[2:]), resize(correction, *tight[2:])
    _compose(source, alpha, correction, area)
    return result


def _mask(logits: np.ndarray, box: Box, tight: Box, size: tuple[int, int]) -> np.ndarray:
    """Where the logits are positive in a part of their box, at a size."""
    scale = np.divide(size, tight[2:])
    left, top = (scale * tight[:2]).round().astype(int).tolist()
    whole = np.maximum((scale * box[2:]).round().astype(int), (left + size[0], top + size[1])).tolist()
    return crop(cv2.resize(logits, whole, interpolation=cv2.INTER_CUBIC), (left, top, *size)) > 0


def _depth(mask: np.ndarray) -> np.ndarray:
    """Pixels from the outline, positive inside."""
    inside, outside = (cv2.distanceTransform(m.view(np.uint8), cv2.DIST_L2, 3) for m in (mask, ~mask))
    inside -= outside
    inside -= mask
    inside += 0.5
    return inside


def _snapped(pixels: np.ndarray, mask: np.ndarray, doubt: float) -> np.ndarray:
    """The mask with its outline moved, by about `doubt` pixels at most, to where the colours change."""
    depth = _depth(mask)
    at, share, trust, _ = _unmix(pixels, depth, doubt, 1.5 * doubt)
    vote = depth.clip(-1.5 * doubt, 1.5 * doubt, out=depth)
    vote.ravel()[at] += 3 * doubt * trust * (share - 0.5)
    return cv2.GaussianBlur(vote, (0, 0), max(0.5, doubt / 4)) > 0


def _soft_edge(pixels: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Alpha, and what to add to each colour so that the edge has the subject's colour alone."""
    depth = _depth(mask)
    at, share, trust, front = _unmix(pixels, depth, 2.0, 2.5)
    edge, alpha = depth.ravel()[at], mask.view(np.uint8) * np.uint8(255)
    soft = (cv2.GaussianBlur(alpha, (7, 7), 0.8).ravel()[at] * (1.1 / 255) - 0.07).clip(0, 1)
    soft += trust * (np.abs(edge) < 1.6) * ((1.2 * share - 0.1).clip(0, 1) - soft)
    alpha.ravel()[at] = (255 * soft * (soft >= 0.03)).round()
    correction = np.zeros((*mask.shape, 3), np.int16)
    mixed = ((2.5 - edge) / 1.5).clip(0, 1)[:, None]  # video's chroma bleeds further than its alpha
    correction.reshape(-1, 3)[at] = (mixed * (front - pixels.reshape(-1, 4)[at, :3])).round()
    return alpha, correction


def _unmix(pixels: np.ndarray, depth: np.ndarray, margin: float, reach: float) -> tuple[np.ndarray, ...]:
    """Read the pixels within `reach` of the outline as mixes of the subject's and backdrop's colours beyond the margin.

    Returns their flat indices, the subject's share of each, how far to trust that (0 to 1), and the subject's colour.
    """
    at = np.flatnonzero(cv2.inRange(depth, -reach, reach) > 0)
    return at, *_mixes(pixels, depth, at, margin, reach, round(2.5 * margin + 1))


@fast_math_kernel
def _mixes(pixels: np.ndarray, depth: np.ndarray, at: np.ndarray, margin: float, reach: float, radius: int) -> tuple:
    """Each side's colours are summed over a square window, which slides along running sums of the columns."""
    height, width = depth.shape
    shares, trusts, fronts = (
        np.empty(len(at), np.float32),
        np.empty(len(at), np.float32),
        np.empty((len(at), 3), np.float32),
    )
    columns, sums = np.zeros((width + 2 * radius + 1, 10), np.int32), np.zeros(10, np.int64)
    farthest, least = reach + 1.5 * radius + 2, 0.02 * (2 * radius + 1) ** 2
    added, removed, last_x, last_y = 0, 0, 0, -1
    for n in range(len(at)):
        y, x = divmod(at[n], width)
        while added < min(y + radius + 1, height):
            _count_row(pixels[added], depth[added], margin, farthest, 1, columns[radius + 1 :])
            added += 1
        while removed < y - radius:
            _count_row(pixels[removed], depth[removed], margin, farthest, -1, columns[radius + 1 :])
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
        variance, contrast, along, apart = sums[_FRONT + 4] * per_front + sums[_BACK + 4] * per_back, 0.0, 0.0, 0.0
        for k in range(3):
            front, back, own = sums[_FRONT + 1 + k] * per_front, sums[_BACK + 1 + k] * per_back, pixels[y, x, k]
            variance, contrast = variance - front**2 - back**2, contrast + (front - back) ** 2
            along, apart = along + (own - back) * (front - back), apart + (own - back) ** 2
            fronts[n, k] = front if sums[_FRONT] > least else own
        shares[n] = share = min(max(along / (contrast + 1e-3), 0), 1)
        stray = apart - 2 * share * along + share**2 * contrast
        trusts[n] = contrast / (contrast + 2 * (variance + stray) + 400) * (min(sums[_FRONT], sums[_BACK]) > least)
    return shares, trusts, fronts


@fast_math_kernel
def _count_row(
    pixels: np.ndarray, depth: np.ndarray, margin: float, farthest: float, sign: int, columns: np.ndarray
) -> None:
    x = 0
    while x < len(depth):
        distance = abs(depth[x])
        if margin < distance <= farthest:
            side, squares = _FRONT if depth[x] > 0 else _BACK, 0
            columns[x, side] += sign
            for k in range(3):
                value = numba.int64(pixels[x, k])
                columns[x, side + 1 + k] += sign * value
                squares += value * value
            columns[x, side + 4] += sign * squares
        x += max(int(min(distance, 1e6) - farthest), 1)  # depth changes by at most 1 a pixel


@fast_math_kernel
def _compose(source: np.ndarray, alpha: np.ndarray, correction: np.ndarray, out: np.ndarray) -> None:
    for y in range(alpha.shape[0]):
        for x in range(alpha.shape[1]):
            if alpha[y, x]:
                for k in range(3):
                    out[y, x, k] = min(max(source[y, x, k] + correction[y, x, k], 0), 255)
                out[y, x, 3] = alpha[y, x]
