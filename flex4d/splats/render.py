"""The render stage: an actor filmed again."""

from pathlib import Path

from flex4d.progress import Progress, silent, track
from flex4d.splats.actor import Actor
from flex4d.splats.raster import draw
from flex4d.splats.shots import Timing, orbit
from flex4d.views.encode import write_video


def write_preview(actor: Actor, path: Path, progress: Progress = silent) -> None:
    """An orbit that any browser plays."""
    shot = orbit(actor, Timing(), (512, 512))
    frames = enumerate(track(shot.times, "Preview", progress))
    write_video(path, (draw(actor.at(time), shot.camera(frame)) for frame, time in frames), shot.fps)
