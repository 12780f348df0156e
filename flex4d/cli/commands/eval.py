import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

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
    from flex4d.evaluation import evaluate

    with progress_bars() as progress:
        result = evaluate(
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
        (label, *("-" if value is None else f"{value:.{3 if 'psnr' in name else 4}f}" for name, value in row.items()))
        for label, row in (*result.views.items(), ("Mean", result.mean))
    ]
    show_table(("Camera", *result.mean), rows)
    say(f"Scored {result.pictures} pictures.", *result.notes, *([f"Wrote {plot}"] if plot else []))
