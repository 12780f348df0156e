"""The fit stage: views to an actor folder."""

from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from flex4d.devices import pick_device
from flex4d.errors import InputError
from flex4d.files import write_json
from flex4d.matting.stage import matte
from flex4d.outputs import Output, fingerprint, output_folder
from flex4d.progress import Progress, silent
from flex4d.resources import check_disk, check_memory
from flex4d.settings import MatteSettings, Quality
from flex4d.splats.actor import MODEL_FILE, VERSION, Actor, Header, write_model
from flex4d.splats.export import write_sequence
from flex4d.splats.fit.clip import fit_clip
from flex4d.splats.fit.plan import OVERLAP, Plan, pick_plan
from flex4d.splats.fit.warm_up import warm_up
from flex4d.splats.render import write_preview
from flex4d.team import alone
from flex4d.views import Source, Views, open_views


def fit(
    source: Source,
    out: str | Path,
    *,
    quality: Quality = "standard",
    sh_degree: int | None = None,
    subject: str | None = None,
    device: str | torch.device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Actor:
    """Fit an actor to two or more calibrated cameras, and write its folder. Views without alpha are matted first."""
    views, out, device = open_views(source), Path(out), pick_device(device)
    plan = pick_plan(quality, sh_degree, device)
    if not views.calibrated or len(views.labels) < 2:
        raise InputError("A fit needs two or more calibrated cameras. For one video, use `flex4d lift`.")
    key = fingerprint("fit", views.fingerprint(), plan, subject, seed)
    with output_folder(out, "actor", key, overwrite=overwrite, reads=views.files) as output:
        if not output.finished:
            check_room(out, plan, len(views))
            settings = {"quality": quality, "seed": seed}
            write_actor(views, output, plan, subject, quality, device, seed, settings, {}, progress)
    return Actor(out)


def check_room(out: Path, plan: Plan, frames: int, other_bytes: float = 0) -> None:
    """Refuse a fit that cannot be stored, or that leaves no memory for its Gaussians."""
    floats = 16 + 3 * (plan.sh_degree + 1) ** 2
    check_disk(out, other_bytes + frames * plan.density * (2 * 4 * floats + 3 * (4 * floats + 32)))
    check_memory(0.3e9 + min(frames, plan.window + 2 * OVERLAP) * plan.density * 6 * 4 * floats)


def write_actor(
    views: Views,
    output: Output,
    plan: Plan,
    subject: str | None,
    quality: Quality,
    device: torch.device,
    seed: int,
    settings: dict[str, Any],
    seconds: dict[str, float],
    progress: Progress,
) -> None:
    """Fill an actor's work folder. `settings` and the earlier stages' `seconds` go into actor.json."""
    started = perf_counter()
    if not views.has_alpha:
        matting = MatteSettings(subject=subject)
        views = matte(
            views, output.scratch / "matte", matting=matting, quality=quality, device=device, progress=progress
        )
    warm_up(device, progress)
    parts = fit_clip(views, plan, output.scratch, device, seed, progress)
    if not parts:
        raise InputError(
            "The cameras' silhouettes have nothing in common. Check the alpha, and that the poses "
            "are camera-to-world with OpenGL axes."
        )
    with alone() as is_leader:
        if not is_leader:
            return
        times = [time - views.times[0] for time in views.times]
        write_model(output.work / MODEL_FILE, parts, Header(fps=views.fps, times=times, origin=views.origin))
        actor, fitted = Actor(output.work), perf_counter()
        for format in ("ply", "splat"):
            write_sequence(actor, output.work / format, format, progress=progress)
        write_preview(actor, output.work / "preview.mp4", progress, device)
        seconds = seconds | {"fit": fitted - started, "export": perf_counter() - fitted}
        manifest = {
            "format_version": VERSION,
            "fps": actor.fps,
            "frame_count": len(actor.frame_times()),
            "gaussians": actor.count,
            "generator": views.origin.generator,
            "method": views.origin.method,
            "settings": settings | vars(plan) | {"device": device.type},
            "versions": {name: version(name) for name in ("flex4d", "torch", "numba", "gsplat")},
            "seconds": {stage: round(value, 2) for stage, value in seconds.items()},
        }
        write_json(output.work / "actor.json", manifest)
