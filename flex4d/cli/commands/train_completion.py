from typing import Annotated

from typer import Option

from flex4d.cli import options, training
from flex4d.cli.display import progress_bars


def train_completion(
    out: options.Out,
    examples: Annotated[int, Option(help="Atlases to train on; each takes 150 kB of memory and of disk.")] = 1600,
    steps: training.Steps = 2200,
    batch: training.Batch = 8,
    minutes: training.Minutes = None,
    finish_in: training.FinishIn = None,
    workers: training.Workers = 0,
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
    training.show_result(scores, out)
