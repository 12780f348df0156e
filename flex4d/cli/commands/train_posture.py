from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say


def train_posture(
    out: options.Out,
    motion: Annotated[Path | None, Option(help="A folder of BVH files of people.")] = None,
    kind: Annotated[Literal["person", "animal"], Option(help="Animals' postures need no --motion.")] = "person",
    seed: options.Seed = 0,
) -> None:
    """Learn the body fit's prior over postures from motion captures, or from synthetic animals' gaits."""
    from flex4d.training import posture

    with progress_bars() as progress:
        path = posture.train_posture(motion, out, kind=kind, seed=seed, progress=progress)
    say(f"Wrote the prior to {path}")
