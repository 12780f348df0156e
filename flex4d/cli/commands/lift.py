import flex4d
from flex4d.cli import options
from flex4d.cli.generator_options import MakeGenerator, with_generator_options
from flex4d.cli.option_groups import MakeMatting, with_matting_options
from flex4d.cli.summary import reporting


@with_generator_options
@with_matting_options
def lift(
    make_matting: MakeMatting,
    make_generator: MakeGenerator,
    source: options.Input,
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
) -> None:
    """Turn a video into an actor: matte, generate, fit and export."""
    footage = flex4d.open_views(source, refs=options.labels(refs), start=start, end=end, fps=fps)
    cameras = flex4d.open_rig(rig)
    matting = make_matting()
    generator = make_generator()
    with reporting(out) as (report, progress):
        actor = flex4d.lift(
            footage,
            out,
            rig=cameras,
            generator=generator,
            matting=matting,
            quality=quality,
            sh_degree=sh_degree,
            device=device,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    if report:
        report.show_actor(actor)
