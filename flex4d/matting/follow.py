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
from flex4d.media.flow import optical_flow, pull
from flex4d.media.pictures import Box, crop, resize
from flex4d.runtime.threads import prefetched
from flex4d.storage.files import write_bytes
from flex4d.views import Track

_GRID = 256  # side of the square on which logits are kept and flow is found
_SURE = 12.0
_CLEAR = 0.9  # the share of a mask that survives a stricter threshold, when its outline is plain
_CHECKPOINT_FRAMES = 16
_REVERSE_BLOCK = 16
_BURST, _BURST_PIXELS = 8, 17_000_000  # frames, and fewer if they are larger than 1080p


@dataclass
class _Belief:
    """Where the subject is in one frame."""

    box: Box
    logits: np.ndarray
    grey: np.ndarray
    segmented_at: float
    """The time of the last frame that the segmenter saw."""


_Step = tuple[int, np.ndarray, _Belief, bytes | None]
"""A frame, its picture, the belief about it, and a checkpoint to save once it is written."""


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

    def tracked(belief: _Belief, frames: range, done: int) -> Generator[_Step, None, None]:
        with closing(_read(track, frames[done:])) as pictures:
            for count, (frame, picture) in enumerate(pictures, done + 1):
                belief = _advance(belief, picture, times[frame], segmenter, interval)
                is_due = count % _CHECKPOINT_FRAMES == 0 or count == len(frames)
                yield frame, picture, belief, _state(belief, count, segmenter) if is_due else None

    def finish(step: _Step) -> tuple[int, bytes | None]:
        frame, picture, belief, state = step
        write(frame, cut_out(picture, belief.box, belief.logits))
        return frame, state

    for name, frames in (("after", range(anchor.frame + 1, len(times))), ("before", range(anchor.frame - 1, -1, -1))):
        path, first = checkpoint.with_name(f"{checkpoint.name}.{name}"), []
        if path.exists():
            belief, done = _restore(path, segmenter)
        elif frames or name == "after":
            picture = track.read(anchor.frame)
            belief, done = _start(picture, times[anchor.frame], anchor, segmenter), 0
            first = [(anchor.frame, picture, belief, None)] if name == "after" else []
        else:
            continue
        with (
            closing(tracked(belief, frames, done)) as steps,
            prefetched(finish, _in_bursts(chain(first, steps)), track.threads) as finished,
        ):
            for frame, state in finished:
                report(frame)
                if state:  # only now are all the frames before it written
                    write_bytes(path, state)


def _in_bursts(steps: Iterator[_Step]) -> Iterator[_Step]:
    """With few cores the segmenter and the edges then take turns. Its threads idle whenever one of them is put off."""
    for first in steps:
        yield from [first, *islice(steps, max(min(_BURST, _BURST_PIXELS // first[1][..., 0].size) - 1, 0))]


def clearest(anchors: Iterable[Anchor], track: Track, segmenter: Segmenter) -> Anchor:
    """The first anchor whose outline the segmenter is sure of, or else the surest: it copies that one's mistakes."""
    tried = []
    for anchor in anchors:
        logits = _start(track.read(anchor.frame), 0, anchor, segmenter).logits
        tried.append(((logits > 1.5).sum() / (1 + (logits > -1.5).sum()), anchor))
        if tried[-1][0] > _CLEAR:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def _read(track: Track, frames: range) -> Generator[tuple[int, np.ndarray], None, None]:
    """Videos only decode forwards, so going backwards reads a block at a time."""
    size = 1 if frames.step > 0 else _REVERSE_BLOCK
    blocks = [frames[start : start + size] for start in range(0, len(frames), size)]
    with prefetched(
        lambda block: [(frame, track.read(frame)) for frame in sorted(block)], blocks, 1, 2 * (size == 1)
    ) as read:
        for block in read:
            yield from reversed(block)


def _start(picture: np.ndarray, time: float, anchor: Anchor, segmenter: Segmenter) -> _Belief:
    def segment(box: Box, corners: np.ndarray | None) -> np.ndarray:
        prompts = [None if p is None else np.subtract(p, box[:2]) / box[2:] for p in (corners, anchor.point)]
        return _on_grid(segmenter.start(crop(picture, box), *prompts))

    whole = _whole(picture)
    corners = (
        np.reshape(anchor.detection.corners, (2, 2)) if anchor.detection else _corners(whole, segment(whole, None))
    )
    box = whole if corners is None else _around(corners, whole)
    return _Belief(box, segment(box, corners), _grey(picture, box), time)


def _advance(before: _Belief, picture: np.ndarray, time: float, segmenter: Segmenter, interval: float) -> _Belief:
    whole, box = _whole(picture), before.box
    grey = _grey(picture, box)
    corners = _corners(box, before.logits)
    if corners is not None and abs(time - before.segmented_at) < interval:
        flow = optical_flow(grey, before.grey)
        carried = pull(before.logits, flow)
        misfit = cv2.absdiff(pull(before.grey, flow), grey)[(carried > -4) | (before.logits > -4)]
        if (misfit > 30).mean() < 0.03 and not _touches(box, carried, whole):
            return _Belief(box, _held(carried, grey, before, 1), grey, before.segmented_at)
    box = whole if corners is None else _reframed(box, corners, whole)
    logits = _on_grid(segmenter.step(crop(picture, box)))
    if box != whole and (logits.max() <= 0 or _touches(box, logits, whole)):  # it has outrun the crop
        box = whole
        logits = _on_grid(segmenter.step(picture, again=True))
    if box == whole and (corners := _corners(box, logits)) is not None:
        closer = _around(corners, whole)
        if closer[2] * closer[3] < 0.5 * box[2] * box[3]:
            box, logits = closer, _on_grid(segmenter.step(crop(picture, closer), again=True))
    if box != before.box:
        return _Belief(box, logits, _grey(picture, box), time)
    return _Belief(box, _held(logits, grey, before, 0.85) if logits.max() > 0 else logits, grey, time)


def _held(logits: np.ndarray, grey: np.ndarray, before: _Belief, strength: float) -> np.ndarray:
    """The logits, drawn towards the previous frame's wherever the picture is unchanged and the two nearly agree."""
    change = cv2.absdiff(*(cv2.blur(g.astype(np.float32), (3, 3)) for g in (grey, before.grey)))
    stillness = np.exp(-np.square(cv2.blur(cv2.dilate(change, np.ones((5, 5))), (5, 5)) / 5))
    gap = before.logits - logits
    return logits + strength * stillness * gap * np.exp(-np.square(gap / _SURE))


def _whole(picture: np.ndarray) -> Box:
    return 0, 0, picture.shape[1], picture.shape[0]


def _grey(picture: np.ndarray, box: Box) -> np.ndarray:
    return resize(cv2.cvtColor(crop(picture, box), cv2.COLOR_RGBA2GRAY), _GRID, _GRID)


def _on_grid(logits: np.ndarray) -> np.ndarray:
    """The segmenter's logits on our grid, without the specks that it leaves inside and outside the subject."""
    logits = cv2.resize(logits.clip(-_SURE, _SURE), (_GRID, _GRID), interpolation=cv2.INTER_CUBIC)
    area = np.count_nonzero(logits > 0)
    for sign, share in ((1, 0.004), (-1, 0.0005)):
        _, parts, stats, _ = cv2.connectedComponentsWithStats((sign * logits > 0).astype(np.uint8))
        logits[(stats[:, cv2.CC_STAT_AREA] < share * area)[parts] & (parts > 0)] = -2 * sign
    return logits


def _corners(box: Box, logits: np.ndarray) -> np.ndarray | None:
    """[2, 2]: the top left and bottom right of the subject, in the picture's pixels."""
    left, top, width, height = cv2.boundingRect((logits > 0).astype(np.uint8))
    return np.array([(left, top), (left + width, top + height)]) * box[2:] / _GRID + box[:2] if width else None


def _around(corners: np.ndarray, whole: Box) -> Box:
    """A crop with room to move, at most twice as long as it is wide: the segmenter stretches it to a square."""
    size = corners[1] - corners[0]
    size = size + 0.25 * size.max()
    size = np.minimum(np.maximum(size, max(size.max() / 2, 64)), whole[2:]).astype(int)
    left, top = np.clip(corners.mean(0) - size / 2, 0, whole[2:] - size).astype(int).tolist()
    return left, top, int(size[0]), int(size[1])


def _reframed(box: Box, corners: np.ndarray, whole: Box) -> Box:
    """The same crop for as long as it serves, since a new one makes the segmenter's outline jump."""
    margin = 0.05 * (corners[1] - corners[0]).max()
    low, high = np.maximum(corners[0] - margin, 0), np.minimum(corners[1] + margin, whole[2:])
    fresh = _around(corners, whole)
    fits = (low >= box[:2]).all() and (high <= np.add(box[:2], box[2:])).all()
    return box if fits and box[2] * box[3] < 2.2 * fresh[2] * fresh[3] else fresh


def _touches(box: Box, logits: np.ndarray, whole: Box) -> bool:
    """Whether the subject reaches an edge of the crop that is not an edge of the picture."""
    edges = logits[:, 1], logits[1], logits[:, -2], logits[-2]
    is_inner = box[0] > 0, box[1] > 0, box[0] + box[2] < whole[2], box[1] + box[3] < whole[3]
    return any(inner and edge.max() > 0 for edge, inner in zip(edges, is_inner, strict=True))


def _state(belief: _Belief, done: int, segmenter: Segmenter) -> bytes:
    ours = {name: torch.from_numpy(np.array(value)) for name, value in (vars(belief) | {"done": done}).items()}
    return save(segmenter.state() | ours)


def _restore(path: Path, segmenter: Segmenter) -> tuple[_Belief, int]:
    state = load(path.read_bytes())
    box, logits, grey, time, done = (
        state.pop(name).numpy() for name in ("box", "logits", "grey", "segmented_at", "done")
    )
    segmenter.restore(state)
    return _Belief(tuple(box.tolist()), logits, grey, float(time)), int(done)
