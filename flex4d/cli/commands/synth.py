from pathlib import Path
from typing import Annotated

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say


def synth(
    out: options.Out,
    kind: Annotated[str, Option(help="person, animal for a mix of species, or a species such as dog.")] = "person",
    subjects: Annotated[int, Option(help="How many subjects. Raise it to add to the same folder.")] = 1,
    frames: Annotated[int, Option(help="Frames of each subject.")] = 30,
    seed: options.Seed = 0,
    fps: Annotated[float, Option(parser=options.rate, metavar="RATE", help="Frames a second.")] = 15,
    size: Annotated[int | None, Option(help="The pictures' height; by default the rig's, or 512.")] = None,
    rig: Annotated[str | None, Option(help="A rig's name, a rig file or a views folder; ring8 by default.")] = None,
    cameras: Annotated[int | None, Option(help="Instead of a rig: this many random cameras for each subject.")] = None,
    motion: Annotated[Path | None, Option(help="A folder of BVH files; by default motion is procedural.")] = None,
    backdrop: Annotated[bool, Option(help="Keep a room in the colour of the transparent pixels.")] = True,
    maps: Annotated[bool, Option("--maps", help="Also write each pixel's depth, rest position and part.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Film synthetic people or animals for training: one views folder each, with a caption."""
    import flex4d.training.synth

    with progress_bars() as progress:
        folders = flex4d.training.synth.synth(
            out,
            kind=kind,
            subjects=subjects,
            frames=frames,
            seed=seed,
            fps=fps,
            size=size,
            rig=rig,
            cameras=cameras,
            motion=motion,
            backdrop=backdrop,
            maps=maps,
            overwrite=overwrite,
            progress=progress,
        )
    say(f"Wrote {len(folders)} views folder{'s' * (len(folders) > 1)} under {out}, from {folders[0].name} on.")
