import flex4d
from flex4d.cli import options
from flex4d.cli.summary import reporting
from flex4d.settings import MatteSettings


def matte(
    source: options.Input,
    out: options.Out,
    quality: options.Quality = "standard",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    subject: options.Subject = None,
    add: options.Add = None,
    remove: options.Remove = None,
    mask: options.Mask = None,
    height: options.Height = None,
    focal: options.Focal = None,
    moving_camera: options.MovingCamera = False,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    refs: options.Refs = None,
) -> None:
    """Cut the subject out, and write a views folder with alpha."""
    footage = flex4d.open_views(source, refs=options.labels(refs), start=start, end=end, fps=fps)
    matting = MatteSettings(
        subject=subject,
        add=add or (),
        remove=remove or (),
        mask=mask,
        height=height,
        focal=focal,
        moving_camera=moving_camera,
    )
    with reporting(out) as (report, progress):
        views = flex4d.matte(
            footage, out, matting=matting, quality=quality, device=device, overwrite=overwrite, progress=progress
        )
    if report:
        report.show_views(views)
