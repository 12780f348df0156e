import flex4d
from flex4d.cli import options
from flex4d.cli.summary import reporting


def fit(
    source: options.Views,
    out: options.Out,
    quality: options.Quality = "standard",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    subject: options.Subject = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    refs: options.Refs = None,
    sh_degree: options.ShDegree = None,
    formats: options.Formats = "ply,splat",
) -> None:
    """Fit an actor to a views folder or another tool's multi-view capture."""
    views = flex4d.open_views(source, refs=options.labels(refs), start=start, end=end, fps=fps)
    with reporting(out) as (report, progress):
        actor = flex4d.fit(
            views,
            out,
            quality=quality,
            sh_degree=sh_degree,
            formats=options.formats(formats),
            subject=subject,
            device=device,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    if report:
        report.show_actor(actor)
