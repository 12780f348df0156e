import flex4d
from flex4d.cli import options
from flex4d.cli.option_groups import MakeMatting, with_matting_options
from flex4d.cli.summary import reporting


@with_matting_options
def matte(
    make_matting: MakeMatting,
    source: options.Input,
    out: options.Out,
    quality: options.Quality = "standard",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    refs: options.Refs = None,
) -> None:
    """Cut the subject out, and write a views folder with alpha."""
    footage = flex4d.open_views(source, refs=options.labels(refs), start=start, end=end, fps=fps)
    matting = make_matting()
    with reporting(out) as (report, progress):
        views = flex4d.matte(
            footage, out, matting=matting, quality=quality, device=device, overwrite=overwrite, progress=progress
        )
    if report:
        report.show_views(views)
