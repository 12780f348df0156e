"""The options and the summary that the small networks' training commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from flex4d.cli.display import say, show_table

Steps = Annotated[int, Option(help="Optimiser steps.")]
Batch = Annotated[int, Option(help="Examples in a step.")]
Minutes = Annotated[float | None, Option(min=0, help="Stop after this long; run again to go on.")]
FinishIn = Annotated[float | None, Option(min=0.01, help="Minutes to finish in, with fewer steps if need be.")]
Workers = Annotated[int, Option(min=0, help="Processes that draw the examples; 0 draws them in this one.")]


def show_result(scores: dict[str, float] | None, out: Path) -> None:
    if scores is None:
        say("Stopped at the time limit. Run the same command to go on.")
        return
    show_table(("On held-out subjects", "Mean"), scores.items())
    say(f"Wrote the weights to {out / 'model'}")
