from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import flex4d
from flex4d.cli import options, scenes
from flex4d.cli.display import notices, progress_bars
from flex4d.cli.summary import Report
from flex4d.errors import InputError

if TYPE_CHECKING:
    from flex4d.rendering.ensemble import Place

_AIM = "Aiming the camera"
_PLACES = "Placing the actors (give an option once for each, in their order)"
_AUTO = "auto"


def render(
    actors: Annotated[list[Path], Argument(metavar="ACTOR...", help="One or more actor folders.")],
    out: Annotated[Path, Option(help="A .mp4, .gif, .webm, .mov or .png, or a folder for PNG frames or views.")],
    rig: Annotated[str | None, Option(help="Write a views folder for a rig's name or file, views, or source.")] = None,
    camera_path: Annotated[
        Path | None, Option(help="Follow a nerfstudio camera_path.json instead of orbiting.")
    ] = None,
    camera: Annotated[
        str | None, Option(metavar="source|orbit", help="Film through the first actor's real camera, or orbit.")
    ] = None,
    azimuth: Annotated[
        float | None,
        Option(metavar="DEG", help="Film from this side: 0 is the front, 180 the back.", rich_help_panel=_AIM),
    ] = None,
    pitch: Annotated[
        float | None, Option(metavar="DEG", help="Above level: 10, or 0 in a close-up.", rich_help_panel=_AIM)
    ] = None,
    look_at: Annotated[
        str | None,
        Option(metavar="JOINT|X,Y,Z", help="A joint for a close-up, such as head, or a point.", rich_help_panel=_AIM),
    ] = None,
    distance: Annotated[
        float | None, Option(metavar="METRES", help="How far the camera stands from that.", rich_help_panel=_AIM)
    ] = None,
    position: Annotated[
        list[str] | None,
        Option(metavar="X,Y,Z|auto", help="Metres, with +Z up. By default they form a row.", rich_help_panel=_PLACES),
    ] = None,
    yaw: Annotated[
        list[float] | None, Option(metavar="DEG", help="Its turn, anticlockwise from above.", rich_help_panel=_PLACES)
    ] = None,
    scale: Annotated[
        list[float] | None, Option(metavar="FACTOR", help="Its size; 1 is as filmed.", rich_help_panel=_PLACES)
    ] = None,
    offset: Annotated[
        list[float] | None, Option(metavar="SECONDS", help="How far into its clip it starts.", rich_help_panel=_PLACES)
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
    background: Annotated[
        str | None, Option(help="A colour, as black or #20242a, or source for the video that was lifted.")
    ] = None,
    source: Annotated[Path | None, Option(help="The footage for --background source, if it is not found.")] = None,
    shadow: Annotated[bool, Option("--shadow", help="Cast a soft contact shadow on the floor.")] = False,
    depth: Annotated[Path | None, Option(help="A folder for each frame's depth in metres, as OpenEXR.")] = None,
    mute: Annotated[bool, Option("--mute", help="Leave out the source video's sound.")] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Film actors again: an orbit, a close-up, the real camera, a camera path, or a rig."""
    report = Report(out)
    with notices(), progress_bars() as progress:
        result = flex4d.render(
            actors,
            out,
            places=_places(len(actors), position=position, yaw=yaw, scale=scale, offset=offset),
            rig=rig,
            camera_path=camera_path,
            camera=camera,
            azimuth=azimuth,
            pitch=pitch,
            distance=distance,
            look_at=scenes.point(look_at, "--look-at") if look_at and "," in look_at else look_at,
            scene=scenes.from_options(scene, scene_position, scene_yaw, scene_scale, scene_up),
            size=None if size is None else _size(size),
            fps=fps,
            start=start,
            end=end,
            speed=speed,
            freeze=freeze,
            background=background,
            source=source,
            shadow=shadow,
            depth=depth,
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
    report.show(contents, *([f"Depth is in {depth}."] if depth else []), *result.notes)


def _places(count: int, **values: list[Any] | None) -> list[Place]:
    """From each field's values, in the actors' order."""
    from flex4d.rendering.ensemble import Place

    given = {name: own for name, own in values.items() if own}
    for name, own in given.items():
        if len(own) != count:
            raise InputError(f"There are {count} actor(s) and {len(own)} --{name}. Give one for each, in their order.")
    if "position" in given:
        given["position"] = [None if text == _AUTO else scenes.point(text, "--position") for text in given["position"]]
    return [Place(**{name: own[index] for name, own in given.items()}) for index in range(count)]


def _size(text: str) -> tuple[int, int]:
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise InputError(f"--size takes a side or a width and height, as 512 or 1920x1080, not {text!r}.")
    return int(sides[0]), int(sides[-1])
