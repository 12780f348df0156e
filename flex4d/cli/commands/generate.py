from typer import Context

from flex4d.cli import options as o
from flex4d.cli.stages import run_stage
from flex4d.cli.summary import Report


def generate(
    context: Context,
    source: o.Input,
    out: o.Out,
    rig: o.Rig = "ring48",
    refs: o.Refs = None,
    start: o.Start = None,
    end: o.End = None,
    fps: o.Fps = None,
    quality: o.Quality = "standard",
    device: o.Device = "auto",
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    subject: o.Subject = None,
    mask: o.Mask = None,
    height: o.Height = None,
    moving_camera: o.MovingCamera = False,
    generator: o.Generator = None,
    meshes: o.Meshes = False,
    checkpoint: o.Checkpoint = None,
    prompt: o.Prompt = "",
    sampler: o.Sampler = "fast",
    steps: o.Steps = None,
    guidance: o.Guidance = None,
    chunk: o.Chunk = None,
    overlap: o.Overlap = None,
    keep_background: o.KeepBackground = False,
) -> None:
    """Generate synchronised views all round the subject."""
    run_stage("generate", context.params, Report.show_views)
