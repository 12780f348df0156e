"""Following objects through one camera's frames, all in step, each forwards and backwards from its own anchor."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save

from flex4d.matting.logits import Mask, MaskStore
from flex4d.matting.overlap import without_overlap
from flex4d.matting.segment import Segmenter
from flex4d.matting.tracker import Anchor, MaskState, Pace, advance, interpolated, start
from flex4d.runtime.threads import prefetched
from flex4d.storage.files import write_bytes
from flex4d.views import Track

_CHECKPOINT_FRAMES = 16
_REVERSE_BLOCK = 16  # frames
_BURST = 8  # frames
_BURST_PIXELS = 17_000_000  # so fewer frames if they are larger than 1080p

Write = Callable[[int, np.ndarray, dict[int, Mask]], None]
"""Takes a frame, its picture, and each object's mask."""
_Step = tuple[int, np.ndarray, dict[int, Mask], bytes | None]
"""Those, and a checkpoint to save once they are written."""


@dataclass(frozen=True)
class Clip:
    """One camera's frames, and the means of segmenting them."""

    track: Track
    times: Sequence[float]
    segmenter: Segmenter
    pace: Pace


class Trackers:
    """One pass of numbered objects over frames, in either direction. Each object joins in at its anchor."""

    def __init__(self, clip: Clip, anchors: Mapping[int, Anchor], *, exclusive: bool = True) -> None:
        self._clip = clip
        self._anchors = anchors
        self._exclusive = exclusive
        self._segmenters = {index: clip.segmenter.fork() for index in anchors}
        self._props = {index for index, anchor in anchors.items() if anchor.is_prop}
        self._states: dict[int, MaskState] = {}

    def step(self, frame: int, picture: np.ndarray, known: Mapping[int, Mask]) -> dict[int, Mask]:
        """`known` has the masks of objects that another pass has followed through this frame.

        Only the segmenter mistakes one object for another, so look-alikes are left out where it sees no subject.
        """
        time = self._clip.times[frame]
        states: dict[int, MaskState] = {}
        for index, anchor in sorted(self._anchors.items(), key=lambda item: item[1].is_lookalike):
            segmenter = self._segmenters[index]
            if index not in self._states:
                if anchor.frame == frame:
                    states[index] = start(picture, time, anchor, segmenter)
            elif not (anchor.is_lookalike and all(state.flowed for state in states.values())):
                pace = self._pace(index, frame)
                states[index] = advance(self._states[index], picture, time, segmenter, pace, is_prop=anchor.is_prop)
        masks = {**known, **states}
        changed = without_overlap(masks, self._states, self._props) if self._exclusive else {}
        for index in changed.keys() & states:
            states[index] = replace(states[index], logits=changed[index].logits)
            if not states[index].flowed:  # or it would go on claiming what it has just lost
                self._segmenters[index].revise(changed[index].logits)
        self._states |= states
        final = {index: Mask(own.box, own.logits) for index, own in states.items() if self._anchors[index].is_lookalike}
        return masks | changed | states | final

    def _pace(self, index: int, frame: int) -> Pace:
        if frame in (0, len(self._clip.times) - 1):  # a keyframe, so that flow has one on both sides
            return Pace(0)
        # Colours do not tell a subject from another in its crop, and flow loses a prop altogether.
        box = self._states[index].box
        others = (state for other, state in self._states.items() if other != index)
        is_lone = self._exclusive and index not in self._props and all(own.resampled(box).max() <= 0 for own in others)
        return self._clip.pace if is_lone else Pace(self._clip.pace.longest)

    def checkpoint(self, done: int) -> bytes:
        tensors = {"done": torch.tensor(done)}
        for index, state in self._states.items():
            ours = {name: torch.from_numpy(np.array(value)) for name, value in vars(state).items()}
            tensors |= {f"{index}.{name}": value for name, value in (self._segmenters[index].state() | ours).items()}
        return save(tensors)

    def restore(self, checkpoint: bytes) -> int:
        """Gives the number of frames that were done."""
        tensors = load(checkpoint)
        for index, segmenter in self._segmenters.items():
            prefix = f"{index}."
            if own := {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}:
                box, *rest = (own.pop(field.name).numpy() for field in fields(MaskState))
                values: list[Any] = [array if array.ndim else array.item() for array in rest]
                self._states[index] = MaskState(tuple(box.tolist()), *values)
                segmenter.restore(own)
        return int(tensors["done"])


def follow(
    clip: Clip,
    anchors: Mapping[int, Anchor],
    scratch: Path,
    write: Write,
    report: Callable[[int], None],
    *,
    exclusive: bool = True,
) -> None:
    """Write every frame once: onwards from the last anchor, then back to the start. If `exclusive`, no masks overlap.

    Threads decode ahead of the segmenter, and `write` behind it. `report` gets each written frame, in order.
    """
    first = min(anchor.frame for anchor in anchors.values())
    last = max(anchor.frame for anchor in anchors.values())
    waiting = MaskStore(scratch / "waiting")  # between the anchors, a frame needs both passes

    def is_whole(frame: int, frames: range) -> bool:
        return (frame >= last) == (frames.step > 0)

    def tracked(trackers: Trackers, frames: range, done: int) -> Generator[_Step]:
        with closing(in_order(clip.track, frames[done:])) as pictures:
            for index, (frame, picture) in enumerate(pictures, done):
                masks = trackers.step(frame, picture, waiting.read(frame) if frames.step < 0 else {})
                is_due = (index > 0 and index % _CHECKPOINT_FRAMES == 0) or frame == frames[-1]
                yield frame, picture, masks, trackers.checkpoint(index + 1) if is_due else None

    def finish(frames: range, step: _Step) -> tuple[int, bytes | None]:
        frame, picture, masks, state = step
        if frames.step > 0 and first < last and frame <= last:
            waiting.write(frame, masks)
        if is_whole(frame, frames):
            write(frame, picture, masks)
        return frame, state

    passes = {"forwards": range(first, len(clip.times))} | ({"backwards": range(last, -1, -1)} if last else {})
    for name, frames in passes.items():
        path = scratch / name
        trackers = Trackers(clip, anchors, exclusive=exclusive)
        done = trackers.restore(path.read_bytes()) if path.exists() else 0
        with (
            closing(tracked(trackers, frames, done)) as steps,
            prefetched(partial(finish, frames), _in_bursts(_interpolating(steps)), clip.track.threads) as finished,
        ):
            for frame, state in finished:
                if is_whole(frame, frames):
                    report(frame)
                if state:  # only now are all the frames before it written
                    write_bytes(path, state)


def _interpolating(steps: Iterator[_Step]) -> Iterator[_Step]:
    """Holds each step back until all of its objects have had a later keyframe, by which their masks are corrected."""
    waiting: deque[_Step] = deque()
    for step in steps:
        _, picture, masks, _ = step
        for index, mask in masks.items():
            earlier = [(shown, own, state) for _, shown, own, _ in waiting if (state := _flowed(own.get(index)))]
            if earlier and isinstance(mask, MaskState) and not mask.flowed:
                pictures, owners, states = zip(*earlier, strict=True)
                for own, final in zip(owners, interpolated(states, mask, [*pictures, picture]), strict=True):
                    own[index] = final
        waiting.append(step)
        while waiting and not any(map(_flowed, waiting[0][2].values())):
            yield waiting.popleft()
    yield from waiting


def _flowed(mask: Mask | None) -> MaskState | None:
    """The mask, if so far it is only the flow's from an earlier keyframe."""
    return mask if isinstance(mask, MaskState) and mask.flowed else None


def _in_bursts(steps: Iterator[_Step]) -> Iterator[_Step]:
    """With few cores the segmenter and the edges then take turns. Its threads idle whenever one of them is put off."""
    for first in steps:
        height, width, _ = first[1].shape
        burst = min(_BURST, _BURST_PIXELS // (height * width))
        yield from [first, *islice(steps, max(burst - 1, 0))]


def in_order(track: Track, frames: range) -> Generator[tuple[int, np.ndarray]]:
    """The frames with their pictures. Videos only decode forwards, so going backwards reads a block at a time."""
    size = 1 if frames.step > 0 else _REVERSE_BLOCK
    blocks = [frames[start : start + size] for start in range(0, len(frames), size)]

    def read_block(block: range) -> list[tuple[int, np.ndarray]]:
        return [(frame, track.read(frame)) for frame in sorted(block)]

    with prefetched(read_block, blocks, 1, 2 if size == 1 else 0) as read:
        for block in read:
            yield from reversed(block)
