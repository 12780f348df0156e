from typing import Annotated

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say, show_table


def train_completion(
    out: options.Out,
    examples: Annotated[int, Option(help="Atlases to train on; each takes 150 kB of memory and of disk.")] = 1600,
    steps: Annotated[int, Option(help="Optimiser steps.")] = 2600,
    batch: Annotated[int, Option(help="Atlases in a step.")] = 8,
    minutes: Annotated[float | None, Option(min=0, help="Stop after this long; run again to go on.")] = None,
    finish_in: Annotated[
        float | None, Option(min=0.01, help="Minutes to finish in, with fewer steps if need be.")
    ] = None,
    workers: Annotated[int, Option(min=0, help="Processes that draw the atlases; 0 draws them in this one.")] = 0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train the network that colours an avatar's unseen sides, on synthetic people."""
    from flex4d.training import completion

    with progress_bars() as progress:
        scores = completion.train_completion(
            out,
            examples=examples,
            steps=steps,
            batch=batch,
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
