"""The public functions that make views and actors. Each chains some of the stages."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from flex4d.animation.animated import Edit, animated_views
from flex4d.animation.sources import source_file
from flex4d.errors import InputError
from flex4d.first_run import warming_caches
from flex4d.fitting.plan import pick_plan
from flex4d.fitting.stage import FitStage, checked_formats, is_derived
from flex4d.generation.protocol import Generator
from flex4d.generation.stage import GenerateStage, pick_generator
from flex4d.matting.stage import MatteStage, masked
from flex4d.runtime.devices import gpu_note, pick_device
from flex4d.runtime.progress import Progress, notify, silent
from flex4d.settings import SEQUENCE_FORMATS, MatteSettings, Quality
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.raster.device import device_note, pick_raster_device
from flex4d.stages import Stage, run_stages
from flex4d.views import Source, Views, open_views
from flex4d.views.rigs import RigSource, open_rig


def lift(
    source: Source,
    out: str | Path,
    *,
    rig: RigSource = "ring48",
    generator: Generator | None = None,
    matting: MatteSettings = MatteSettings(),
    quality: Quality = "standard",
    sh_degree: int | None = None,
    formats: Sequence[str] = SEQUENCE_FORMATS,
    keep_views: bool = False,
    device: str | torch.device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Actor:
    """Turn a video, pictures or a few calibrated cameras into an actor folder.

    To lift part of a clip, pass `open_views(path, start=..., end=..., fps=...)` as the source. `formats` are those
    of the sequences beside the model. The proxy's views are stored only with `keep_views`.
    """
    footage = open_views(source)
    views = masked(footage, matting)
    rig = open_rig(rig)
    if len(rig.labels) < 2:
        raise InputError("The rig has one camera, and an actor needs views from all round. Use one such as ring48.")
    generator = generator or pick_generator()
    matte_stage = MatteStage(matting, quality, pick_device(device))
    keep_views = keep_views or generator.name != "proxy"
    generate_stage = GenerateStage(rig, generator, footage, quality, pick_device(device), seed, keep_views)
    recorded = {"cameras": len(rig.labels), "generator": repr(generator)}
    fit_stage = _fit_stage(quality, sh_degree, device, seed, recorded, formats, progress)
    earlier: dict[str, Stage] = {"input": matte_stage, "views": generate_stage}
    keep = list(earlier) if keep_views else ["input"]
    with warming_caches(views):
        run_stages(
            views,
            earlier,
            fit_stage,
            Path(out),
            keep=keep,
            is_derived=is_derived,
            overwrite=overwrite,
            progress=progress,
        )
    return Actor(out)


def matte(
    source: Source,
    out: str | Path,
    *,
    matting: MatteSettings = MatteSettings(),
    quality: Quality = "standard",
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Views:
    """Cut the subject out, and write a views folder. Input with alpha keeps it. A plain video gets a camera."""
    views = masked(open_views(source), matting)
    notify(gpu_note(device))
    stage = MatteStage(matting, quality, pick_device(device))
    run_stages(views, {}, stage, Path(out), overwrite=overwrite, progress=progress)
    return open_views(out)


def generate(
    source: Source,
    out: str | Path,
    *,
    rig: RigSource = "ring48",
    generator: Generator | None = None,
    matting: MatteSettings = MatteSettings(),
    backdrop: Views | None = None,
    quality: Quality = "standard",
    device: str | torch.device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Views:
    """Write a views folder of the rig's cameras, with the references beside them. Mattes the source if it must.

    For a generator that keeps the background, `backdrop` is the footage from which a matted source was cut.
    """
    footage = open_views(source)
    views = masked(footage, matting)
    generator = generator or pick_generator()
    notify(gpu_note(device))
    stage = GenerateStage(open_rig(rig), generator, backdrop or footage, quality, pick_device(device), seed)
    earlier = _matte_if_needed(views, matting, quality, device)
    run_stages(views, earlier, stage, Path(out), overwrite=overwrite, progress=progress)
    return open_views(out)


def fit(
    source: Source,
    out: str | Path,
    *,
    quality: Quality = "standard",
    sh_degree: int | None = None,
    formats: Sequence[str] = SEQUENCE_FORMATS,
    subject: str | Sequence[str] | None = None,
    device: str | torch.device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Actor:
    """Fit an actor to two or more calibrated cameras, and write its folder. Views without alpha are matted first."""
    views = open_views(source)
    if not views.calibrated or len(views.labels) < 2:
        raise InputError("A fit needs two or more calibrated cameras. For one video, use `flex4d lift`.")
    matting = MatteSettings(subject=subject)
    views = masked(views, matting)
    stage = _fit_stage(quality, sh_degree, device, seed, {}, formats, progress)
    earlier = _matte_if_needed(views, matting, quality, device)
    run_stages(views, earlier, stage, Path(out), overwrite=overwrite, progress=progress)
    return Actor(out)


def animate(
    actor: ActorSource,
    out: str | Path,
    *,
    motion: ActorSource,
    in_place: bool = False,
    loop: bool = False,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    formats: Sequence[str] = SEQUENCE_FORMATS,
    quality: Quality = "standard",
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Actor:
    """Write an actor in which this one's avatar performs the `motion` of a BVH file or of another actor.

    `start` and `end` are seconds into that motion. `in_place` takes out its travel, and `loop` blends its end into its
    start. `formats` are those of the sequences that are written beside the model.
    """
    actor = open_actor(actor)
    edit = Edit(start, end, fps, in_place, loop)
    with tempfile.TemporaryDirectory(prefix="flex4d-animate-") as folder:
        views = animated_views(actor, motion, edit, Path(folder))
        stage = _fit_stage(quality, None, device, 0, asdict(edit), formats, progress)
        reads = [actor.path, source_file(motion)]
        run_stages(views, {}, stage, Path(out), reads=reads, overwrite=overwrite, progress=progress)
    return Actor(out)


def _matte_if_needed(
    views: Views, matting: MatteSettings, quality: Quality, device: str | torch.device
) -> dict[str, MatteStage]:
    is_ready = views.has_alpha and views.calibrated
    return {} if is_ready else {"matte": MatteStage(matting, quality, pick_device(device))}


def _fit_stage(
    quality: Quality,
    sh_degree: int | None,
    device: str | torch.device,
    seed: int,
    recorded: dict[str, object],
    formats: Sequence[str],
    progress: Progress,
) -> FitStage:
    formats = checked_formats(formats)
    notify(device_note(device, progress))
    raster_device = pick_raster_device(device, progress)
    plan = pick_plan(quality, sh_degree, raster_device)
    return FitStage(plan, quality, raster_device, seed, recorded, formats, sh_degree is not None)
