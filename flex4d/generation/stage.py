"""The generate stage: reference views to a whole rig."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flex4d.cameras import Camera, Rig, convergence
from flex4d.cameras.camera import azimuth_of
from flex4d.devices import pick_device
from flex4d.errors import InputError
from flex4d.generation.protocol import Generator, Job
from flex4d.matting.placement import locate_subject
from flex4d.matting.stage import masked, matte, matte_key
from flex4d.outputs import fingerprint, output_folder
from flex4d.progress import Progress, silent
from flex4d.resources import check_disk, picture_bytes
from flex4d.settings import DiffusionSettings, GeneratorName, MatteSettings, Quality
from flex4d.team import alone, my_share, wait
from flex4d.views import Source, Views, ViewsWriter, open_views
from flex4d.views.rigs import RigSource, open_rig, rig_cameras


def pick_generator(
    name: GeneratorName | None = None, diffusion: DiffusionSettings = DiffusionSettings(), meshes: bool = False
) -> Generator:
    """The paper's model if there is a checkpoint, otherwise the proxy. Never one in place of the other."""
    if name == "diffusion" or (name is None and diffusion.checkpoint is not None):
        if meshes:
            raise InputError("--meshes needs the proxy generator; the diffusion model makes no surface. Leave one out.")
        from flex4d.generation.diffusion import DiffusionGenerator

        return DiffusionGenerator(diffusion)
    if given := [field for field, value in vars(diffusion).items() if value != getattr(DiffusionSettings, field)]:
        option = given[0].replace("_", "-")
        raise InputError(
            f"--{option} belongs to the diffusion generator. Leave it out, or use that generator with a --checkpoint."
        )
    from flex4d.generation.proxy import ProxyGenerator

    return ProxyGenerator(meshes=meshes)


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
    progress: Progress = silent,
) -> Views:
    """Write a views folder of the rig's cameras, with the references beside them. Mattes the source if it must.

    For a generator that keeps the background, `backdrop` is the footage from which a matted source was cut.
    """
    generator, rig, device, out = generator or pick_generator(), open_rig(rig), pick_device(device), Path(out)
    source = open_views(source)
    views = masked(source, matting)
    backdrop = (backdrop or source) if generator.keeps_background else None
    inputs = matte_key(views, matting, quality), backdrop and backdrop.fingerprint()
    key = fingerprint(inputs, rig_key(rig), generator, quality, seed)
    with output_folder(out, "views", key, reads=views.files) as output:
        if not output.finished:
            check_disk(out, rig_bytes(rig) * len(views))
            generator.check(len(views.labels), len(rig.labels), len(views), device)
            references = views
            if not (views.has_alpha and views.calibrated):
                references = matte(
                    source, output.scratch / "matte", matting=matting, quality=quality, device=device, progress=progress
                )
            job, cameras, real = _plan(references, rig, output.scratch, device, quality, seed)
            if backdrop:
                job = replace(job, references=_with_backdrop(references, backdrop))
            writer = ViewsWriter(output.work, cameras, views.times, views.fps)
            method = generator.generate(job, writer, progress)
            frames = my_share(range(len(views)))
            for label, reference in real.items():
                job.references.tracks[reference].each(partial(writer.write, label), frames)
            wait()
            origin = references.origin.but(generator=generator.name, method=method)
            with alone() as is_leader:
                if is_leader:
                    writer.finish(
                        origin, generated=job.targets, aside=[label for label in real if label not in rig.labels]
                    )
    return open_views(out)


def rig_key(rig: Rig | Views) -> str:
    if isinstance(rig, Rig):
        return rig.model_dump_json()
    cameras = {label: np.array([camera.numbers for camera in track]).tobytes() for label, track in rig.cameras.items()}
    return fingerprint(cameras, list(rig.times), rig.origin.start)


def rig_bytes(rig: Rig | Views) -> float:
    """An estimate of the disk that one frame of generated views takes."""
    return picture_bytes(rig_cameras(rig)) / 2 + 1e6  # the subject is small in these; the points take the rest


def _plan(
    references: Views, rig: Rig | Views, scratch: Path, device: torch.device, quality: Quality, seed: int
) -> tuple[Job, dict[str, Sequence[Camera]], dict[str, str]]:
    """The job, every camera of the output, and for those that are real, the reference that fills each."""
    times = [references.origin.start + time for time in references.times]
    fixed = (
        [r.camera() for r in rig.cameras]
        if isinstance(rig, Rig)
        else [c[0] for c in rig.cameras_at(times[:1]).values()]
    )
    centres, reach = locate_subject(references, convergence(fixed) if fixed else None)
    front = azimuth_of(references.camera(references.labels[0], 0).position, centres[0])
    cameras, real = rig_cameras(rig, times, centres, reach, front), {}
    for reference, own in references.cameras.items():
        label = next((label for label, track in cameras.items() if _same(track, own)), reference)
        while label in real or (label in cameras and not _same(cameras[label], own)):
            label = f"reference-{label}"
        cameras[label], real[label] = own, reference
    targets = {label: track for label, track in cameras.items() if label not in real}
    job = Job(
        references=references,
        targets=targets,
        centres=centres,
        reach=reach,
        scratch=scratch,
        device=device,
        quality=quality,
        seed=seed,
    )
    return job, cameras, real


def _same(a: Sequence[Camera], b: Sequence[Camera]) -> bool:
    return all(np.allclose(one.numbers, other.numbers, atol=1e-6) for one, other in zip(a, b, strict=True))


def _with_backdrop(matted: Views, source: Views) -> Views:
    """The source's whole pictures, with the cameras that matting found."""
    tracks = {label: replace(source.tracks[label], cameras=cameras) for label, cameras in matted.cameras.items()}
    return replace(matted, tracks=tracks)
