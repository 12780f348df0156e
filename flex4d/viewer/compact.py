"""actor.f4d: an actor, packed for the player. docs/web-format.md describes it, and player/actor.js reads it."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from flex4d.errors import InputError
from flex4d.runtime.progress import Progress
from flex4d.splats.actor import Actor
from flex4d.splats.gaussians import Gaussians
from flex4d.storage.files import atomic
from flex4d.storage.tables import deflated, deflated_size, header
from flex4d.viewer.freetime import BYTES_PER_GAUSSIAN, freetime_table, visible
from flex4d.viewer.rigged import RiggedActor, lasting_avatars

VERSION = 2
MAX_TEXELS = 4096 * 8192
"""What the player can hold: 512 MB of graphics memory."""
MAX_AVATAR_SECONDS = 180
"""Of all the avatars together. The player keeps their residuals in memory."""

_BASE_BYTES = 600e3  # for each avatar...
_BYTES_PER_SECOND = 570e3  # ...and for each second of it, so that 4 s come to less than 3 MB with the page
_LEAST_CORRECTION_RATE = 330e3  # bytes a second for each avatar, however much else there is to store


def write_compact(
    path: Path,
    actor: Actor,
    span: tuple[float, float],
    radius: float,
    progress: Progress,
    sh_degree: int | None = None,
    *,
    is_local: bool = False,
) -> None:
    """What shows between two of the actor's times. Precision follows `radius`, the subject's size in metres.

    If the file `is_local`, its size matters less than the wait, so avatars are used only where nothing else fits.
    """
    degree = actor.sh_degree if sh_degree is None else min(actor.sh_degree, sh_degree)
    coefficients = (degree + 1) ** 2
    texels_per_gaussian = 4 + math.ceil(3 * coefficients / 4)  # its geometry, then four SH values to a texel
    limit = MAX_TEXELS // texels_per_gaussian

    def tables(blocks: Iterable[Gaussians], count: int) -> list[bytes]:
        if count > limit:
            raise InputError(
                f"That is at least {count:,} Gaussians, and the player holds {limit:,}. Use --start and --end."
            )
        chunks = [header(count=count, coefficients=coefficients)]
        done = 0
        for block in blocks:
            chunks += freetime_table(block._replace(sh=block.sh[:, :coefficients]), radius, actor.fps)
            done += len(block.means)
            progress("Pack", done, count)
        return chunks

    count = _count(_blocks(actor, span))
    times = [time for time in actor.times if span[0] <= time <= span[1]]
    seconds = times[-1] - times[0] + 1 / actor.fps
    avatar_count = len(actor.avatar_folders())
    budget = avatar_count * (_BASE_BYTES + _BYTES_PER_SECOND * seconds)
    is_too_long = avatar_count * seconds > MAX_AVATAR_SECONDS
    if count > limit and is_too_long:
        most = MAX_AVATAR_SECONDS / avatar_count
        raise InputError(f"That is {seconds:.0f} s, and the player holds {most:.0f} s. Use --start and --end.")
    is_too_large = count > limit or (not is_local and count * BYTES_PER_GAUSSIAN > budget)
    if is_too_large and not is_too_long and (avatars := lasting_avatars(actor, times)):
        rigged = RiggedActor(actor, avatars, _blocks(actor, span), times, limit, progress)
        unbound = tables(rigged.unbound, _count(rigged.unbound))
        spare = budget - deflated_size(unbound + rigged.chunks())
        frame_budget = max(spare, _LEAST_CORRECTION_RATE * len(avatars) * seconds) / len(times)
        if rigged.is_faithful(radius, frame_budget):
            corrections = [] if sh_degree == 0 else list(rigged.corrections(frame_budget))  # they depend on the view
            _write(path, unbound + rigged.chunks(corrections), has_avatars=True)
            return
    _write(path, tables(_blocks(actor, span), count), has_avatars=False)


def _blocks(actor: Actor, span: tuple[float, float]) -> Iterator[Gaussians]:
    blocks = (visible(block, *span) for block in actor.blocks())
    return (block for block in blocks if len(block.means))


def _count(blocks: Iterable[Gaussians]) -> int:
    return sum(len(block.means) for block in blocks)


def _write(path: Path, chunks: list[bytes], has_avatars: bool) -> None:
    first = header(format="flex4d", version=VERSION, bytes=sum(map(len, chunks)), rigged=has_avatars)
    with atomic(path) as partial, partial.open("wb") as file:
        file.writelines(deflated([first, *chunks]))
