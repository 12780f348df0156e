"""The render stage: actors filmed again, as a video, PNG frames or a views folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import av
import torch

from flex4d.errors import InputError
from flex4d.media import encode
from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.rendering.destinations import check_apart, check_target, output_file
from flex4d.rendering.ensemble import Ensemble, Place, PlacedActor, place_actors
from flex4d.rendering.framing import DEFAULT_SIZE, SOURCE, CameraOptions, Framing
from flex4d.rendering.passes import Passes
from flex4d.rendering.scene import Compositor, SceneSource, open_scene
from flex4d.rendering.shots import Shot, Timing, orbit
from flex4d.rendering.source import SourceCameras
from flex4d.rendering.writer import Rendered, ShotWriter
from flex4d.runtime.devices import pick_device
from flex4d.runtime.progress import Progress, notify, silent
from flex4d.settings import MAX_SIDE
from flex4d.splats.actor import Actor, ActorSource
from flex4d.splats.raster.device import device_note, pick_raster_device
from flex4d.views import Views
from flex4d.views.rigs import RigSource, open_rig

_STILL_ENDING = ".png"
_FILE_ENDINGS = (*encode.VIDEO_ENDINGS, _STILL_ENDING)


def write_preview(actor: Actor, path: Path, progress: Progress = silent, device: str | torch.device = "cpu") -> None:
    """An orbit that any browser plays."""
    writer = ShotWriter(Passes(Compositor(actor, None, pick_device(device))), progress=progress)
    writer.video(path, orbit(actor, Timing(), DEFAULT_SIZE), stage="Preview")


def render(
    actor: ActorSource | Sequence[ActorSource],
    out: str | Path,
    *,
    places: Sequence[Place] = (),
    rig: RigSource | None = None,
    camera_path: str | Path | None = None,
    camera: str | None = None,
    azimuth: float | None = None,
    pitch: float | None = None,
    distance: float | None = None,
    look_at: str | Sequence[float] | None = None,
    scene: SceneSource | None = None,
    size: int | tuple[int, int] | None = None,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    speed: float = 1,
    freeze: float | None = None,
    background: str | None = None,
    source: str | Path | None = None,
    shadow: bool = False,
    depth: str | Path | None = None,
    mute: bool = False,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Rendered:
    """Film an actor, or several in their `places`.

    The camera orbits, unless it is held at an `azimuth`, follows a nerfstudio `camera_path`, is the first actor's
    real one (`camera="source"`), or is each of a `rig`'s. `look_at` is a joint or a point.

    `out` is a .mp4, .gif, .webm or .mov, a .png of the first frame, or else a folder: of PNG frames, or of views if
    there is a rig. `depth` is a folder for the same frames' depth. `freeze` holds one moment, and `size` is a square's
    side or (width, height). `background` is a colour, or "source" for the footage, which `source` can name.
    """
    out = Path(out)
    size = (size, size) if isinstance(size, int) else size
    ending = "" if out.is_dir() or out.suffix.lower() not in _FILE_ENDINGS else out.suffix.lower()
    is_over_source = background == SOURCE
    options = CameraOptions(rig, camera_path, camera, azimuth, pitch, distance, look_at, is_over_source)
    _check_output(out, size, fps)
    if rig is not None and (speed != 1 or ending):
        raise InputError("--rig writes a views folder. Give a folder as --out, and no --speed.")
    if source is not None and not is_over_source:
        raise InputError("--source names the footage for --background source. Add that, or leave it out.")
    backdrop = encode.parse_colour(background) if background and not is_over_source else None
    timing = Timing(start, end, speed, freeze)
    scene = open_scene(scene)
    members = place_actors(actor, places)
    is_as_filmed = fps is None and speed == 1 and freeze is None and camera_path is None
    ensemble = Ensemble(members, is_as_filmed)

    framing = Framing(ensemble, timing, size, fps)
    inputs = [camera_path, scene.path if scene else None]
    footage = None
    heard = members
    if options.names_source or is_over_source:
        real = SourceCameras(members[0].actor, is_over_source, source)
        footage = real.footage
        heard = [PlacedActor(real.actor, Place())]  # the sound keeps time with the camera
        if rig is None:
            is_video = ending in encode.VIDEO_ENDINGS
            shots = {"": framing.through_source(real, is_still=ending == _STILL_ENDING, is_video=is_video)}
        else:
            shots = framing.from_source_rig(real)
    elif rig is not None:
        cameras = open_rig(rig)
        if isinstance(cameras, Views):
            inputs += [track.files[0] for track in cameras.tracks.values() if track.files]
        shots = framing.from_rig(cameras)
    else:
        shots = {"": framing.along(Path(camera_path)) if camera_path else framing.aimed(options)}
    shots = {label: _fitted(shot, ending) for label, shot in shots.items()}
    if footage:
        inputs.append(footage.path)
        framing.notes.extend([footage.note] if footage.note else [])
    _check_targets(out, depth, members, inputs)

    notify(device_note(device, progress))
    passes = Passes(Compositor(ensemble, scene, pick_raster_device(device, progress)), shadow)
    writer = ShotWriter(passes, scene, backdrop, footage.files if footage else (), overwrite, progress)
    with writer.depth_after(Path(depth), shots) if depth else nullcontext():
        if rig is not None:
            result = writer.views(out, shots)
        elif not ending:
            result = writer.pngs(out, shots[""])
        else:
            with output_file(out, [member.actor for member in members], overwrite):
                if ending == _STILL_ENDING:
                    result = writer.still(out, shots[""])
                else:
                    result = writer.video(out, shots[""], () if mute or ending == ".gif" else heard)
    return replace(result, notes=(*framing.notes, *result.notes))


def _fitted(shot: Shot, ending: str) -> Shot:
    """The frames that a file of this kind holds."""
    if ending == _STILL_ENDING:
        return replace(shot, times=shot.times[:1])
    return shot.thinned(encode.MAX_GIF_RATE) if ending == ".gif" else shot


def _check_output(out: Path, size: tuple[int, int] | None, fps: float | None) -> None:
    encode.check_rate(fps)
    if size and not 2 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(f"--size must be from 2 to {MAX_SIDE} pixels a side.")
    ending = out.suffix.lower()
    if ending not in _FILE_ENDINGS and _names_media(out):
        hint = " Depth goes to a folder, with --depth." if ending == ".exr" else ""
        raise InputError(f"Cannot write {ending}. Give a folder as --out, or one of {', '.join(_FILE_ENDINGS)}.{hint}")


def _check_targets(
    out: Path, depth: str | Path | None, members: Sequence[PlacedActor], inputs: Sequence[str | Path | None]
) -> None:
    targets = [out]
    if depth:
        targets.append(Path(depth))
        if _names_media(Path(depth)):
            raise InputError(f"--depth takes a folder, which gets an .exr for each frame, not {depth}.")
        check_apart(out, Path(depth))
    for target in targets:
        for member in members:
            check_target(target, member.actor, *inputs)


def _names_media(path: Path) -> bool:
    """Whether FFmpeg writes files with its ending. Any other name with a dot in it is a folder's."""
    ending = "" if path.is_dir() else path.suffix.lower()
    formats = map(av.ContainerFormat, av.formats_available)
    return ending in PICTURE_ENDINGS or any(ending[1:] in format.extensions for format in formats if format.is_output)
