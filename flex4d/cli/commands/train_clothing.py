from typing import Annotated

from typer import Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say


def train_clothing(
    out: options.Out,
    people: Annotated[int, Option(help="How many synthetic people to learn from.")] = 1500,
    seed: options.Seed = 0,
) -> None:
    """Learn the avatar's prior over clothed shapes from synthetic people."""
    from flex4d.training import clothing

    with progress_bars() as progress:
        path = clothing.train_clothing(out, people=people, seed=seed, progress=progress)
    say(f"Wrote the prior to {path}")
