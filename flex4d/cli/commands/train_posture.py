from pathlib import Path
from typing import Annotated

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say


def train_posture(
    motion: Annotated[Path, Option(help="A folder of BVH files of people.")],
    out: options.Out,
    seed: options.Seed = 0,
) -> None:
    """Learn the body fit's prior over postures from motion captures."""
    from flex4d.training import posture

    with progress_bars() as progress:
        path = posture.train_posture(motion, out, seed=seed, progress=progress)
    say(f"Wrote the prior to {path}")
