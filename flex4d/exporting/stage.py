"""The export stage."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flex4d.avatar.model import AVATAR_FILE, Avatar
from flex4d.errors import InputError
from flex4d.exporting.bvh import write_bvh
from flex4d.exporting.sequence import sequence_bytes, write_frames, write_rate
from flex4d.media.encode import check_rate
from flex4d.rendering.destinations import check_target
from flex4d.rendering.scene import SceneSource, open_scene
from flex4d.rendering.shots import Timing
from flex4d.runtime.progress import Progress, silent
from flex4d.runtime.resources import check_disk
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.formats import FORMATS
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.storage.records import STATE
from flex4d.viewer.site import Site


@dataclass(frozen=True)
class Exported:
    folder: Path
    frames: int
    fps: float
    bytes: int


def export(
    actor: ActorSource,
    out: str | Path,
    *,
    format: str = "ply",
    fps: float | None = None,
    sh_degree: int | None = None,
    start: float | None = None,
    end: float | None = None,
    scene: SceneSource | None = None,
    background: str | None = None,
    offline: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Exported:
    """Write an actor as a "ply", "splat", "compressed-ply" or "spz" sequence, a "web" page, or its "bvh" motion.

    A page takes no `fps`. Only a page takes `scene`, `background` and `offline`, which puts its libraries in it.
    `sh_degree` drops the harmonics above it. Unless it is 0, "ply" and "spz" are padded with zeros to degree 3.
    """
    if format not in (*FORMATS, "web", "bvh"):
        raise InputError(f"There is no format {format!r}. Choose one of {', '.join(FORMATS)}, web or bvh.")
    if format == "web" and fps is not None:
        raise InputError("The web player has no frame rate: it draws every moment. Leave out --fps.")
    if format != "web" and (scene or background or offline):
        raise InputError("--scene, --background and --offline are only for --format web. Leave them out.")
    if sh_degree not in (None, 0, 1, 2, 3):
        raise InputError(f"There is no --sh-degree {sh_degree}. Choose 0, 1, 2 or 3.")
    if format == "splat" and sh_degree:
        raise InputError("A .splat file holds no view-dependent colour. Leave out --sh-degree, or use --format ply.")
    if format == "bvh" and sh_degree is not None:
        raise InputError("A BVH file holds no colour. Leave out --sh-degree.")
    check_rate(fps)
    actor = open_actor(actor)
    out = Path(out)
    scene = open_scene(scene)
    timing = Timing(start, end)
    check_target(out, actor, scene.path if scene else None)
    times = timing.within(actor, actor.frame_times(fps))
    scene_key = scene and scene.key()
    avatars = _avatars_of(actor) if format == "bvh" else {}
    models = {name: file_digest(avatar.folder / AVATAR_FILE) for name, avatar in avatars.items()}
    model = models or file_digest(actor.path)
    job = fingerprint("export", model, actor.origin.start, format, sh_degree, times, scene_key, background, offline)
    with output_folder(out, "export", Key(job, code_digest(__name__)), overwrite=overwrite) as output:
        if not output.finished and avatars:
            for name, avatar in avatars.items():
                moments = np.add(times, actor.origin.start - avatar.start).tolist()
                write_bvh(output.work / name, avatar, moments, fps or actor.fps)
        elif not output.finished and format == "web":
            Site(actor, timing, scene, background, offline, sh_degree).write(output.work, progress)
        elif not output.finished:
            check_disk(out, sequence_bytes(actor, format, times, sh_degree), output.work)
            write_frames(actor, output.work, format, times, progress, sh_degree)
            write_rate(output.work, format, len(times), fps or actor.fps)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file() and path.parent.name != STATE)
    return Exported(out, len(times), fps or actor.fps, size)


def _avatars_of(actor: Actor) -> dict[str, Avatar]:
    """By the name of each one's file. After the first, the names have the subjects' numbers."""
    folders = actor.avatar_folders()
    if not folders:
        raise InputError(
            f"{actor.path.parent} has no avatar, and so no skeleton. Only a person or a four-legged animal gets one, "
            "from `flex4d lift` with the proxy generator; lift the clip again if an earlier version made this actor."
        )
    return {
        "motion.bvh" if index == min(folders) else f"motion_{index + 1}.bvh": Avatar.open(folder)
        for index, folder in folders.items()
    }
