from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from flex4d.cli.display import progress_bars, say


def caption(
    data: Annotated[Path, Argument(metavar="DATA", help="A capture, or a folder of them.")],
    base_url: Annotated[str, Option(help="An OpenAI-compatible endpoint, as http://localhost:11434/v1.")],
    model: Annotated[str, Option(help="The vision model's name at that endpoint.")],
    subject: Annotated[Literal["person", "animal"] | None, Option(help="An animal's behaviour is told too.")] = None,
    window: Annotated[int | None, Option(min=1, help="Frames to a caption; by default the paper's.")] = None,
    samples: Annotated[int, Option(min=1, max=64, help="Moments shown from each window.")] = 4,
    workers: Annotated[int, Option(min=1, max=64, help="Requests at a time.")] = 4,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace captions that this model did not write.")] = False,
) -> None:
    """Caption captures for training with a vision model. Its key is read from FLEX4D_API_KEY."""
    from flex4d.training import captions

    with progress_bars() as progress:
        result = captions.caption(
            data,
            base_url=base_url,
            model=model,
            subject=subject,
            window=window,
            samples=samples,
            workers=workers,
            overwrite=overwrite,
            progress=progress,
        )
    say(f"Wrote {result.written} new captions into the captions.json of {len(result.captures)} captures under {data}.")
