"""Tracking one object from a frame to the next.

The segmenter sees a crop around the object, and only every so often. Optical flow carries its answers to the frames
between, from both sides. Where the picture has not changed the answer is held, so that the outline does not crawl.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.matting.colour_model import Keyframe, mended_by_colour
from flex4d.matting.detect import Detection
from flex4d.matting.logits import GRID, MAX_LOGIT, NEAR_LOGIT, Mask, despeckled, on_grid
from flex4d.matting.segment import Segmenter
from flex4d.media.flow import outline_flow, warp
from flex4d.media.pictures import Box, crop, resize
from flex4d.settings import PROPS
from flex4d.views import Track

_STABILITY_OFFSET = 1.5  # logits
_MIN_STABILITY = 0.9  # SAM's stability score: the share of a mask that survives a stricter threshold
_OUTLIER_ERROR = 20  # levels of 255 between a frame and the previous one, warped
_OUTLIER_FLOW = 10  # cells from one frame to the next, beyond which the flow loses limbs, whatever their contrast
_MAX_OUTLIERS = 0.2  # share of the pixels near the subject, summed since a keyframe, for each second of the pace
_HURRIED = 0.25  # of the longest pace: a keyframe that is due sooner shows fast movement, and is segmented quickly
_LOST = _MAX_OUTLIERS  # from both keyframes, which only a shortest pace allows: colours then know better than flow
_LEAP = 0.5  # outliers in one frame, beyond which the subject may have left the crop, where colours cannot find it
_DRIFT = 0.005  # the flow's error in a frame without outliers, as a share of them
_MAX_FLOWED = 10  # frames in a row; their pictures wait in memory
_STABILISATION = 0.85  # weight of the previous frame's logits where nothing has changed
_STILL_CHANGE = 5  # levels of 255
_CROP_PADDING = 0.25  # share of the subject's longer side
_MIN_CROP_SIDE = 64  # pixels
_PROP_CROP_SIDE = 5  # × its longer side: a ball can move several times its size between frames
_PROP_CROP_SHARE = 0.55  # of the picture's shorter side, at most
_MAX_PROP_DRIFT = 0.1  # share of its crop's side
_MIN_CROP_MARGIN = 0.05  # share of the subject's longer side
_MAX_CROP_AREA = 2.2  # × that of a fresh crop


class Pace(NamedTuple):
    """Seconds between the keyframes."""

    longest: float
    """The error that flow is allowed grows with it."""
    shortest: float = 0
    """Within this, flow stands in though it loses a limb, and colours mend that."""


@dataclass(frozen=True)
class Anchor:
    """Where one camera sees an object: a detection, a pixel on it, or both; or a pixel and its very mask."""

    frame: int
    detection: Detection | None
    point: tuple[float, float] | None = None
    mask: Mask | None = None
    is_lookalike: bool = False
    """It is followed only so that no subject takes its limbs."""

    @property
    def kind(self) -> str | None:
        return self.detection.kind if self.detection else None

    @property
    def is_prop(self) -> bool:
        """Not known to be a person or an animal."""
        return self.kind in (None, *PROPS)


@dataclass(frozen=True)
class MaskState(Mask):
    """Where an object is in one frame, with what it takes to find it in the next."""

    grey: np.ndarray
    key_colours: np.ndarray
    key_logits: np.ndarray
    segmented_at: float
    """Those three are the last keyframe's: one that the segmenter saw."""
    flowed: int = 0
    """Frames since then."""
    outliers: float = 0
    """The flow's error, summed over those."""
    movement: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """Of its middle in the latest step, in pixels."""


def start(picture: np.ndarray, time: float, anchor: Anchor, segmenter: Segmenter) -> MaskState:
    def segment(box: Box, corners: np.ndarray | None) -> np.ndarray:
        prompts = [None if p is None else np.subtract(p, box[:2]) / box[2:] for p in (corners, anchor.point)]
        return on_grid(segmenter.start(crop(picture, box), *prompts))

    whole = whole_box(picture)
    if anchor.detection:
        corners: np.ndarray | None = np.reshape(anchor.detection.corners, (2, 2))
    else:
        corners = (anchor.mask or Mask(whole, segment(whole, None))).corners
    box = whole if corners is None else crop_around(corners, whole, is_prop=anchor.is_prop)
    logits = segment(box, corners)
    if anchor.mask:
        logits = anchor.mask.resampled(box)
        segmenter.revise(logits)
    return _keyframe(picture, box, logits, time)


def _keyframe(picture: np.ndarray, box: Box, logits: np.ndarray, time: float) -> MaskState:
    return MaskState(box, logits, grey_crop(picture, box), _colour_crop(picture, box), logits, time)


def clearest(anchors: Iterable[Anchor], track: Track, segmenter: Segmenter) -> Anchor:
    """The first anchor whose outline the segmenter is sure of, or else the surest: it copies that one's mistakes."""
    tried = []
    for anchor in anchors:
        logits = start(track.read(anchor.frame), 0, anchor, segmenter).logits
        stability = (logits > _STABILITY_OFFSET).sum() / (1 + (logits > -_STABILITY_OFFSET).sum())
        tried.append((stability, anchor))
        if stability > _MIN_STABILITY:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def advance(
    before: MaskState, picture: np.ndarray, time: float, segmenter: Segmenter, pace: Pace, *, is_prop: bool
) -> MaskState:
    elapsed = abs(time - before.segmented_at)
    state = _by_flow(before, picture, elapsed, pace)
    if state is None:
        is_quick = before.area > 0 and elapsed < _HURRIED * pace.longest
        state = _by_segmenter(before, picture, time, segmenter, is_quick=is_quick, is_prop=is_prop)
    now, then = state.corners, before.corners
    return state if now is None or then is None else replace(state, movement=(now - then).mean(0))


def _by_flow(before: MaskState, picture: np.ndarray, elapsed: float, pace: Pace) -> MaskState | None:
    """None if a keyframe is due."""
    most = np.inf if elapsed < pace.shortest else _MAX_OUTLIERS * pace.longest
    if not before.area or elapsed >= pace.longest or before.flowed >= _MAX_FLOWED or before.outliers >= most:
        return None
    box, whole = before.box, whole_box(picture)
    carried = _carried(before, grey_crop(picture, box))
    may_have_left = box != whole and carried.outliers - before.outliers > _LEAP
    return None if may_have_left or carried.outliers >= most or touches(box, carried.logits, whole) else carried


def _by_segmenter(
    before: MaskState, picture: np.ndarray, time: float, segmenter: Segmenter, *, is_quick: bool, is_prop: bool
) -> MaskState:
    box = whole = whole_box(picture)
    if (corners := before.corners) is not None:
        ahead = (corners + before.movement).clip(0, whole[2:])
        swept = np.array([np.minimum(corners, ahead)[0], np.maximum(corners, ahead)[1]])
        box = _reframed(before.box, swept, whole, is_prop=is_prop)
    logits = on_grid(segmenter.step(crop(picture, box), quick=is_quick))
    if box != whole and (logits.max() <= 0 or touches(box, logits, whole)):  # it has outrun the crop
        box = whole
        logits = on_grid(segmenter.step(picture, again=True))
    if box == whole and (corners := Mask(box, logits).corners) is not None:
        closer = crop_around(corners, whole, is_prop=is_prop)
        if closer[2] * closer[3] < 0.5 * box[2] * box[3]:
            box = closer
            logits = on_grid(segmenter.step(crop(picture, closer), again=True, quick=is_quick))
    state = _keyframe(picture, box, logits, time)
    if box == before.box and logits.max() > 0:
        logits = _stabilised(logits, state.grey, before, _STABILISATION)
    return replace(state, logits=logits, key_logits=logits)


def interpolated(flowed: Sequence[MaskState], keyframe: MaskState, pictures: Sequence[np.ndarray]) -> list[Mask]:
    """The masks of the frames just before a keyframe, blended with what flows back from it. All have their `pictures`.

    Flow lags behind a limb in whichever direction it runs, so the two errors largely cancel. The side with fewer
    outliers counts for more.
    """
    box = flowed[0].box
    if keyframe.corners is None:
        return [Mask(box, state.logits) for state in flowed]
    later = _keyframe(pictures[-1], box, keyframe.resampled(box), keyframe.segmented_at)
    masks = []
    for state, picture in zip(flowed[::-1], pictures[-2::-1], strict=True):
        later = _carried(later, state.grey)
        if min(state.outliers, later.outliers) > _LOST:
            keyframes = [Keyframe(side.key_colours, side.key_logits) for side in (state, later)]
            logits = mended_by_colour(_colour_crop(picture, box), (state.logits, later.logits), keyframes)
        else:
            forwards, backwards = (side.outliers + _DRIFT * side.flowed for side in (state, later))
            logits = state.logits + forwards / (forwards + backwards) * (later.logits - state.logits)
        masks.append(Mask(box, despeckled(logits)))
    return masks[::-1]


def _carried(before: MaskState, grey: np.ndarray) -> MaskState:
    """A mask, taken by optical flow to the same crop of a neighbouring frame."""
    flow = outline_flow(grey, before.grey)
    warped = warp(before.logits, flow)
    is_near = (warped > NEAR_LOGIT) | (before.logits > NEAR_LOGIT)
    is_unlike = cv2.absdiff(warp(before.grey, flow), grey)[is_near] > _OUTLIER_ERROR
    is_fast = np.linalg.norm(flow[is_near], axis=1) > _OUTLIER_FLOW
    outliers = before.outliers + float((is_unlike | is_fast).mean() if is_near.any() else 1)
    logits = _stabilised(warped, grey, before, 1)
    return replace(before, logits=logits, grey=grey, flowed=before.flowed + 1, outliers=outliers)


def _stabilised(logits: np.ndarray, grey: np.ndarray, before: MaskState, strength: float) -> np.ndarray:
    """The logits, drawn towards the previous frame's wherever the picture is unchanged and the two nearly agree."""
    change = cv2.absdiff(*(cv2.blur(g.astype(np.float32), (3, 3)) for g in (grey, before.grey)))
    stillness = np.exp(-np.square(cv2.blur(cv2.dilate(change, np.ones((5, 5))), (5, 5)) / _STILL_CHANGE))
    gap = before.logits - logits
    return logits + strength * stillness * gap * np.exp(-np.square(gap / MAX_LOGIT))


def whole_box(picture: np.ndarray) -> Box:
    return 0, 0, picture.shape[1], picture.shape[0]


def grey_crop(picture: np.ndarray, box: Box) -> np.ndarray:
    return resize(cv2.cvtColor(crop(picture, box), cv2.COLOR_RGBA2GRAY), GRID, GRID)


def _colour_crop(picture: np.ndarray, box: Box) -> np.ndarray:
    return cv2.cvtColor(resize(crop(picture, box), GRID, GRID), cv2.COLOR_RGBA2RGB)


def crop_around(corners: np.ndarray, whole: Box, *, is_prop: bool = False) -> Box:
    """A crop with room to move, at most twice as long as it is wide: the segmenter stretches it to a square."""
    size = corners[1] - corners[0]
    room = min(_PROP_CROP_SIDE * size.max(), _PROP_CROP_SHARE * min(whole[2:])) if is_prop else 0
    size = size + _CROP_PADDING * size.max()
    size = np.minimum(np.maximum(size, max(size.max() / 2, _MIN_CROP_SIDE, room)), whole[2:]).astype(int)
    left, top = np.clip(corners.mean(0) - size / 2, 0, whole[2:] - size).astype(int).tolist()
    return left, top, int(size[0]), int(size[1])


def _reframed(box: Box, corners: np.ndarray, whole: Box, *, is_prop: bool) -> Box:
    """The same crop for as long as it serves, since a new one makes the segmenter's outline jump."""
    margin = _MIN_CROP_MARGIN * (corners[1] - corners[0]).max()
    low, high = np.maximum(corners[0] - margin, 0), np.minimum(corners[1] + margin, whole[2:])
    fresh = crop_around(corners, whole, is_prop=is_prop)
    fits = (low >= box[:2]).all() and (high <= np.add(box[:2], box[2:])).all()
    return (
        box
        if fits
        and not (is_prop and _is_off_centre(box, fresh))
        and box[2] * box[3] < _MAX_CROP_AREA * fresh[2] * fresh[3]
        else fresh
    )


def _is_off_centre(box: Box, fresh: Box) -> bool:
    return bool(np.abs(np.subtract(box[:2], fresh[:2])).max() > _MAX_PROP_DRIFT * max(fresh[2:]))


def touches(box: Box, logits: np.ndarray, whole: Box) -> bool:
    """Whether the subject reaches an edge of the crop that is not an edge of the picture."""
    edges = logits[:, 1], logits[1], logits[:, -2], logits[-2]
    is_inner = box[0] > 0, box[1] > 0, box[0] + box[2] < whole[2], box[1] + box[3] < whole[3]
    return any(inner and edge.max() > 0 for edge, inner in zip(edges, is_inner, strict=True))
