from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from flex4d.cli import options, training
from flex4d.cli.display import progress_bars


def train_surface(
    out: options.Out,
    kind: Annotated[Literal["person", "animal"], Option(help="Whose network to train.")] = "person",
    examples: Annotated[int, Option(help="Pictures to train on; each takes up to 220 kB of memory.")] = 12_000,
    steps: training.Steps = 4800,
    batch: training.Batch = 16,
    motion: Annotated[Path | None, Option(help="A folder of BVH files, to add to the procedural poses.")] = None,
    start_from: Annotated[Path | None, Option(help="Weights to go on from, rather than random ones.")] = None,
    minutes: training.Minutes = None,
    finish_in: training.FinishIn = None,
    workers: training.Workers = 0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train the proxy generator's surface network on synthetic people or animals."""
    from flex4d.training import surface

    with progress_bars() as progress:
        scores = surface.train_surface(
            out,
            kind=kind,
            examples=examples,
            steps=steps,
            batch=batch,
            motion=motion,
            start_from=start_from,
            minutes=minutes,
            finish_in=finish_in,
            workers=workers,
            seed=seed,
            device=device,
            progress=progress,
        )
    training.show_result(scores, out)
