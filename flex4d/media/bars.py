"""Finding the black bars that pad a picture to another shape: letterbox, pillarbox or both."""

from collections.abc import Iterable

import cv2
import numpy as np

_BLACK = 20  # the lightest bar, in levels of 255; video levels taken for full range put black at 16
_NOISE = 6  # levels above the bar's own that still count as bar
_EDGE_WIDTH = 0.01  # share of the long side over which scaling and compression blur a bar's edge
_LIT_INSIDE = 0.7  # least share of an edge along which the picture is lighter than the bar
_LIT_OUTSIDE = 0.25  # greatest share of a bar's line that logos and subtitles cover
_LONGEST = 3.0  # ratio of a filmed picture's sides


def size_inside_bars(pictures: Iterable[np.ndarray]) -> tuple[int, int]:
    """The width and height that were filmed, from a few of a clip's RGBA pictures.

    Bars are black in every picture, come in equal pairs, and end at a straight edge. A dark backdrop ends at the
    subject's outline instead, and a fade is lit in other pictures.
    """
    brightest = np.zeros((1, 1), np.uint8)
    for picture in pictures:
        brightest = np.maximum(brightest, cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY))
        height, width = brightest.shape
        black = np.median(brightest[np.ix_([0, -1], [0, -1])])  # any pair of bars covers the four corners
        if black > _BLACK:
            return width, height
    is_lit = brightest > black + _NOISE
    margin = max(round(_EDGE_WIDTH * max(width, height)), 2)
    left = _bar_width(is_lit, margin)
    top = _bar_width(is_lit.T, margin)
    inside = width - 2 * left, height - 2 * top
    are_bars = (
        max(inside) <= _LONGEST * min(inside)
        and _has_straight_edges(is_lit[top : height - top], left, margin)
        and _has_straight_edges(is_lit.T[left : width - left], top, margin)
    )
    return inside if are_bars else (width, height)


def _bar_width(is_lit: np.ndarray, margin: int) -> int:
    """How many columns are dark at both the left and the right. Fewer than `margin` count as none."""
    shares = is_lit.mean(0)
    is_picture = shares >= shares.max() / 2
    columns = int(min(is_picture.argmax(), is_picture[::-1].argmax()))
    return columns if columns > margin else 0


def _has_straight_edges(is_lit: np.ndarray, bar: int, margin: int) -> bool:
    """Whether both sides turn from dark to lit within `margin` of `bar` columns from the border."""
    shares = is_lit.mean(0)
    return bar == 0 or all(
        side[: bar - margin].max() <= _LIT_OUTSIDE and side[bar : bar + margin].max() >= _LIT_INSIDE
        for side in (shares, shares[::-1])
    )
