"""The export stage: an actor as one splat file for each frame."""

from dataclasses import dataclass
from pathlib import Path

from flex4d.errors import InputError
from flex4d.outputs import file_digest, fingerprint, output_folder
from flex4d.progress import Progress, silent, track
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.formats import ENDINGS, write_splats
from flex4d.splats.targets import check_target
from flex4d.views.encode import check_rate, write_behind


@dataclass(frozen=True)
class Exported:
    folder: Path
    frames: int
    fps: float
    bytes: int


def write_sequence(
    actor: Actor, folder: Path, format: str, fps: float | None = None, progress: Progress = silent
) -> None:
    """Write frame_000000.ply and so on into a plain folder. Frames that are already there are kept."""
    with write_behind() as submit:
        for frame, time in enumerate(track(actor.frame_times(fps), f"Export {format}", progress)):
            if not (path := folder / f"frame_{frame:06d}{ENDINGS[format]}").exists():
                submit(write_splats, path, actor.at(time), format)


def export(
    actor: ActorSource, out: str | Path, *, format: str = "ply", fps: float | None = None, progress: Progress = silent
) -> Exported:
    """Write an actor as a sequence of splat files, at its own frame rate or at `fps`."""
    if format not in ENDINGS:
        raise InputError(f"There is no format {format!r}. Choose one of {', '.join(ENDINGS)}.")
    check_rate(fps)
    actor, out = open_actor(actor), Path(out)
    check_target(out, actor)
    frames = len(actor.frame_times(fps))
    with output_folder(out, "export", fingerprint("export", file_digest(actor.path), format, fps)) as output:
        if not output.finished:
            write_sequence(actor, output.work, format, fps, progress)
    return Exported(out, frames, fps or actor.fps, sum(path.stat().st_size for path in out.glob("frame_*")))
