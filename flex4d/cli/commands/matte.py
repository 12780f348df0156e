from typer import Context

from flex4d.cli import options as o
from flex4d.cli.stages import run_stage
from flex4d.cli.summary import Report


def matte(
    context: Context,
    source: o.Input,
    out: o.Out,
    refs: o.Refs = None,
    start: o.Start = None,
    end: o.End = None,
    fps: o.Fps = None,
    subject: o.Subject = None,
    mask: o.Mask = None,
    height: o.Height = None,
    moving_camera: o.MovingCamera = False,
    quality: o.Quality = "standard",
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Cut the subject out, and write a views folder with alpha."""
    run_stage("matte", context.params, Report.show_views)
