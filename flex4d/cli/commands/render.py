from pathlib import Path
from typing import Annotated

from typer import Option

import flex4d
from flex4d.cli import options, scenes
from flex4d.cli.display import notices, progress_bars
from flex4d.cli.summary import Report
from flex4d.errors import InputError


def render(
    actor: options.ActorFolder,
    out: Annotated[Path, Option(help="A .mp4, .gif, .webm, .mov or .png, or a folder for PNG frames or views.")],
    rig: Annotated[str | None, Option(help="Write a views folder for a rig's name, a rig file or views.")] = None,
    camera_path: Annotated[
        Path | None, Option(help="Follow a nerfstudio camera_path.json instead of orbiting.")
    ] = None,
    size: Annotated[str | None, Option(help="The pictures' size, as 512 or 1920x1080.")] = None,
    fps: options.OutputFps = None,
    start: options.Start = None,
    end: options.End = None,
    speed: Annotated[float, Option(help="How fast the actor moves: 0.25 is slow motion.")] = 1,
    freeze: Annotated[float | None, Option(help="Hold the moment at this many seconds, for bullet time.")] = None,
    scene: scenes.File = None,
    scene_position: scenes.Position = scenes.ORIGIN,
    scene_yaw: scenes.Yaw = 0,
    scene_scale: scenes.Scale = 1,
    scene_up: scenes.Up = None,
    background: scenes.Background = None,
    mute: Annotated[bool, Option("--mute", help="Leave out the source video's sound.")] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Film an actor again: an orbit, a camera path, or every camera of a rig."""
    report = Report(out)
    with notices(), progress_bars() as progress:
        result = flex4d.render(
            actor,
            out,
            rig=rig,
            camera_path=camera_path,
            scene=scenes.from_options(scene, scene_position, scene_yaw, scene_scale, scene_up),
            size=None if size is None else _size(size),
            fps=fps,
            start=start,
            end=end,
            speed=speed,
            freeze=freeze,
            background=background,
            mute=mute,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    contents = f"{result.frames} frames at {result.fps:.5g} a second" if result.frames > 1 else f"{result.frames} frame"
    if rig:
        contents += f" from {result.cameras} cameras"
    elif result.has_sound:
        contents += ", with sound"
    report.show(contents, *result.notes)


def _size(text: str) -> tuple[int, int]:
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise InputError(f"--size takes a side or a width and height, as 512 or 1920x1080, not {text!r}.")
    return int(sides[0]), int(sides[-1])
