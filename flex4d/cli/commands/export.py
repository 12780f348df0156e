from typing import Annotated, Literal

from typer import Option

import flex4d
from flex4d.cli import options, scenes
from flex4d.cli.display import notices, progress_bars
from flex4d.cli.summary import Report

Format = Literal["ply", "splat", "compressed-ply", "spz", "sog", "web", "bvh", "glb"]


def export(
    actor: options.ActorFolder,
    out: options.Out,
    format: Annotated[
        Format, Option(help="A file for each frame; web, a page; bvh, the motion; or glb, a rigged mesh.")
    ] = "ply",
    fps: options.OutputFps = None,
    sh_degree: Annotated[
        int | None, Option(help="Keep view-dependent colour up to this degree, 0 to 3. 0 gives the smallest files.")
    ] = None,
    start: options.Start = None,
    end: options.End = None,
    scene: scenes.File = None,
    scene_position: scenes.Position = scenes.ORIGIN,
    scene_yaw: scenes.Yaw = 0,
    scene_scale: scenes.Scale = 1,
    scene_up: scenes.Up = None,
    background: scenes.Background = None,
    offline: scenes.Offline = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an actor as a splat sequence, a web page, a rigged mesh, or its skeleton's motion."""
    report = Report(out)
    with notices(), progress_bars() as progress:
        result = flex4d.export(
            actor,
            out,
            format=format,
            fps=fps,
            sh_degree=sh_degree,
            start=start,
            end=end,
            scene=scenes.from_options(scene, scene_position, scene_yaw, scene_scale, scene_up),
            background=background,
            offline=offline,
            overwrite=overwrite,
            progress=progress,
        )
    size = f"{result.bytes / 1e6:.1f} MB"
    if format == "web":
        report.show(f"the player ({size})", "Copy that folder to any static web host.")
    elif format in ("bvh", "glb"):
        names = ", ".join(sorted(path.name for path in result.folder.glob(f"*.{format}")))
        report.show(f"{names} ({size}), {result.frames} frames at {result.fps:.5g} a second")
    else:
        report.show(f"{result.frames} {format} frames ({size})", f"Play them at {result.fps:.5g} a second.")
