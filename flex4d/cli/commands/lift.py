from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import flex4d
from flex4d.cli import options
from flex4d.cli.batch import run_each
from flex4d.cli.generator_options import MakeGenerator, with_generator_options
from flex4d.cli.option_groups import MakeMatting, with_matting_options
from flex4d.cli.summary import reporting
from flex4d.errors import InputError


@with_generator_options
@with_matting_options
def lift(
    make_matting: MakeMatting,
    make_generator: MakeGenerator,
    sources: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...",
            help="A video, a photo, a folder of pictures or a views folder. Each of several gets a folder in --out.",
        ),
    ],
    out: options.Out,
    rig: options.Rig = "ring48",
    quality: options.Quality = "standard",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    refs: options.Refs = None,
    sh_degree: options.ShDegree = None,
    formats: options.Formats = "ply,splat",
    keep_views: Annotated[bool, Option("--keep-views", help="Also store the proxy's views, in views/.")] = False,
) -> None:
    """Turn a video into an actor: matte, generate, fit and export."""
    matting = make_matting()
    if len(sources) > 1 and (matting.mask or matting.corrections):
        raise InputError("--mask, --add and --remove belong to one clip. Lift that one by itself.")
    cameras = flex4d.open_rig(rig)
    generator = cache(make_generator)

    def lift_one(source: Path, folder: Path) -> None:
        footage = flex4d.open_views(source, refs=options.labels(refs), start=start, end=end, fps=fps)
        chosen = generator()
        with reporting(folder) as (report, progress):
            actor = flex4d.lift(
                footage,
                folder,
                rig=cameras,
                generator=chosen,
                matting=matting,
                quality=quality,
                sh_degree=sh_degree,
                formats=options.formats(formats),
                keep_views=keep_views,
                device=device,
                seed=seed,
                overwrite=overwrite,
                progress=progress,
            )
        if report:
            report.show_actor(actor)

    if len(sources) == 1:
        return lift_one(sources[0], out)
    from flex4d.networks.layers import keeping_weights

    with keeping_weights():
        run_each(sources, out, lift_one)
