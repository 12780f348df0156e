"""The export stage."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flex4d.avatar.model import AVATAR_FILE, avatars_of
from flex4d.errors import InputError
from flex4d.exporting.bvh import write_bvh
from flex4d.exporting.sequence import sequence_bytes, write_frames, write_rate
from flex4d.media.encode import check_rate
from flex4d.rendering.destinations import check_target
from flex4d.rendering.scene import SceneSource, open_scene
from flex4d.rendering.shots import Timing
from flex4d.runtime.progress import Progress, notify, silent
from flex4d.runtime.resources import check_disk
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.formats import FORMATS
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.storage.records import STATE, VIEWS_MANIFEST
from flex4d.viewer.site import Site

_RIGGED = ("bvh", "glb")  # the formats that need an avatar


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
    """Write an actor as a splat sequence, a "web" page, its "bvh" motion, or a rigged "glb" mesh.

    A sequence is "ply", "splat", "compressed-ply", "spz" or "sog".
    A page takes no `fps`. Only a page takes `scene`, `background` and `offline`, which puts its libraries in it.
    `sh_degree` drops the harmonics above it. Unless it is 0, "ply" and "spz" are padded with zeros to degree 3.
    """
    if format not in (*FORMATS, "web", *_RIGGED):
        raise InputError(f"There is no format {format!r}. Choose one of {', '.join(FORMATS)}, web, bvh or glb.")
    if format == "web" and fps is not None:
        raise InputError("The web player has no frame rate: it draws every moment. Leave out --fps.")
    if format != "web" and (scene or background or offline):
        raise InputError("--scene, --background and --offline are only for --format web. Leave them out.")
    if sh_degree not in (None, 0, 1, 2, 3):
        raise InputError(f"There is no --sh-degree {sh_degree}. Choose 0, 1, 2 or 3.")
    if format == "splat" and sh_degree:
        raise InputError("A .splat file holds no view-dependent colour. Leave out --sh-degree, or use --format ply.")
    if format in _RIGGED and sh_degree is not None:
        raise InputError(f"A {format.upper()} file holds no view-dependent colour. Leave out --sh-degree.")
    check_rate(fps)
    actor = open_actor(actor)
    out = Path(out)
    scene = open_scene(scene)
    timing = Timing(start, end)
    check_target(out, actor, scene.path if scene else None)
    times = timing.within(actor, actor.frame_times(fps))
    scene_key = scene and scene.key()
    avatars = avatars_of(actor) if format in _RIGGED else {}
    filmed = actor.input_views() if format == "glb" else None
    if avatars:
        _note_missing(actor, avatars)
    source_times = np.add(times, actor.origin.start)
    rate = fps or actor.fps
    options = format, sh_degree, rate, scene_key, background, offline
    job = fingerprint("export", _sources(actor, format), actor.origin.start, times, options)
    with output_folder(out, "export", Key(job, code_digest(__name__)), overwrite=overwrite) as output:
        if not output.finished and format == "bvh":
            for index, avatar in avatars.items():
                name = "motion.bvh" if index == min(avatars) else f"motion_{index + 1}.bvh"
                write_bvh(output.work / name, avatar, (source_times - avatar.start).tolist(), rate)
        elif not output.finished and format == "glb":
            from flex4d.exporting.glb.writer import write_glb  # trimesh is slow to import

            write_glb(output.work / "actor.glb", avatars, filmed, source_times, rate, progress)
        elif not output.finished and format == "web":
            Site(actor, timing, scene, background, offline, sh_degree).write(output.work, progress)
        elif not output.finished:
            check_disk(out, sequence_bytes(actor, format, times, sh_degree), output.work)
            write_frames(actor, output.work, format, times, progress, sh_degree)
            write_rate(output.work, format, len(times), rate)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file() and path.parent.name != STATE)
    return Exported(out, len(times), rate, size)


def _sources(actor: Actor, format: str) -> list[tuple[str, str]]:
    """The name and digest of each file that a format is made from."""
    folder = actor.path.parent
    files = [] if format in _RIGGED else [actor.path]
    if format not in FORMATS:
        pattern = AVATAR_FILE if format == "bvh" else "[!.]*.safetensors"
        files += [path for avatar in actor.avatar_folders().values() for path in sorted(avatar.rglob(pattern))]
    if format in ("glb", "web"):
        files += folder.glob(f"input/{VIEWS_MANIFEST}")
    return [(path.relative_to(folder).as_posix(), file_digest(path)) for path in files]


def _note_missing(actor: Actor, avatars: Collection[int]) -> None:
    for index in range(len(actor.subjects)):
        if index not in avatars:
            notify(f"Subject {index + 1} has no avatar, and is left out. A sequence, such as --format ply, has it.")
