"""The generate stage: reference views to a whole rig."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from flex4d.calibration.placement import Extent
from flex4d.cameras import Camera, Rig, convergence
from flex4d.cameras.camera import azimuth_of
from flex4d.errors import InputError
from flex4d.generation.group import composite, enclosing, locate_subjects, zoomed_in
from flex4d.generation.protocol import Generator, Job
from flex4d.matting.classify import classified
from flex4d.runtime.distributed import barrier, main_process_only, shard
from flex4d.runtime.hub import DETECTOR, FEATURES, model_revision
from flex4d.runtime.progress import Progress, for_subject
from flex4d.runtime.resources import Needs, picture_bytes
from flex4d.settings import DiffusionSettings, GeneratorName, Quality, for_quality
from flex4d.storage.files import write_bytes
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.views import Views, ViewsWriter, open_views
from flex4d.views.folder import subject_folder
from flex4d.views.occlusion import with_occlusion
from flex4d.views.provenance import keep_source
from flex4d.views.rigs import rig_cameras

_MEMORY_BYTES = 0.8e9
_POINTS_BYTES = 1e6  # of one frame
_PROXY_SECONDS: dict[Quality, float] = {"draft": 0.35, "standard": 0.75, "high": 2.5}  # for each frame


def pick_generator(name: GeneratorName | None = None, diffusion: DiffusionSettings = DiffusionSettings()) -> Generator:
    """The paper's model if there is a checkpoint, otherwise the proxy. Never one in place of the other."""
    if name == "diffusion" or (name is None and diffusion.checkpoint is not None):
        from flex4d.generation.diffusion import DiffusionGenerator

        return DiffusionGenerator(diffusion)
    given = [field for field, value in vars(diffusion).items() if value != getattr(DiffusionSettings, field)]
    if given:
        option = given[0].replace("_", "-")
        raise InputError(
            f"--{option} belongs to the diffusion generator. Leave it out, or use that generator with a --checkpoint."
        )
    from flex4d.generation.proxy import ProxyGenerator

    return ProxyGenerator()


class _Layout(NamedTuple):
    cameras: dict[str, Sequence[Camera]]
    """All those of the output."""
    real: dict[str, str]
    """For those that are real, the reference that fills each."""
    following: list[str]
    """The labels of those that follow the subject, rather than stand where the user put them."""

    @property
    def targets(self) -> dict[str, Sequence[Camera]]:
        return {label: cameras for label, cameras in self.cameras.items() if label not in self.real}


@dataclass(frozen=True)
class GenerateStage:
    rig: Rig | Views
    generator: Generator
    backdrop: Views
    """The footage from which the references were cut, for a generator that keeps the background."""
    quality: Quality
    device: torch.device
    seed: int
    needs_pictures: bool = True
    """See `Job`."""

    name = "generate"
    kind = "views"

    def key(self, views: Views) -> Key:
        backdrop = self.backdrop.fingerprint() if self.generator.keeps_background else None
        settings = self.quality, self.seed, self.needs_pictures
        job = fingerprint(self.name, _rig_key(self.rig), self.generator, backdrop, *settings)
        return Key(job, fingerprint(code_digest(__name__), *map(model_revision, (DETECTOR, FEATURES))))

    def needs(self, views: Views) -> Needs:
        self.generator.check(len(views.labels), len(self.rig.labels), len(views), self.device)
        # The subject is smaller in generated pictures than in filmed ones.
        frame_bytes = picture_bytes(rig_cameras(self.rig)) / 2 + _POINTS_BYTES
        frame_seconds = for_quality(_PROXY_SECONDS, self.quality) if self.generator.name == "proxy" else math.inf
        count = len(self._subjects(views))
        folders = count + (count > 1)
        disk = folders * (
            picture_bytes(views.cameras) + len(views) * (frame_bytes if self.needs_pictures else _POINTS_BYTES)
        )
        return Needs(disk, _MEMORY_BYTES, count * len(views) * frame_seconds)

    def is_edit(self, path: Path) -> bool:
        return False

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        subjects = [classified(subject, self.device, progress) for subject in self._subjects(views)]
        extents = locate_subjects(subjects, _aim_of(self.rig, views))
        layout = _lay_out(self.rig, views, enclosing(extents))
        if len(subjects) == 1:
            self._generate(subjects[0], extents[0], layout, output, progress, is_alone=True)
            return
        generated = []
        for index, subject in enumerate(with_occlusion(subjects, [extent.centres for extent in extents])):
            zoomed = {label: zoomed_in(layout.cameras[label], extents[index]) for label in layout.following}
            own = layout._replace(cameras=layout.cameras | zoomed)
            nested = Output(False, subject_folder(output.work, index), subject_folder(output.scratch, index))
            nested.scratch.mkdir(parents=True, exist_ok=True)
            report = for_subject(progress, index, len(subjects))
            self._generate(subject, extents[index], own, nested, report, is_alone=False)
            generated.append(open_views(nested.work))
        writer = ViewsWriter(output.work, layout.cameras, views.times, views.fps)
        if self.needs_pictures:
            composite(generated, extents, layout.targets, writer, progress)
        else:  # the fit reads each subject's own
            writer.undrawn = set(layout.targets)
        main = generated[0].origin
        self._finish(writer, replace(views, origin=views.origin.but(subject=main.subject)), layout, main.method)

    def _subjects(self, views: Views) -> Sequence[Views]:
        """A whole scene is generated as one, whoever is in it."""
        return [views] if self.generator.keeps_background else views.subjects or [views]

    def _generate(
        self, references: Views, extent: Extent, layout: _Layout, output: Output, progress: Progress, *, is_alone: bool
    ) -> None:
        if self.generator.keeps_background:
            references = _with_backdrop(references, self.backdrop)
        job = Job(
            references=references,
            targets=layout.targets,
            centres=extent.centres,
            reach=extent.reach,
            scratch=output.scratch,
            device=self.device,
            quality=self.quality,
            seed=self.seed,
            is_alone=is_alone,
            needs_pictures=self.needs_pictures,
        )
        writer = ViewsWriter(output.work, layout.cameras, references.times, references.fps)
        self._finish(writer, references, layout, self.generator.generate(job, writer, progress))

    def _finish(self, writer: ViewsWriter, references: Views, layout: _Layout, method: str | None) -> None:
        """Add the real pictures to the generated ones, and make them a views folder."""
        frames = shard(range(len(references)))
        for label, reference in layout.real.items():
            track = references.tracks[reference]
            if self.needs_pictures:
                track.each(partial(writer.write, label), frames)
            else:  # only the fit reads them, and they are the matte stage's own files
                for frame in frames:
                    write_bytes(writer.path(label, frame), track.files[frame].read_bytes())
        barrier()
        with main_process_only() as is_main:
            if is_main:
                origin = keep_source(references, writer.folder).but(generator=self.generator.name, method=method)
                if isinstance(self.rig, Views):  # such as that its units were converted
                    origin = origin.but(*(f"The rig: {n}" for n in self.rig.origin.notes if n not in origin.notes))
                aside = [label for label in layout.real if label not in self.rig.labels]
                writer.finish(origin, generated=layout.targets, aside=aside)


def _rig_key(rig: Rig | Views) -> str:
    if isinstance(rig, Rig):
        return rig.model_dump_json()
    cameras = {label: np.array([camera.numbers for camera in track]).tobytes() for label, track in rig.cameras.items()}
    return fingerprint(cameras, list(rig.times), rig.origin.start)


def _aim_of(rig: Rig | Views, references: Views) -> np.ndarray | None:
    """Where the rig's fixed cameras converge at the start."""
    if isinstance(rig, Rig):
        fixed = [entry.camera() for entry in rig.cameras]
    else:
        fixed = [track[0] for track in rig.cameras_at([references.origin.start + references.times[0]]).values()]
    return convergence(fixed) if fixed else None


def _lay_out(rig: Rig | Views, references: Views, extent: Extent) -> _Layout:
    times = [references.origin.start + time for time in references.times]
    front = azimuth_of(references.camera(references.labels[0], 0).position, extent.centres[0])
    cameras = rig_cameras(rig, times, extent.centres, extent.reach, front)
    real = {}
    for reference, own in references.cameras.items():
        label = next((label for label, track in cameras.items() if _same_cameras(track, own)), reference)
        while label in real or (label in cameras and not _same_cameras(cameras[label], own)):
            label = f"reference-{label}"
        cameras[label] = own
        real[label] = reference
    rings = rig.labels[: sum(ring.count for ring in rig.rings)] if isinstance(rig, Rig) else []
    return _Layout(cameras, real, [label for label in rings if label not in real])


def _same_cameras(a: Sequence[Camera], b: Sequence[Camera]) -> bool:
    return all(np.allclose(one.numbers, other.numbers, atol=1e-6) for one, other in zip(a, b, strict=True))


def _with_backdrop(matted: Views, source: Views) -> Views:
    """The source's whole pictures, with the cameras that matting found."""
    tracks = {label: replace(source.tracks[label], cameras=cameras) for label, cameras in matted.cameras.items()}
    return replace(matted, tracks=tracks)
