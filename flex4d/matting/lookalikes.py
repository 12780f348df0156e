"""Others who look like a subject, such as its reflection or a team-mate.

The segmenter knows an object by its looks, so it takes a look-alike's limbs for the subject's. Tracking the look-alike
too lets it claim them.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from flex4d.matting.detect import Detection
from flex4d.matting.follow import Clip, Trackers, in_order
from flex4d.matting.logits import GRID, Mask
from flex4d.matting.tracker import Anchor, Pace, grey_crop, start
from flex4d.media.flow import optical_flow
from flex4d.media.pictures import crop, resize

_MAX_TRIED = 3  # detections, nearest first
_MIN_HEIGHT = 0.3  # × the subject's
_COLOUR_BINS = (6, 32, 32)  # of L, a and b. Lightness is coarse, as a mirror dims it.
_MIN_LIKENESS = 0.8  # Bhattacharyya coefficient between two histograms of colours
_PROBE_STEP = 0.1  # seconds between the frames in which two are compared
_ONE_WAY_SHARE = 0.25  # of the time between keyframes, for flow that no later one corrects
_PROBE_FRAMES = 20
_MIN_PROBE_FRAMES = 4
_FLOW_BANDS = 6  # from head to foot
_COLOUR_BANDS = 40
_COLOUR_NOISE = 3  # levels of 255
_MIN_CORRELATION = 0.4  # the mean of that of two silhouettes' vertical flow, and of their colours' changes


def lookalikes(clip: Clip, anchor: Anchor, others: Sequence[Detection]) -> list[Anchor]:
    """Those of the other detections in the anchor's frame that are of its kind and colours."""
    own = anchor.detection
    if own is None:
        return []
    others = [d for d in others if d.kind == own.kind and d.size[1] >= _MIN_HEIGHT * own.size[1]]
    others = sorted(others, key=lambda d: float(np.linalg.norm(d.middle - own.middle)))[:_MAX_TRIED]
    if not others:
        return []
    picture = clip.track.read(anchor.frame)
    tried = [Anchor(anchor.frame, detection) for detection in others]
    wanted, *found = (colours(picture, start(picture, 0, a, clip.segmenter)) for a in (anchor, *tried))
    return [other for other, theirs in zip(tried, found, strict=True) if wanted @ theirs >= _MIN_LIKENESS]


def colours(picture: np.ndarray, mask: Mask) -> np.ndarray:
    """The square root of a histogram that sums to 1, so that a dot product is the Bhattacharyya coefficient."""
    counts, _ = np.histogramdd(_lab(picture, mask), _COLOUR_BINS, [(0, 256)] * 3)
    for axis in range(3):
        counts = np.apply_along_axis(np.convolve, axis, counts, [1, 4, 1], "same")
    return np.sqrt(counts.ravel() / max(counts.sum(), 1))


def move_as_one(clip: Clip, a: Anchor, b: Anchor) -> bool:
    """Whether each part of one rises and falls with the other's. An upright mirror keeps that, from any side.

    They are compared in the frames after their anchor, or in those before it if there are more.
    """
    count = len(clip.times)
    stride = max(round(_PROBE_STEP * (count - 1) / max(np.ptp(clip.times), _PROBE_STEP)), 1)
    frames = max((range(a.frame, *rest)[:_PROBE_FRAMES] for rest in ((count, stride), (-1, -stride))), key=len)
    if len(frames) < _MIN_PROBE_FRAMES:
        return False
    trackers = Trackers(replace(clip, pace=Pace(_ONE_WAY_SHARE * clip.pace.longest)), {0: a, 1: b})
    with closing(in_order(clip.track, frames)) as pictures:
        correlation = synchrony((picture, trackers.step(frame, picture, {})) for frame, picture in pictures)
    return correlation >= _MIN_CORRELATION


def synchrony(frames: Iterable[tuple[np.ndarray, Mapping[int, Mask]]]) -> float:
    """From -1 to 1, for pictures with the masks of two objects. Flow sees small movements, and colours fast ones."""
    flows = []
    profiles = []
    for (picture, masks), (later, _) in pairwise(frames):
        if all(mask.area for mask in masks.values()):
            flows.append([_vertical_flow(picture, later, mask) for mask in masks.values()])
            profiles.append([_colour_profile(picture, mask) for mask in masks.values()])
    if not flows:
        return 0
    return (_correlation(np.array(flows)) + _correlation(profiles - np.mean(profiles, 0))) / 2


def _correlation(pairs: np.ndarray) -> float:
    """Uncentred, between the two sides of [frames, 2, ...]."""
    a, b = pairs[:, 0].ravel(), pairs[:, 1].ravel()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9))


def _vertical_flow(before: np.ndarray, after: np.ndarray, mask: Mask) -> np.ndarray:
    """Each band's, about the mean, which a moving camera gives to everyone. A root keeps one leap from deciding."""
    falls = optical_flow(grey_crop(before, mask.box), grey_crop(after, mask.box))[mask.logits > 0, 1]
    means = _band_means(falls - falls.mean(), mask, _FLOW_BANDS)
    return np.sign(means) * np.sqrt(np.abs(means))


def _colour_profile(picture: np.ndarray, mask: Mask) -> np.ndarray:
    """[3, bands] in standard deviations from the object's mean colour, which takes out a mirror's tint."""
    lab = _lab(picture, mask)
    scores = (lab - lab.mean(0)) / (lab.std(0) + _COLOUR_NOISE)
    return np.array([_band_means(channel, mask, _COLOUR_BANDS) for channel in scores.T])


def _band_means(values: np.ndarray, mask: Mask, count: int) -> np.ndarray:
    """The means of values at the mask's cells, in bands from its top to its bottom."""
    rows, _ = np.nonzero(mask.logits > 0)
    bands = (rows - rows.min()) * count // (np.ptp(rows) + 1)
    return np.bincount(bands, values, count) / np.bincount(bands, minlength=count).clip(1)


def _lab(picture: np.ndarray, mask: Mask) -> np.ndarray:
    """[N, 3]: the colours of the mask's cells."""
    return cv2.cvtColor(resize(crop(picture, mask.box), GRID, GRID)[..., :3], cv2.COLOR_RGB2Lab)[mask.logits > 0]
