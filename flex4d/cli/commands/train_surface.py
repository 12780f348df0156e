from pathlib import Path
from typing import Annotated

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say, show_table


def train_surface(
    out: options.Out,
    examples: Annotated[int, Option(help="Pictures to train on; each takes up to 220 kB of memory.")] = 12_000,
    steps: Annotated[int, Option(help="Optimiser steps.")] = 4800,
    batch: Annotated[int, Option(help="Pictures in a step.")] = 16,
    motion: Annotated[Path | None, Option(help="A folder of BVH files, to add to the procedural poses.")] = None,
    start_from: Annotated[Path | None, Option(help="Weights to go on from, rather than random ones.")] = None,
    minutes: Annotated[float | None, Option(min=0, help="Stop after this long; run again to go on.")] = None,
    finish_in: Annotated[
        float | None, Option(min=0.01, help="Minutes to finish in, with fewer steps if need be.")
    ] = None,
    workers: Annotated[int, Option(min=0, help="Processes that draw the pictures; 0 draws them in this one.")] = 0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train the proxy generator's surface network on synthetic people."""
    from flex4d.training import surface

    with progress_bars() as progress:
        scores = surface.train_surface(
            out,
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
    if scores is None:
        say("Stopped at the time limit. Run the same command to go on.")
        return
    show_table(("On held-out people", "Mean"), scores.items())
    say(f"Wrote the weights to {out / 'model'}")
