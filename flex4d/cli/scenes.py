"""The options that place a scene, which `view`, `render` and `export` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from flex4d.errors import InputError

if TYPE_CHECKING:
    from flex4d.rendering.scene import Scene

File = Annotated[Path | None, Option("--scene", help="A .ply, .splat, .spz or SOG world to stand the actor in.")]
Position = Annotated[str, Option("--scene-position", help="X,Y,Z of the scene's origin, in metres with +Z up.")]
Yaw = Annotated[float, Option("--scene-yaw", help="Degrees to turn the scene, anticlockwise from above.")]
Scale = Annotated[float, Option("--scene-scale", help="Metres to one of the scene's units.")]
Up = Annotated[Literal["-y", "y", "z", "-z"] | None, Option("--scene-up", help="If the scene does not stand upright.")]
Background = Annotated[str | None, Option("--background", help="The backdrop's colour, as black or #20242a.")]
Offline = Annotated[bool, Option("--offline", help="Use a local copy of the player's libraries, fetched once by npm.")]
ORIGIN = "0,0,0"


def point(text: str, option: str) -> tuple[float, float, float]:
    try:
        x, y, z = map(float, text.split(","))
    except ValueError:
        raise InputError(f"{option} takes three numbers, as 0,1.5,-0.2, not {text!r}.") from None
    return x, y, z


def from_options(file: Path | None, position: str, yaw: float, scale: float, up: str | None) -> Scene | None:
    from flex4d.rendering.scene import Scene

    x, y, z = point(position, "--scene-position")
    if file is None and (x, y, z, yaw, scale, up) != (0, 0, 0, 0, 1, None):
        raise InputError("There is no scene to place. Name its file with --scene.")
    return Scene(file, (x, y, z), yaw, scale, up) if file else None
