"""Cutting curved paths into the straight pieces that FreeTimeGS Gaussians follow."""

import numpy as np

TICKS = 4
"""Moments to a frame at which a piece may be centred."""
_LONGEST = 4 * TICKS  # ticks between knots
_LENIENCY = 0.25  # a span of half the length may miss by 2 to this power more: its error shows for less long


def find_knots(times: np.ndarray, paths: np.ndarray, forced: np.ndarray) -> np.ndarray:
    """bool (T, N): the ticks through which straight lines follow paths (T, N, C) to within about 1.

    Each span is halved for as long as its middle lies off its chord. The ticks in `forced` (T,) are always knots.
    """
    last = len(times) - 1
    is_knot = np.repeat(forced[:, None], paths.shape[1], 1)
    is_knot[::_LONGEST] = is_knot[last] = True
    stride = 1
    while stride < _LONGEST:
        for tick in range(stride, last, 2 * stride):
            before, after = tick - stride, min(tick + stride, last)
            share = np.float32((times[tick] - times[before]) / (times[after] - times[before]))
            misses = paths[tick] - (1 - share) * paths[before] - share * paths[after]
            allowed = (TICKS / stride) ** _LENIENCY
            is_knot[tick] |= np.einsum("nc,nc->n", misses, misses) > allowed**2
            is_knot[[before, after]] |= is_knot[tick]
        stride *= 2
    return is_knot


def expected_knots(paths: np.ndarray) -> np.ndarray:
    """(N,): about how many knots to a frame `find_knots` would give, from paths (3, N, C) at three frames in a row."""
    misses = np.linalg.norm(paths[1] - (paths[0] + paths[2]) / 2, axis=1)
    # A miss grows with the square of the span, and halving overshoots by a factor of √2 on average.
    return (np.sqrt(0.5) * misses ** (1 / (2 + _LENIENCY))).clip(TICKS / _LONGEST, TICKS)


def spans(times: np.ndarray, is_knot: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """When each knot's turn begins and ends (T, N): half-way to the next. The first and last are centred on theirs."""
    column = times.astype(np.float32)[:, None]
    earlier = np.maximum.accumulate(np.where(is_knot, column, -np.inf))
    later = np.minimum.accumulate(np.where(is_knot, column, np.inf)[::-1])[::-1]
    begins, ends = np.empty((2, *is_knot.shape), np.float32)
    begins[1:] = (earlier[:-1] + column[1:]) / 2
    ends[:-1] = (column[:-1] + later[1:]) / 2
    if len(times) == 1:
        ends[0] = times[0] + period / 2
    begins[0] = 2 * column[0] - ends[0]
    ends[-1] = 2 * column[-1] - begins[-1]
    return begins, ends
