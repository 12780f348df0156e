"""Following the subject through one camera's frames.

The segmenter sees a crop around the subject, and only every so often. Optical flow carries its answer to the frames
between, and where the picture has not changed the answer is held, so that the outline does not crawl.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load, save

from flex4d.matting.choose import Anchor
from flex4d.matting.edges import cut_out
from flex4d.matting.segment import Segmenter
from flex4d.media.flow import optical_flow, warp
from flex4d.media.pictures import Box, crop, resize
from flex4d.runtime.threads import prefetched
from flex4d.storage.files import write_bytes
from flex4d.views import Track

_GRID = 256  # side of the square on which logits are kept and flow is found
_MAX_LOGIT = 12.0
_STABILITY_OFFSET = 1.5  # logits
_MIN_STABILITY = 0.9  # SAM's stability score: the share of a mask that survives a stricter threshold
_NEAR_SUBJECT = -4  # logit above which a pixel counts in checking the flow
_CHECKPOINT_FRAMES = 16
_REVERSE_BLOCK = 16  # frames
_BURST = 8  # frames
_BURST_PIXELS = 17_000_000  # so fewer frames if they are larger than 1080p
_OUTLIER_ERROR = 30  # levels of 255 between a frame and the previous one, warped
_MAX_OUTLIERS = 0.03  # share of the pixels near the subject, for the flow to stand in for the segmenter
_STABILISATION = 0.85  # weight of the previous frame's logits where nothing has changed
_STILL_CHANGE = 5  # levels of 255
_MAX_ISLAND = 0.004  # share of the mask's area below which a component is removed
_MAX_HOLE = 0.0005  # and below which a hole is filled
_CROP_PADDING = 0.25  # share of the subject's longer side
_MIN_CROP_SIDE = 64  # pixels
_MIN_CROP_MARGIN = 0.05  # share of the subject's longer side
_MAX_CROP_AREA = 2.2  # × that of a fresh crop


@dataclass
class _MaskState:
    """Where the subject is in one frame."""

    box: Box
    logits: np.ndarray
    grey: np.ndarray
    segmented_at: float
    """The time of the last frame that the segmenter saw."""


_Step = tuple[int, np.ndarray, _MaskState, bytes | None]
"""A frame, its picture, its mask, and a checkpoint to save once it is written."""


def follow(
    track: Track,
    times: Sequence[float],
    anchor: Anchor,
    segmenter: Segmenter,
    interval: float,
    checkpoint: Path,
    write: Callable[[int, np.ndarray], None],
    report: Callable[[int], None],
) -> None:
    """Write every frame cut out: onwards from the anchor, then back to the start. `interval` is in seconds.

    Threads decode ahead of the segmenter, and refine and `write` behind it. `report` gets each written frame, in order.
    """

    def tracked(mask: _MaskState, frames: range, done: int) -> Generator[_Step]:
        with closing(_read(track, frames[done:])) as pictures:
            for count, (frame, picture) in enumerate(pictures, done + 1):
                mask = _advance(mask, picture, times[frame], segmenter, interval)
                is_due = count % _CHECKPOINT_FRAMES == 0 or count == len(frames)
                yield frame, picture, mask, _checkpoint_bytes(mask, count, segmenter) if is_due else None

    def finish(step: _Step) -> tuple[int, bytes | None]:
        frame, picture, mask, state = step
        write(frame, cut_out(picture, mask.box, mask.logits))
        return frame, state

    for name, frames in (("after", range(anchor.frame + 1, len(times))), ("before", range(anchor.frame - 1, -1, -1))):
        path = checkpoint.with_name(f"{checkpoint.name}.{name}")
        first = []
        if path.exists():
            mask, done = _restore(path, segmenter)
        elif frames or name == "after":
            picture = track.read(anchor.frame)
            mask = _start(picture, times[anchor.frame], anchor, segmenter)
            done = 0
            first = [(anchor.frame, picture, mask, None)] if name == "after" else []
        else:
            continue
        with (
            closing(tracked(mask, frames, done)) as steps,
            prefetched(finish, _in_bursts(chain(first, steps)), track.threads) as finished,
        ):
            for frame, state in finished:
                report(frame)
                if state:  # only now are all the frames before it written
                    write_bytes(path, state)


def _in_bursts(steps: Iterator[_Step]) -> Iterator[_Step]:
    """With few cores the segmenter and the edges then take turns. Its threads idle whenever one of them is put off."""
    for first in steps:
        height, width, _ = first[1].shape
        burst = min(_BURST, _BURST_PIXELS // (height * width))
        yield from [first, *islice(steps, max(burst - 1, 0))]


def clearest(anchors: Iterable[Anchor], track: Track, segmenter: Segmenter) -> Anchor:
    """The first anchor whose outline the segmenter is sure of, or else the surest: it copies that one's mistakes."""
    tried = []
    for anchor in anchors:
        logits = _start(track.read(anchor.frame), 0, anchor, segmenter).logits
        stability = (logits > _STABILITY_OFFSET).sum() / (1 + (logits > -_STABILITY_OFFSET).sum())
        tried.append((stability, anchor))
        if stability > _MIN_STABILITY:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def _read(track: Track, frames: range) -> Generator[tuple[int, np.ndarray]]:
    """Videos only decode forwards, so going backwards reads a block at a time."""
    size = 1 if frames.step > 0 else _REVERSE_BLOCK
    blocks = [frames[start : start + size] for start in range(0, len(frames), size)]

    def read_block(block: range) -> list[tuple[int, np.ndarray]]:
        return [(frame, track.read(frame)) for frame in sorted(block)]

    with prefetched(read_block, blocks, 1, 2 if size == 1 else 0) as read:
        for block in read:
            yield from reversed(block)


def _start(picture: np.ndarray, time: float, anchor: Anchor, segmenter: Segmenter) -> _MaskState:
    def segment(box: Box, corners: np.ndarray | None) -> np.ndarray:
        prompts = [None if p is None else np.subtract(p, box[:2]) / box[2:] for p in (corners, anchor.point)]
        return _on_grid(segmenter.start(crop(picture, box), *prompts))

    whole = _whole(picture)
    if anchor.detection:
        corners: np.ndarray | None = np.reshape(anchor.detection.corners, (2, 2))
    else:
        corners = _corners(whole, segment(whole, None))
    box = whole if corners is None else _around(corners, whole)
    return _MaskState(box, segment(box, corners), _grey(picture, box), time)


def _advance(before: _MaskState, picture: np.ndarray, time: float, segmenter: Segmenter, interval: float) -> _MaskState:
    whole = _whole(picture)
    box = before.box
    grey = _grey(picture, box)
    corners = _corners(box, before.logits)
    if corners is not None and abs(time - before.segmented_at) < interval:
        flow = optical_flow(grey, before.grey)
        warped = warp(before.logits, flow)
        is_near = (warped > _NEAR_SUBJECT) | (before.logits > _NEAR_SUBJECT)
        photometric_error = cv2.absdiff(warp(before.grey, flow), grey)[is_near]
        if (photometric_error > _OUTLIER_ERROR).mean() < _MAX_OUTLIERS and not _touches(box, warped, whole):
            return _MaskState(box, _stabilised(warped, grey, before, 1), grey, before.segmented_at)
    box = whole if corners is None else _reframed(box, corners, whole)
    logits = _on_grid(segmenter.step(crop(picture, box)))
    if box != whole and (logits.max() <= 0 or _touches(box, logits, whole)):  # it has outrun the crop
        box = whole
        logits = _on_grid(segmenter.step(picture, again=True))
    if box == whole and (corners := _corners(box, logits)) is not None:
        closer = _around(corners, whole)
        if closer[2] * closer[3] < 0.5 * box[2] * box[3]:
            box = closer
            logits = _on_grid(segmenter.step(crop(picture, closer), again=True))
    if box != before.box:
        return _MaskState(box, logits, _grey(picture, box), time)
    if logits.max() > 0:
        logits = _stabilised(logits, grey, before, _STABILISATION)
    return _MaskState(box, logits, grey, time)


def _stabilised(logits: np.ndarray, grey: np.ndarray, before: _MaskState, strength: float) -> np.ndarray:
    """The logits, drawn towards the previous frame's wherever the picture is unchanged and the two nearly agree."""
    change = cv2.absdiff(*(cv2.blur(g.astype(np.float32), (3, 3)) for g in (grey, before.grey)))
    stillness = np.exp(-np.square(cv2.blur(cv2.dilate(change, np.ones((5, 5))), (5, 5)) / _STILL_CHANGE))
    gap = before.logits - logits
    return logits + strength * stillness * gap * np.exp(-np.square(gap / _MAX_LOGIT))


def _whole(picture: np.ndarray) -> Box:
    return 0, 0, picture.shape[1], picture.shape[0]


def _grey(picture: np.ndarray, box: Box) -> np.ndarray:
    return resize(cv2.cvtColor(crop(picture, box), cv2.COLOR_RGBA2GRAY), _GRID, _GRID)


def _on_grid(logits: np.ndarray) -> np.ndarray:
    """The segmenter's logits on our grid, without the specks that it leaves inside and outside the subject."""
    logits = cv2.resize(logits.clip(-_MAX_LOGIT, _MAX_LOGIT), (_GRID, _GRID), interpolation=cv2.INTER_CUBIC)
    area = np.count_nonzero(logits > 0)
    for sign, share in ((1, _MAX_ISLAND), (-1, _MAX_HOLE)):
        _, components, stats, _ = cv2.connectedComponentsWithStats((sign * logits > 0).astype(np.uint8))
        is_small = stats[:, cv2.CC_STAT_AREA] < share * area
        logits[is_small[components] & (components > 0)] = -2 * sign
    return logits


def _corners(box: Box, logits: np.ndarray) -> np.ndarray | None:
    """[2, 2]: the top left and bottom right of the subject, in the picture's pixels."""
    left, top, width, height = cv2.boundingRect((logits > 0).astype(np.uint8))
    return np.array([(left, top), (left + width, top + height)]) * box[2:] / _GRID + box[:2] if width else None


def _around(corners: np.ndarray, whole: Box) -> Box:
    """A crop with room to move, at most twice as long as it is wide: the segmenter stretches it to a square."""
    size = corners[1] - corners[0]
    size = size + _CROP_PADDING * size.max()
    size = np.minimum(np.maximum(size, max(size.max() / 2, _MIN_CROP_SIDE)), whole[2:]).astype(int)
    left, top = np.clip(corners.mean(0) - size / 2, 0, whole[2:] - size).astype(int).tolist()
    return left, top, int(size[0]), int(size[1])


def _reframed(box: Box, corners: np.ndarray, whole: Box) -> Box:
    """The same crop for as long as it serves, since a new one makes the segmenter's outline jump."""
    margin = _MIN_CROP_MARGIN * (corners[1] - corners[0]).max()
    low, high = np.maximum(corners[0] - margin, 0), np.minimum(corners[1] + margin, whole[2:])
    fresh = _around(corners, whole)
    fits = (low >= box[:2]).all() and (high <= np.add(box[:2], box[2:])).all()
    return box if fits and box[2] * box[3] < _MAX_CROP_AREA * fresh[2] * fresh[3] else fresh


def _touches(box: Box, logits: np.ndarray, whole: Box) -> bool:
    """Whether the subject reaches an edge of the crop that is not an edge of the picture."""
    edges = logits[:, 1], logits[1], logits[:, -2], logits[-2]
    is_inner = box[0] > 0, box[1] > 0, box[0] + box[2] < whole[2], box[1] + box[3] < whole[3]
    return any(inner and edge.max() > 0 for edge, inner in zip(edges, is_inner, strict=True))


def _checkpoint_bytes(mask: _MaskState, done: int, segmenter: Segmenter) -> bytes:
    ours = {name: torch.from_numpy(np.array(value)) for name, value in (vars(mask) | {"done": done}).items()}
    return save(segmenter.state() | ours)


def _restore(path: Path, segmenter: Segmenter) -> tuple[_MaskState, int]:
    state = load(path.read_bytes())
    box, logits, grey, time, done = (
        state.pop(name).numpy() for name in ("box", "logits", "grey", "segmented_at", "done")
    )
    segmenter.restore(state)
    return _MaskState(tuple(box.tolist()), logits, grey, float(time)), int(done)
