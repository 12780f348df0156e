"""An actor as one splat file for each frame."""

from collections.abc import Sequence
from pathlib import Path

from flex4d.progress import Progress, silent, track
from flex4d.splats.actor import Actor
from flex4d.splats.formats import FORMATS, write_splats
from flex4d.views.encode import write_behind


def write_sequence(
    actor: Actor, folder: Path, format: str, fps: float | None = None, progress: Progress = silent
) -> None:
    """Write frame_000000.ply and so on into a plain folder. Frames that are already there are kept."""
    write_moments(actor, folder, format, actor.frame_times(fps), progress)


def write_moments(actor: Actor, folder: Path, format: str, times: Sequence[float], progress: Progress) -> None:
    with write_behind() as submit:
        for frame, time in enumerate(track(times, f"Export {format}", progress)):
            if not (path := folder / f"frame_{frame:06d}{FORMATS[format].ending}").exists():
                submit(write_splats, path, actor.at(time), format)
