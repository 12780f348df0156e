"""An actor's sound, cut to follow it through a shot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from flex4d.media.sound import Sound
from flex4d.rendering.ensemble import PlacedActor, clip_length
from flex4d.rendering.shots import Shot

_SHORTEST = 1e-3  # seconds; less is rounding


@dataclass(frozen=True)
class Spliced:
    stretches: Sequence[Sound]

    def chunks(self) -> Iterator[np.ndarray]:
        return chain.from_iterable(stretch.chunks() for stretch in self.stretches)


def sound_of(member: PlacedActor, shot: Shot) -> Spliced | None:
    """It starts again whenever the actor does, or the shot."""
    actor = member.actor
    if not shot.live or not (soundtrack := actor.soundtrack()):
        return None
    length = clip_length(actor)
    whole = soundtrack.stretch(actor.origin.start, length)
    if not whole:
        return None
    start, period = shot.live
    total = len(shot.times) / shot.fps
    first = (start + member.place.offset) % length
    loops = np.arange(length - first, period - 1 / shot.fps, length).tolist()
    stretches = []
    for repeat in np.arange(0, total, period):
        for index, (begin, end) in enumerate(zip([0, *loops], [*loops, period], strict=True)):
            seconds = min(end, total - repeat) - begin
            if seconds > _SHORTEST:
                own_start = whole.start + (0 if index else first)
                stretches.append(replace(whole, start=own_start, seconds=seconds, total=seconds))
    return Spliced(stretches)
