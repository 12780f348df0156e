import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import flex4d
from flex4d.cli import options
from flex4d.cli.display import progress_bars, say, show_table


def eval(
    guess: Annotated[Path, Argument(metavar="GUESS", help="The generated or rendered views.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="The true views, with alpha or masks.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    skip: Annotated[str | None, Option(help="Cameras to leave out, as 01,25. Copied references always are.")] = None,
    plot: Annotated[Path | None, Option(help="Also draw each view's scores into this .png, .svg or .pdf.")] = None,
    lpips: Annotated[Literal["auto", "all", "none"], Option(help="auto: all on a GPU, a sample on a CPU.")] = "auto",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    device: options.Device = "auto",
) -> None:
    """Score views against the truth: PSNR, SSIM, LPIPS and silhouette IoU."""
    with progress_bars() as progress:
        result = flex4d.evaluate(
            guess,
            truth,
            skip=options.labels(skip or None) or (),
            start=start,
            end=end,
            fps=fps,
            lpips=lpips,
            plot=plot,
            device=device,
            progress=progress,
        )
    if as_json:
        say(json.dumps(result.as_json(), indent=1))
        return
    rows = [
        (label, *(_cell(metric, value) for metric, value in row.items()))
        for label, row in (*result.views.items(), ("Mean", result.mean))
    ]
    show_table(("Camera", *result.mean), rows)
    say(f"Scored {result.pictures} pictures.", *result.notes)
    if plot:
        say(f"Wrote {plot}")


def _cell(metric: str, value: float | None) -> str:
    decimals = 3 if "psnr" in metric else 4
    return "-" if value is None else f"{value:.{decimals}f}"
