"""Writing planned shots: as a video, a picture, PNG frames, a views folder or depth frames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flex4d.cameras import Camera
from flex4d.media import encode
from flex4d.media.pictures import write_picture
from flex4d.rendering.ensemble import PlacedActor
from flex4d.rendering.passes import Passes
from flex4d.rendering.scene import Scene
from flex4d.rendering.shots import Shot
from flex4d.rendering.sound import sound_of
from flex4d.runtime.progress import Progress, silent, track
from flex4d.runtime.resources import check_disk, picture_bytes
from flex4d.runtime.threads import write_behind
from flex4d.splats.actor import Actor
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.views import ViewsWriter

_FULL_PICTURE = 6  # × the bytes of a subject on transparency, for a picture that footage or a scene fills


@dataclass(frozen=True)
class Rendered:
    path: Path
    frames: int
    fps: float
    cameras: int = 1
    has_sound: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ShotWriter:
    passes: Passes
    scene: Scene | None = None
    backdrop: encode.Colour | None = None
    footage_files: Sequence[Path] = ()
    overwrite: bool = False
    progress: Progress = silent

    def video(self, out: Path, shot: Shot, heard: Sequence[PlacedActor] = (), stage: str = "Render") -> Rendered:
        """With the sound of the first of `heard` that has any."""
        sound = next(filter(None, (sound_of(member, shot) for member in heard)), None)
        notes = _notes_on_silence(heard[0].actor) if heard and shot.live and not sound else ()
        pictures = (self.passes.colour(shot, frame) for frame in self._frames(shot, stage))
        encode.write_video(out, pictures, shot.fps, backdrop=self.backdrop, sound=sound)
        return Rendered(out, len(shot.times), shot.fps, has_sound=sound is not None, notes=notes)

    def still(self, out: Path, shot: Shot) -> Rendered:
        write_picture(out, self._picture(shot, 0))
        return Rendered(out, 1, shot.fps)

    def pngs(self, out: Path, shot: Shot) -> Rendered:
        key = self._key("colour", {"": shot})
        with output_folder(out, "frames", key, overwrite=self.overwrite) as output, write_behind() as submit:
            if not output.finished:
                check_disk(out, self._bytes({"": shot}), output.work)
                for frame in self._frames(shot):
                    path = output.work / f"frame_{frame:06d}.png"
                    if not path.exists():
                        submit(write_picture, path, self._picture(shot, frame))
        return Rendered(out, len(shot.times), shot.fps)

    def views(self, out: Path, shots: Mapping[str, Shot]) -> Rendered:
        first = next(iter(shots.values()))
        times = first.times
        member = self.passes.compositor.ensemble.members[0]
        actor = member.actor
        with output_folder(out, "views", self._key("views", shots), overwrite=self.overwrite) as output:
            if not output.finished:
                check_disk(out, self._bytes(shots), output.work)
                writer = ViewsWriter(output.work, _cameras(shots), np.subtract(times, times[0]).tolist(), first.fps)
                with write_behind() as submit:
                    for frame in self._frames(first):
                        for label, shot in shots.items():
                            if not writer.has(label, frame):
                                submit(writer.write, label, frame, self._picture(shot, frame))
                start = actor.origin.start + times[0]
                origin = actor.origin.but(start=start, notes=(), placed=False, path=(), bars=(0, 0))
                if not member.place.offset and (soundtrack := actor.soundtrack()):
                    soundtrack.keep(output.work, origin.start, times[-1] - times[0] + 1 / writer.fps)
                writer.finish(origin)
        return Rendered(out, len(times), first.fps, len(shots))

    @contextmanager
    def depth_after(self, out: Path, shots: Mapping[str, Shot]) -> Iterator[None]:
        """Write a depth pass after the block, in a folder that is claimed before it. Labels name sub-folders."""
        with output_folder(out, "depth", self._key("depth", shots), overwrite=self.overwrite) as output:
            if output.finished:
                yield
                return
            check_disk(out, self._bytes(shots), output.work)
            yield
            with write_behind() as submit:
                for frame in self._frames(next(iter(shots.values())), "Depth"):
                    for label, shot in shots.items():
                        path = output.work / label / f"frame_{frame:06d}.exr"
                        if not path.exists():
                            submit(encode.write_exr, path, self.passes.depth(shot, frame))

    def _frames(self, shot: Shot, stage: str = "Render") -> Iterator[int]:
        return track(range(len(shot.times)), stage, self.progress)

    def _picture(self, shot: Shot, frame: int) -> np.ndarray:
        picture = self.passes.colour(shot, frame)
        return encode.over(picture, self.backdrop) if self.backdrop else picture

    def _bytes(self, shots: Mapping[str, Shot]) -> float:
        return picture_bytes(_cameras(shots)) * (_FULL_PICTURE if self.scene or self.footage_files else 1)

    def _key(self, kind: str, shots: Mapping[str, Shot]) -> Key:
        ensemble = self.passes.compositor.ensemble
        actors = [(file_digest(member.actor.path), member.place) for member in ensemble.members]
        first = next(iter(shots.values()))
        timing = first.fps, list(map(ensemble.moments, first.times)), first.plate_frames
        poses = {
            label: fingerprint(*(camera.numbers.tobytes() for camera in cameras))
            for label, cameras in _cameras(shots).items()
        }
        behind = self.scene and self.scene.key(), self.backdrop, list(map(file_digest, self.footage_files))
        job = fingerprint(kind, actors, timing, poses, behind, self.passes.has_shadows)
        return Key(job, code_digest("flex4d.rendering.stage"))


def _notes_on_silence(actor: Actor) -> tuple[str, ...]:
    """An actor of version 0.1.0 has its sound only in the video."""
    origin = actor.origin
    if not origin.source or origin.source_digest or actor.soundtrack():
        return ()
    return (f"There is no sound, because the video that was lifted is not known to be at {origin.source}.",)


def _cameras(shots: Mapping[str, Shot]) -> dict[str, list[Camera]]:
    return {label: list(map(shot.camera, range(len(shot.times)))) for label, shot in shots.items()}
