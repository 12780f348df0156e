from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flex4d.cli.display import say, show_table
from flex4d.errors import InputError


def rig(
    name: Annotated[str | None, Argument(metavar="[RIG]", help="A rig's name, a rig file or a views folder.")] = None,
    out: Annotated[Path | None, Option("--out", "--glb", help="Also draw the cameras into this .glb file.")] = None,
) -> None:
    """List the rigs, or show one rig's cameras."""
    from flex4d.cameras import load_rig, rig_names

    if out and (not name or out.suffix.lower() != ".glb"):
        raise InputError("Name a rig and a .glb file, as in `flex4d rig ring48 --out ring48.glb`.")
    if not name:
        rigs = {name: load_rig(name) for name in rig_names()}
        show_table(("Rig", "Cameras", "Layout"), [(name, len(r.labels), r.description) for name, r in rigs.items()])
        return

    from flex4d.cameras.camera import angles_of
    from flex4d.views.rigs import open_rig, rig_cameras

    cameras = {label: frames[0] for label, frames in rig_cameras(open_rig(name)).items()}
    rows = []
    for label, camera in cameras.items():
        numbers = (*camera.position, *angles_of(camera))
        cells = [f"{round(number, 2) + 0:g}" for number in numbers]  # adding 0 turns -0 into 0
        rows.append((label, *cells, f"{camera.width}×{camera.height}"))
    show_table(("Camera", "x", "y", "z", "Azimuth", "Pitch", "Field of view", "Size"), rows)
    if out:
        from flex4d.cameras.frusta import write_frusta

        write_frusta(cameras, out)
        say(f"Wrote {out}")
