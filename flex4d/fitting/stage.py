"""The fit stage: views to an actor folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import torch

from flex4d.errors import InputError
from flex4d.exporting.sequence import write_sequence
from flex4d.fitting.clip import fit_clip
from flex4d.fitting.plan import OVERLAP, Plan
from flex4d.fitting.warm_up import warm_up
from flex4d.rendering.stage import write_preview
from flex4d.runtime.distributed import broadcast, main_process_only
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import Needs
from flex4d.settings import Quality
from flex4d.splats.actor import MODEL_FILE, VERSION, Actor, Header, write_model
from flex4d.splats.formats import sequence_bytes_per_splat
from flex4d.storage.files import write_json
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.storage.records import ACTOR_MANIFEST
from flex4d.views import Views
from flex4d.views.provenance import keep_source

_FORMATS = ("ply", "splat")
_STORED, _VISIBLE = 1.8, 3.5  # Gaussians for each frame, as multiples of the plan's density
_STEP_SECONDS = 7e-7  # for each Gaussian of the density
_PREVIEW = "preview.mp4"


@dataclass(frozen=True)
class FitStage:
    plan: Plan
    quality: Quality
    device: torch.device
    seed: int
    recorded: Mapping[str, object] = field(default_factory=dict)
    """Settings of earlier stages, for actor.json."""

    name = "fit"
    kind = "actor"

    def key(self, views: Views) -> Key:
        return Key(fingerprint(self.name, self.plan, self.seed), code_digest(__name__))

    def needs(self, views: Views) -> Needs:
        plan = self.plan
        gaussian_bytes = 4 * (16 + 3 * (plan.sh_degree + 1) ** 2)
        splat_bytes = sum(sequence_bytes_per_splat(format, plan.sh_degree) for format in _FORMATS)
        # The windows' own files stay until the model has been joined from them.
        disk = len(views) * plan.density * (2 * _STORED * gaussian_bytes + _VISIBLE * splat_bytes)
        memory = 0.3e9 + min(len(views), plan.window + 2 * OVERLAP) * plan.density * 6 * gaussian_bytes
        return Needs(disk, memory, len(views) * plan.steps * plan.density * _STEP_SECONDS)

    def is_edit(self, path: Path) -> bool:
        return False

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        started = perf_counter()
        parts = None if broadcast((output.work / MODEL_FILE).exists()) else self._fit(views, output.scratch, progress)
        with main_process_only() as is_main:
            if not is_main:
                return
            times = [time - views.times[0] for time in views.times]
            header = Header(fps=views.fps, times=times, origin=keep_source(views, output.work))
            if parts:
                write_model(output.work / MODEL_FILE, parts, header)
            actor = Actor(output.work)
            fitted = perf_counter()
            for format in _FORMATS:
                write_sequence(actor, output.work / format, format, progress=progress)
            if not (output.work / _PREVIEW).exists():
                write_preview(actor, output.work / _PREVIEW, progress, self.device)
            self._write_manifest(actor, {**seconds, "fit": fitted - started, "export": perf_counter() - fitted})

    def _fit(self, views: Views, scratch: Path, progress: Progress) -> list[Path]:
        warm_up(self.device, progress)
        if parts := fit_clip(views, self.plan, scratch, self.device, self.seed, progress):
            return parts
        raise InputError(
            "The cameras' silhouettes have nothing in common. Check the alpha, and that the poses "
            "are camera-to-world with OpenGL axes."
        )

    def _write_manifest(self, actor: Actor, seconds: Mapping[str, float]) -> None:
        settings = {"quality": self.quality, "seed": self.seed, **self.recorded, **vars(self.plan)}
        manifest = {
            "format_version": VERSION,
            "fps": actor.fps,
            "frame_count": len(actor.frame_times()),
            "gaussians": actor.count,
            "generator": actor.origin.generator,
            "method": actor.origin.method,
            "settings": settings | {"device": self.device.type},
            "versions": {name: version(name) for name in ("flex4d", "torch", "numba", "gsplat")},
            "seconds": {stage: round(value, 2) for stage, value in seconds.items()},
        }
        write_json(actor.path.with_name(ACTOR_MANIFEST), manifest)
