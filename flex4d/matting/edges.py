"""From the segmenter's coarse outline to a soft matte whose edge is free of the backdrop's colour."""

import cv2
import numpy as np

from flex4d.views.pictures import Box, alpha_box, crop, grown, resize

_MAX_SIDE = 1280  # larger subjects have their edge found at this size


def cut_out(picture: np.ndarray, box: Box, logits: np.ndarray) -> np.ndarray:
    """The picture with alpha, given logits that cover `box`."""
    result = np.zeros_like(picture)
    area = crop(result, box)
    area[..., 3] = 255 * (cv2.resize(logits, box[2:], interpolation=cv2.INTER_CUBIC) > 0)
    if not (found := alpha_box(area)):
        return result
    tight = grown(found, max(box[2:]) // 60 + 3, *box[2:])
    source, area = crop(crop(picture, box), tight), crop(area, tight)
    scale = min(1, _MAX_SIDE / max(tight[2:]))
    size = max(round(tight[2] * scale), 1), max(round(tight[3] * scale), 1)
    rgb = cv2.cvtColor(resize(source, *size), cv2.COLOR_RGBA2RGB).astype(np.float32)
    mask = resize(np.ascontiguousarray(area[..., 3]), *size) > 127
    alpha, correction = _soft_edge(rgb, _snapped(rgb, mask, max(1.5, scale * max(box[2:]) / 200)))
    area[..., 3] = cv2.convertScaleAbs(resize(alpha, *tight[2:]), alpha=255)
    colours = cv2.add(cv2.cvtColor(source, cv2.COLOR_RGBA2RGB), resize(correction, *tight[2:]), dtype=cv2.CV_8U)
    area[..., :3] = cv2.bitwise_and(colours, colours, mask=np.ascontiguousarray(area[..., 3]))
    return result


def _depth(mask: np.ndarray) -> np.ndarray:
    """Pixels from the outline, positive inside."""
    inside, outside = (cv2.distanceTransform(m.astype(np.uint8), cv2.DIST_L2, 3) for m in (mask, ~mask))
    return np.where(mask, inside - 0.5, 0.5 - outside).clip(-1e3, 1e3)


def _nearby(rgb: np.ndarray, region: np.ndarray, radius: float, at: np.ndarray) -> tuple[np.ndarray, ...]:
    """At some flat indices: the region's mean colour [N, 3], its variance [N], and whether any of it is near [N]."""
    weights = region.astype(np.float32)
    masked = cv2.bitwise_and(rgb, rgb, mask=region.view(np.uint8))
    squares = cv2.transform(masked * masked, np.ones((1, 3)))
    window = (2 * round(radius) + 1,) * 2
    share, colour, square = (cv2.blur(a, window).reshape(region.size, -1)[at] for a in (weights, masked, squares))
    mean = colour / (share + 1e-6)
    return mean, np.maximum(square[:, 0] / (share[:, 0] + 1e-6) - np.square(mean).sum(1), 0), share[:, 0] > 0.02


def _unmix(rgb: np.ndarray, depth: np.ndarray, margin: float, at: np.ndarray) -> tuple[np.ndarray, ...]:
    """Read some pixels as mixes of the subject's and the backdrop's colours beyond the margin.

    Returns the subject's share of each, how far to trust that (0 to 1), and the subject's colour.
    """
    front, front_variance, has_front = _nearby(rgb, depth > margin, 2.5 * margin + 1, at)
    back, back_variance, has_back = _nearby(rgb, depth < -margin, 2.5 * margin + 1, at)
    own, contrast = rgb.reshape(-1, 3)[at], np.square(front - back).sum(1)
    share = (((own - back) * (front - back)).sum(1) / (contrast + 1e-3)).clip(0, 1)
    stray = np.square(own - back - share[:, None] * (front - back)).sum(1)
    trust = contrast / (contrast + 2 * (front_variance + back_variance + stray) + 400) * has_front * has_back
    return share, trust, np.where(has_front[:, None], front, own)


def _snapped(rgb: np.ndarray, mask: np.ndarray, doubt: float) -> np.ndarray:
    """The mask with its outline moved, by about `doubt` pixels at most, to where the colours change."""
    depth = _depth(mask)
    at = np.flatnonzero(np.abs(depth) < 1.5 * doubt)
    share, trust, _ = _unmix(rgb, depth, doubt, at)
    vote = (depth / doubt).clip(-1.5, 1.5)
    vote.flat[at] += 3 * trust * (share - 0.5)
    return cv2.GaussianBlur(vote, (0, 0), max(0.5, doubt / 4)) > 0


def _soft_edge(rgb: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Alpha, and what to add to each colour so that the edge has the subject's colour alone."""
    depth = _depth(mask)
    at = np.flatnonzero(np.abs(depth) < 2.5)
    share, trust, front = _unmix(rgb, depth, 2, at)
    alpha = (cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8) * 1.1 - 0.07).clip(0, 1)
    edge = depth.flat[at]
    alpha.flat[at] += trust * (np.abs(edge) < 1.6) * ((1.2 * share - 0.1).clip(0, 1) - alpha.flat[at])
    correction = np.zeros_like(rgb)
    mixed = ((2.5 - edge) / 1.5).clip(0, 1)[:, None]  # video's chroma bleeds further than its alpha
    correction.reshape(-1, 3)[at] = mixed * (front - rgb.reshape(-1, 3)[at])
    return np.where(alpha < 0.03, 0, alpha), correction
