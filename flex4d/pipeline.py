"""lift: matte, generate and fit in one actor folder, redoing only what a change or an interruption calls for."""

from pathlib import Path
from time import perf_counter

import torch

from flex4d.devices import pick_device
from flex4d.errors import InputError
from flex4d.generation.protocol import Generator
from flex4d.generation.stage import generate, pick_generator, rig_bytes, rig_key
from flex4d.matting.stage import masked, matte, matte_key
from flex4d.outputs import fingerprint, output_folder
from flex4d.progress import Progress, silent
from flex4d.resources import picture_bytes
from flex4d.settings import MatteSettings, Quality
from flex4d.splats.actor import Actor
from flex4d.splats.fit.plan import pick_plan
from flex4d.splats.fit.stage import check_room, write_actor
from flex4d.splats.fit.warm_up import warm_up
from flex4d.views import Source, open_views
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
    device: str | torch.device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Actor:
    """Turn a video, pictures or a few calibrated cameras into an actor folder.

    To lift part of a clip, pass `open_views(path, start=..., end=..., fps=...)` as the source.
    """
    source, rig, out, device = open_views(source), open_rig(rig), Path(out), pick_device(device)
    generator, views = generator or pick_generator(), masked(source, matting)
    plan = pick_plan(quality, sh_degree, device)
    if len(rig.labels) < 2:
        raise InputError("The rig has one camera, and an actor needs views from all round. Use one such as ring48.")
    key = fingerprint("lift", matte_key(views, matting, quality), rig_key(rig), generator, quality, plan, seed)
    with output_folder(out, "actor", key, overwrite=overwrite, keep=("input", "views"), reads=views.files) as output:
        if not output.finished:
            check_room(out, plan, len(views), picture_bytes(views.cameras) + rig_bytes(rig) * len(views))
            generator.check(len(views.labels), len(rig.labels), len(views), device)
            if device.type == "cuda":
                warm_up(device, progress)
            started = perf_counter()
            references = matte(
                source, output.work / "input", matting=matting, quality=quality, device=device, progress=progress
            )
            matted = perf_counter()
            generated = generate(
                references,
                output.work / "views",
                rig=rig,
                generator=generator,
                backdrop=source,
                quality=quality,
                device=device,
                seed=seed,
                progress=progress,
            )
            seconds = {"matte": matted - started, "generate": perf_counter() - matted}
            settings = {"quality": quality, "seed": seed, "cameras": len(rig.labels), "generator": repr(generator)}
            write_actor(
                generated, output, plan, references.origin.subject, quality, device, seed, settings, seconds, progress
            )
    return Actor(out)
