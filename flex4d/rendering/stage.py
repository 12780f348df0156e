"""The render stage: an actor filmed again, as a video, PNG frames or a views folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import torch

from flex4d.cameras import Camera, Rig
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.media import encode
from flex4d.media.pictures import PICTURE_ENDINGS, write_picture
from flex4d.rendering.destinations import check_target, output_file
from flex4d.rendering.scene import Compositor, Scene, SceneSource, open_scene
from flex4d.rendering.shots import Shot, Timing, follow_path, orbit, reframed
from flex4d.runtime.devices import pick_device
from flex4d.runtime.progress import Progress, notify, silent, track
from flex4d.runtime.resources import check_disk, picture_bytes
from flex4d.runtime.threads import write_behind
from flex4d.settings import MAX_SIDE
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.raster import draw
from flex4d.splats.raster.device import device_note, pick_raster_device
from flex4d.storage.files import read_json
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.views import Views, ViewsWriter
from flex4d.views.rigs import RigSource, open_rig, rig_cameras

_DEFAULT_SIZE = (512, 512)
_STILL_ENDING = ".png"
_FILE_ENDINGS = (*encode.VIDEO_ENDINGS, _STILL_ENDING)


@dataclass(frozen=True)
class Rendered:
    path: Path
    frames: int
    fps: float
    cameras: int = 1
    has_sound: bool = False
    notes: tuple[str, ...] = ()


def write_preview(actor: Actor, path: Path, progress: Progress = silent, device: str | torch.device = "cpu") -> None:
    """An orbit that any browser plays."""
    shot = orbit(actor, Timing(), _DEFAULT_SIZE)
    compositor = Compositor(actor, None, pick_device(device))
    encode.write_video(path, _pictures(compositor, shot, "Preview", progress), shot.fps)


def _pictures(compositor: Compositor, shot: Shot, name: str, progress: Progress) -> Iterator[np.ndarray]:
    for frame, time in enumerate(track(shot.times, name, progress)):
        yield draw(compositor.at(time), shot.camera(frame))


def render(
    actor: ActorSource,
    out: str | Path,
    *,
    rig: RigSource | None = None,
    camera_path: str | Path | None = None,
    scene: SceneSource | None = None,
    size: int | tuple[int, int] | None = None,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    speed: float = 1,
    freeze: float | None = None,
    background: str | None = None,
    mute: bool = False,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Rendered:
    """Film an actor from an orbit or along a nerfstudio `camera_path`, or with every camera of a `rig`.

    `out` is a .mp4, .gif, .webm or .mov, a .png of the first frame, or else a folder: of PNG frames, or of views if
    there is a rig. `freeze` holds one moment, and `size` is a square's side or (width, height).
    """
    actor = open_actor(actor)
    out = Path(out)
    scene = open_scene(scene)
    rig = None if rig is None else _checked_rig(rig, out, actor)
    check_target(out, actor, camera_path, scene.path if scene else None)
    encode.check_rate(fps)
    size = (size, size) if isinstance(size, int) else size
    ending = "" if out.is_dir() else out.suffix.lower()
    if size and not 2 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(f"--size must be from 2 to {MAX_SIDE} pixels a side.")
    if ending not in _FILE_ENDINGS and _is_media_ending(ending):
        raise InputError(f"Cannot write {ending}. Give a folder as --out, or one of {', '.join(_FILE_ENDINGS)}.")
    if rig is not None and (camera_path or speed != 1 or ending in _FILE_ENDINGS):
        raise InputError("--rig writes a views folder. Give a folder as --out, and no --camera-path or --speed.")
    backdrop = encode.parse_colour(background) if background else None
    timing = Timing(start, end, speed, freeze)
    notify(device_note(device, progress))
    compositor = Compositor(actor, scene, pick_raster_device(device, progress))
    renderer = _Renderer(actor, scene, compositor, backdrop, overwrite, progress)
    if rig is not None:
        return renderer.views(out, rig, timing, size, fps)
    if camera_path:
        shot = follow_path(actor, timing, read_json(Path(camera_path), CameraPath), size, fps)
    else:
        shot = orbit(actor, timing, size or _DEFAULT_SIZE, fps)
    if ending == ".gif":
        shot = shot.thinned(encode.MAX_GIF_RATE)
    if ending not in _FILE_ENDINGS:
        return renderer.pngs(out, shot)
    with output_file(out, actor, overwrite):
        if ending == _STILL_ENDING:
            return renderer.still(out, shot)
        return renderer.video(out, shot, mute or ending == ".gif")


def _is_media_ending(ending: str) -> bool:
    """Whether FFmpeg writes such files. Any other name with a dot in it is a folder's."""
    formats = map(av.ContainerFormat, av.formats_available)
    return ending in PICTURE_ENDINGS or any(ending[1:] in format.extensions for format in formats if format.is_output)


def _checked_rig(source: RigSource, out: Path, actor: Actor) -> Rig | Views:
    rig = open_rig(source)
    if isinstance(rig, Views):
        check_target(out, actor, *(camera.files[0] for camera in rig.tracks.values() if camera.files))
    return rig


@dataclass(frozen=True)
class _Renderer:
    actor: Actor
    scene: Scene | None
    compositor: Compositor
    backdrop: encode.Colour | None
    overwrite: bool
    progress: Progress

    def video(self, out: Path, shot: Shot, mute: bool) -> Rendered:
        sound = None
        notes = []
        origin = self.actor.origin
        if shot.live and not mute:
            start, seconds = shot.live
            if soundtrack := self.actor.soundtrack():
                sound = soundtrack.stretch(origin.start + start, seconds, len(shot.times) / shot.fps)
            elif origin.source and not origin.source_digest:
                notes.append(
                    f"There is no sound, because the video that was lifted is not known to be at {origin.source}."
                )
        pictures = _pictures(self.compositor, shot, "Render", self.progress)
        encode.write_video(out, pictures, shot.fps, backdrop=self.backdrop, sound=sound)
        return Rendered(out, len(shot.times), shot.fps, has_sound=sound is not None, notes=tuple(notes))

    def still(self, out: Path, shot: Shot) -> Rendered:
        write_picture(out, self._over_backdrop(draw(self.compositor.at(shot.times[0]), shot.camera(0))))
        return Rendered(out, 1, shot.fps)

    def pngs(self, out: Path, shot: Shot) -> Rendered:
        cameras = [shot.camera(frame) for frame in range(len(shot.times))]
        key = self._key(shot.times, {"": cameras})
        with output_folder(out, "frames", key, overwrite=self.overwrite) as output, write_behind() as submit:
            check_disk(out, 0 if output.finished else picture_bytes({"": cameras}), output.work)
            times = () if output.finished else shot.times
            for frame, time in enumerate(track(times, "Render", self.progress)):
                path = output.work / f"frame_{frame:06d}.png"
                if not path.exists():
                    submit(write_picture, path, self._over_backdrop(draw(self.compositor.at(time), cameras[frame])))
        return Rendered(out, len(shot.times), shot.fps)

    def views(
        self, out: Path, rig: Rig | Views, timing: Timing, size: tuple[int, int] | None, fps: float | None
    ) -> Rendered:
        actor = self.actor
        times = timing.samples(actor, fps)
        follows_subject = isinstance(rig, Rig) and rig.rings
        centres, radius = actor.extent(times) if follows_subject else (np.zeros((len(times), 3)), 1.0)
        cameras = rig_cameras(rig, np.add(times, actor.origin.start).tolist(), centres, radius)
        if size:
            cameras = {label: [reframed(camera, size) for camera in sequence] for label, sequence in cameras.items()}
        with output_folder(out, "views", self._key(times, cameras, fps), overwrite=self.overwrite) as output:
            if not output.finished:
                check_disk(out, picture_bytes(cameras), output.work)
                writer = ViewsWriter(output.work, cameras, np.subtract(times, times[0]).tolist(), fps or actor.fps)
                self._write_views(writer, times)
                start = actor.origin.start + times[0]
                origin = actor.origin.but(start=start, notes=(), placed=False, path=(), bars=(0, 0))
                if soundtrack := actor.soundtrack():
                    soundtrack.keep(output.work, origin.start, times[-1] - times[0] + 1 / writer.fps)
                writer.finish(origin)
        return Rendered(out, len(times), fps or actor.fps, len(cameras))

    def _write_views(self, writer: ViewsWriter, times: list[float]) -> None:
        with write_behind() as submit:
            for frame, time in enumerate(track(times, "Render", self.progress)):
                splats = self.compositor.at(time)
                for label, cameras in writer.cameras.items():
                    if not writer.has(label, frame):
                        submit(writer.write, label, frame, self._over_backdrop(draw(splats, cameras[frame])))

    def _over_backdrop(self, picture: np.ndarray) -> np.ndarray:
        return encode.over(picture, self.backdrop) if self.backdrop else picture

    def _key(self, times: object, cameras: Mapping[str, Sequence[Camera]], fps: float | None = None) -> Key:
        poses = {
            label: fingerprint(*(camera.numbers.tobytes() for camera in sequence))
            for label, sequence in cameras.items()
        }
        scene = self.scene and self.scene.key()
        job = fingerprint("render", file_digest(self.actor.path), scene, self.backdrop, times, poses, fps)
        return Key(job, code_digest(__name__))
