from typer import Context

from flex4d.cli import options as o
from flex4d.cli.stages import run_stage
from flex4d.cli.summary import Report


def fit(
    context: Context,
    source: o.Views,
    out: o.Out,
    refs: o.Refs = None,
    start: o.Start = None,
    end: o.End = None,
    fps: o.Fps = None,
    quality: o.Quality = "standard",
    device: o.Device = "auto",
    seed: o.Seed = 0,
    sh_degree: o.ShDegree = None,
    overwrite: o.Overwrite = False,
    subject: o.Subject = None,
) -> None:
    """Fit an actor to a views folder or another tool's multi-view capture."""
    run_stage("fit", context.params, Report.show_actor)
