from pathlib import Path
from typing import Annotated

from typer import Option

import flex4d
from flex4d.cli import options
from flex4d.cli.summary import reporting


def animate(
    actor: options.ActorFolder,
    motion: Annotated[Path, Option("--motion", help="A BVH file, or another actor folder.")],
    out: options.Out,
    in_place: Annotated[bool, Option("--in-place", help="Take out the travel, as on a treadmill.")] = False,
    loop: Annotated[bool, Option("--loop", help="Blend the end into the start.")] = False,
    start: options.Start = None,
    end: options.End = None,
    fps: Annotated[
        float | None,
        Option("--fps", parser=options.rate, metavar="RATE", help="Frames a second; else the motion's, up to 30."),
    ] = None,
    formats: options.Formats = "ply,splat",
    quality: options.Quality = "standard",
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Give an actor's avatar new motion, and write another actor."""
    with reporting(out) as (report, progress):
        result = flex4d.animate(
            actor,
            out,
            motion=motion,
            in_place=in_place,
            loop=loop,
            start=start,
            end=end,
            fps=fps,
            formats=options.formats(formats),
            quality=quality,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if report:
        report.show_actor(result)
