"""Finding where one shot ends and the next begins."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.errors import InputError
from flex4d.media.pictures import resize

_THUMBNAIL_SIDE = 24  # pixels
_MOST_SURVIVORS = 0.25  # share of the corners
_CHANGED_LEVELS = 16  # of 255
_CHANGED_SHARE = 0.35  # of the picture
_MOST_CORRELATION = 0.7  # normalised cross-correlation
_NEIGHBOURS = 3  # frames either side of a cut...
_SUDDENNESS = 1.8  # ...than which it changes the picture this many times as much


class Change(NamedTuple):
    """From one picture to the next."""

    levels: float
    is_break: bool
    """Corners were lost, and much of the picture changed, not just in brightness."""


def change_between(before: np.ndarray, after: np.ndarray, survivors: np.ndarray) -> Change:
    """Of two grey pictures, given which of the first's corners were found in the second."""
    a, b = (resize(grey, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE).astype(np.float32) for grey in (before, after))
    difference = np.abs(a - b)
    is_break = (
        survivors.sum() <= _MOST_SURVIVORS * len(survivors)
        and (difference > _CHANGED_LEVELS).mean() > _CHANGED_SHARE
        and cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0] < _MOST_CORRELATION
    )
    return Change(float(difference.mean()), bool(is_break))


def refuse_cuts(changes: Sequence[Change], times: Sequence[float]) -> None:
    """A cut is a sudden break; a whip pan builds up to one. `times` are the source's, with one more than `changes`."""
    levels = [change.levels for change in changes]

    def is_cut(index: int) -> bool:
        around = levels[max(index - _NEIGHBOURS, 0) : index] + levels[index + 1 : index + 1 + _NEIGHBOURS]
        return changes[index].is_break and levels[index] > _SUDDENNESS * float(np.median(around or [0]))

    cuts = [index + 1 for index in range(len(changes)) if is_cut(index)]
    if not cuts:
        return
    step = np.diff(times).min()
    digits = max(2, math.ceil(-math.log10(step) + 0.01))
    # Rounded down, so that --start takes the frame at that time and --end does not.
    marks = [times[0], *np.take(times, cuts), times[-1] + step]
    marks = [f"{math.floor((time + 1e-6) * 10**digits) / 10**digits:.{digits}f}" for time in marks]
    found = f"a cut at {marks[1]} s" if len(cuts) == 1 else f"{len(cuts)} cuts"
    shots = "".join(f"\n  --start {start} --end {end}" for start, end in pairwise(marks))
    raise InputError(f"The clip has {found}. Lift one shot at a time, with one of these:{shots}")
