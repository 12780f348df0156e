"""Matching the frames of several cameras by time."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.views.views import Origin, Track, Views, nearest_frames

SIMILAR_RATE = 0.05  # the share by which the mean rates of like cameras may differ


def mean_rate(times: np.ndarray, default: float) -> float:
    """Frames a second; the default for a single frame."""
    return float((len(times) - 1) / (times[-1] - times[0])) if len(times) > 1 else default


def matched(tracks: Mapping[str, Track], clocks: Mapping[str, np.ndarray], fps: float, source: Path) -> Views:
    """Views at the times of the slowest camera. Each clock holds the rising times of that camera's frames.

    `fps` is the rate of the views where the cameras share one. A last frame that some cameras lack is left out.
    """
    rates = {label: mean_rate(clock, fps) for label, clock in clocks.items()}
    slowest = min(rates, key=lambda label: round(rates[label], 3))
    first_to_end = min(clocks, key=lambda label: clocks[label][-1])
    faster = [label for label, rate in rates.items() if rate > rates[slowest] * (1 + SIMILAR_RATE)]
    times = clocks[slowest]
    step = np.median(np.diff(times)) if len(times) > 1 else 1 / fps
    # Half a frame is always within reach of a faster camera, so it would prove nothing there.
    tolerance = step / (4 if faster else 2)
    times = times[: max(np.count_nonzero(times <= clocks[first_to_end][-1] + tolerance), 1)]

    def described(*labels: str) -> str:
        return " and ".join(f"camera {n} has {len(clocks[n])} frames at {rates[n]:.5g} a second" for n in labels)

    chosen = {}
    notes = []
    for label, clock in clocks.items():
        frames = nearest_frames(clock, times)
        if len(clock) > 1 and np.abs(clock[frames] - times).max() > tolerance:
            raise InputError(
                f"In {source}, {described(slowest, label)}, which were not filmed at the same times. "
                "Synchronise them, at one rate."
            )
        stride = max(round(rates[label] / rates[slowest]), 1)
        spare = (len(clock) - 1 - frames[-1]) // stride  # in the slowest camera's frames
        if spare > 1:
            raise InputError(
                f"In {source}, {described(first_to_end, label)}. Trim every camera to the same span of time."
            )
        if spare:
            notes = [f"Camera {first_to_end} is a frame short, so the others' last frame was left out."]
        is_whole = np.array_equal(frames, np.arange(len(clock)))
        chosen[label] = tracks[label] if is_whole else tracks[label].select(frames.tolist())
    if faster:
        fps = rates[slowest]
        notes.append(
            f"Camera {faster[0]} has {rates[faster[0]]:.5g} frames a second and camera {slowest} has {fps:.5g}, "
            f"so frames were matched by time at {fps:.5g}."
        )
    return Views(chosen, times.tolist(), fps, origin=Origin(notes=tuple(notes)))
