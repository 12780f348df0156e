"""The generate stage: reference views to a whole rig."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flex4d.calibration.placement import locate_subject
from flex4d.cameras import Camera, Rig, convergence
from flex4d.cameras.camera import azimuth_of
from flex4d.errors import InputError
from flex4d.generation.protocol import Generator, Job
from flex4d.matting.classify import classified
from flex4d.runtime.distributed import barrier, main_process_only, shard
from flex4d.runtime.hub import DETECTOR, FEATURES, model_revision
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import Needs, picture_bytes
from flex4d.settings import DiffusionSettings, GeneratorName, Quality, for_quality
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.views import Views, ViewsWriter
from flex4d.views.provenance import keep_source
from flex4d.views.rigs import rig_cameras

_MEMORY_BYTES = 0.5e9
_POINTS_BYTES = 1e6  # of one frame
_PROXY_SECONDS: dict[Quality, float] = {"draft": 0.35, "standard": 0.75, "high": 2.5}  # for each frame


def pick_generator(
    name: GeneratorName | None = None, diffusion: DiffusionSettings = DiffusionSettings(), meshes: bool = False
) -> Generator:
    """The paper's model if there is a checkpoint, otherwise the proxy. Never one in place of the other."""
    if name == "diffusion" or (name is None and diffusion.checkpoint is not None):
        if meshes:
            raise InputError("--meshes needs the proxy generator; the diffusion model makes no surface. Leave one out.")
        from flex4d.generation.diffusion import DiffusionGenerator

        return DiffusionGenerator(diffusion)
    given = [field for field, value in vars(diffusion).items() if value != getattr(DiffusionSettings, field)]
    if given:
        option = given[0].replace("_", "-")
        raise InputError(
            f"--{option} belongs to the diffusion generator. Leave it out, or use that generator with a --checkpoint."
        )
    from flex4d.generation.proxy import ProxyGenerator

    return ProxyGenerator(meshes=meshes)


@dataclass(frozen=True)
class GenerateStage:
    rig: Rig | Views
    generator: Generator
    backdrop: Views
    """The footage from which the references were cut, for a generator that keeps the background."""
    quality: Quality
    device: torch.device
    seed: int

    name = "generate"
    kind = "views"

    def key(self, views: Views) -> Key:
        backdrop = self.backdrop.fingerprint() if self.generator.keeps_background else None
        job = fingerprint(self.name, _rig_key(self.rig), self.generator, backdrop, self.quality, self.seed)
        return Key(job, fingerprint(code_digest(__name__), *map(model_revision, (DETECTOR, FEATURES))))

    def needs(self, views: Views) -> Needs:
        self.generator.check(len(views.labels), len(self.rig.labels), len(views), self.device)
        # The subject is smaller in generated pictures than in filmed ones.
        frame_bytes = picture_bytes(rig_cameras(self.rig)) / 2 + _POINTS_BYTES
        frame_seconds = for_quality(_PROXY_SECONDS, self.quality) if self.generator.name == "proxy" else math.inf
        return Needs(picture_bytes(views.cameras) + len(views) * frame_bytes, _MEMORY_BYTES, len(views) * frame_seconds)

    def is_edit(self, path: Path) -> bool:
        return False

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        references = classified(views, self.device, progress)
        job, cameras, real = _plan(references, self.rig, output.scratch, self.device, self.quality, self.seed)
        if self.generator.keeps_background:
            job = replace(job, references=_with_backdrop(references, self.backdrop))
        writer = ViewsWriter(output.work, cameras, views.times, views.fps)
        method = self.generator.generate(job, writer, progress)
        frames = shard(range(len(views)))
        for label, reference in real.items():
            job.references.tracks[reference].each(partial(writer.write, label), frames)
        barrier()
        with main_process_only() as is_main:
            if is_main:
                origin = keep_source(references, output.work).but(generator=self.generator.name, method=method)
                if isinstance(self.rig, Views):  # such as that its units were converted
                    origin = origin.but(*(f"The rig: {n}" for n in self.rig.origin.notes if n not in origin.notes))
                aside = [label for label in real if label not in self.rig.labels]
                writer.finish(origin, generated=job.targets, aside=aside)


def _rig_key(rig: Rig | Views) -> str:
    if isinstance(rig, Rig):
        return rig.model_dump_json()
    cameras = {label: np.array([camera.numbers for camera in track]).tobytes() for label, track in rig.cameras.items()}
    return fingerprint(cameras, list(rig.times), rig.origin.start)


def _plan(
    references: Views, rig: Rig | Views, scratch: Path, device: torch.device, quality: Quality, seed: int
) -> tuple[Job, dict[str, Sequence[Camera]], dict[str, str]]:
    """The job, every camera of the output, and for those that are real, the reference that fills each."""
    times = [references.origin.start + time for time in references.times]
    if isinstance(rig, Rig):
        fixed = [entry.camera() for entry in rig.cameras]
    else:
        fixed = [track[0] for track in rig.cameras_at(times[:1]).values()]
    centres, reach = locate_subject(references, convergence(fixed) if fixed else None)
    front = azimuth_of(references.camera(references.labels[0], 0).position, centres[0])
    cameras = rig_cameras(rig, times, centres, reach, front)
    real = {}
    for reference, own in references.cameras.items():
        label = next((label for label, track in cameras.items() if _same_cameras(track, own)), reference)
        while label in real or (label in cameras and not _same_cameras(cameras[label], own)):
            label = f"reference-{label}"
        cameras[label] = own
        real[label] = reference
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


def _same_cameras(a: Sequence[Camera], b: Sequence[Camera]) -> bool:
    return all(np.allclose(one.numbers, other.numbers, atol=1e-6) for one, other in zip(a, b, strict=True))


def _with_backdrop(matted: Views, source: Views) -> Views:
    """The source's whole pictures, with the cameras that matting found."""
    tracks = {label: replace(source.tracks[label], cameras=cameras) for label, cameras in matted.cameras.items()}
    return replace(matted, tracks=tracks)
