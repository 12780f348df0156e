"""Film synthetic people and animals into views folders."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from flex4d.bodies.human import prepare_body
from flex4d.bodies.human.bvh import bvh_files, read_bvh
from flex4d.bodies.quadruped import SPECIES
from flex4d.cameras import Camera, orbit_camera
from flex4d.errors import InputError
from flex4d.meshes import draw, rasterise
from flex4d.runtime.progress import Progress, silent, track
from flex4d.settings import MAX_CAMERAS, MAX_FRAMES
from flex4d.storage.files import atomic, write_json
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.training.synth.performance import Performance, animal_performance, person_performance
from flex4d.training.synth.scene import Backdrop, Light
from flex4d.training.synth.subject import Subject
from flex4d.views import Origin, ViewsWriter
from flex4d.views.rigs import RigSource, open_rig, rig_cameras

MAX_SIZE = 4096


def synth(
    out: str | Path,
    *,
    kind: str = "person",
    subjects: int = 1,
    frames: int = 30,
    seed: int = 0,
    fps: float = 15,
    size: int | None = None,
    rig: RigSource | None = None,
    cameras: int | None = None,
    motion: str | Path | None = None,
    backdrop: bool = True,
    maps: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    """Write one views folder for each subject under `out`, and return them.

    A subject depends only on the seed and its number, so a larger `subjects` adds to the same set. They are filmed
    by `rig` (ring8 by default) or by a number of random `cameras`. `size` is the pictures' height.
    `kind` is person, a species, or animal for a random species each time.
    """
    limits = {"subjects": (subjects, 10**6), "frames": (frames, MAX_FRAMES), "fps": (fps, 1000)}
    for name, (value, most) in (limits | {"size": (size, MAX_SIZE), "cameras": (cameras, MAX_CAMERAS)}).items():
        if value is not None and not 1 <= value <= most:
            raise InputError(f"--{name} is {value}. Give a value from 1 to {most}.")
    if rig is not None and cameras is not None:
        raise InputError("--rig and --cameras both choose the cameras. Give only one of them.")
    if kind not in ("person", "animal", *SPECIES):
        raise InputError(f"--kind {kind!r} is not known. Give person, animal, or one of {', '.join(SPECIES)}.")
    if kind != "person" and motion is not None:
        raise InputError(f"--motion replays people's motion only. Leave it out for --kind {kind}.")
    times = np.arange(frames) / fps
    fixed = None if cameras else {k: v[0] for k, v in rig_cameras(open_rig(rig or "ring8")).items()}
    files = [] if motion is None else bvh_files(Path(motion))
    motions = [read_bvh(path) for path in files]
    digests = [file_digest(path) for path in files]

    def perform(rng: np.random.Generator, motion_rng: np.random.Generator, seen_by: list[Camera]) -> Performance:
        detail = int(np.clip(max(camera.height for camera in seen_by) // 96, 2, 8))
        if kind == "person":
            return person_performance(rng, motion_rng, detail, times, motions)
        return animal_performance(rng, motion_rng, detail, times, None if kind == "animal" else kind, seen_by)

    def film_subject(index: int) -> Path:
        folder = Path(out) / f"subject_{index:06d}"
        appearance_rng, motion_rng, camera_rng = np.random.default_rng([seed, index]).spawn(3)
        chosen = fixed or _random_cameras(camera_rng, cameras or 0)
        if size:
            chosen = {k: c.resized(max(round(c.width * size / c.height), 1), size) for k, c in chosen.items()}
        numbers = {label: camera.numbers.tolist() for label, camera in chosen.items()}
        key = Key(fingerprint(kind, seed, index, frames, fps, numbers, digests, backdrop, maps), code_digest(__name__))
        with output_folder(folder, "views", key, overwrite=overwrite) as output:
            if not output.finished:
                writer = ViewsWriter(output.work, {k: [c] * frames for k, c in chosen.items()}, times.tolist(), fps)
                subject_rng, light_rng, room_rng = appearance_rng.spawn(3)
                performance = perform(subject_rng, motion_rng, list(chosen.values()))
                _film(writer, performance, Light(light_rng), room_rng if backdrop else None, maps)
        return folder

    if Path(out).is_file():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    if kind == "person":
        prepare_body(progress)
    workers = min(os.cpu_count() or 1, 8)
    folders = []
    with ThreadPoolExecutor(workers) as pool:
        # A few at a time, so that an interruption does not wait for the whole set.
        batches = (range(i, min(i + 4 * workers, subjects)) for i in range(0, subjects, 4 * workers))
        results = (folder for batch in batches for folder in pool.map(film_subject, batch))
        for _ in track(range(subjects), "Filming people" if kind == "person" else "Filming animals", progress):
            folders.append(next(results))
    return folders


def _random_cameras(rng: np.random.Generator, count: int) -> dict[str, Camera]:
    """Spread unevenly all round the subject, from any start."""
    azimuths = rng.uniform(0, 360) + (np.arange(count) + rng.uniform(-0.5, 0.5, count)) * 360 / count
    return {f"{i:02d}": orbit_camera(a, rng.uniform(-15, 40), rng.uniform(2.8, 3.2)) for i, a in enumerate(azimuths)}


def _film(
    writer: ViewsWriter, performance: Performance, light: Light, room_rng: np.random.Generator | None, maps: bool
) -> None:
    """Without a `room_rng` there is no backdrop."""
    cameras = {label: frames[0] for label, frames in writer.cameras.items()}
    height = max(camera.height for camera in cameras.values())
    subject = performance.subject
    rooms = {}
    if room_rng is not None:
        room = Backdrop(room_rng, max(6, *(1.3 * float(np.linalg.norm(c.position)) for c in cameras.values())))
        rooms = {label: room.seen_by(camera) for label, camera in cameras.items()}
    for frame in range(len(writer.times)):
        if all(writer.has(label, frame) for label in cameras):
            continue
        vertices = performance.vertices_at(frame)
        picture_from = partial(draw, vertices, subject.faces, light.on(subject, vertices), lattice=subject.lattice)
        for label, camera in cameras.items():
            if maps:
                _write_maps(writer.folder / "maps" / label / f"{frame:06d}.npz", subject, vertices, camera)
            picture = picture_from(camera, samples=2 if height > 128 else 3, side="front")
            if rooms:
                np.copyto(picture[..., :3], rooms[label], where=picture[..., 3:] == 0)
            writer.write(label, frame, picture)
    window = {"start": 0, "end": len(writer.times), "text": performance.caption}
    write_json(writer.folder / "captions.json", {"version": 1, "windows": [window]})
    writer.finish(Origin(subject=performance.kind))


def _write_maps(path: Path, subject: Subject, vertices: np.ndarray, camera: Camera) -> None:
    fragments = rasterise(vertices, subject.faces, camera, side="front")
    with atomic(path) as partial_path:
        depth = np.where(fragments.mask, fragments.depth, 0)
        rest = fragments.interpolate(subject.rest)
        np.savez_compressed(partial_path, version=1, depth=depth, rest=rest, part=subject.parts_in(fragments))
