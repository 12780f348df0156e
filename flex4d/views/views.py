"""The Views type."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_serializer

from flex4d.cameras import Camera
from flex4d.cameras.distortion import Distortion
from flex4d.errors import InputError
from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.media.soundtrack import Soundtrack
from flex4d.runtime.threads import prefetched, thread_count
from flex4d.storage.keys import file_digest
from flex4d.views.points import Points


class Origin(BaseModel):
    """Where views came from. It travels with them through every stage, and into the actor."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    source: str | None = None
    """The file name of the video that was lifted. Version 0.1.0 stored its path."""
    source_digest: str | None = None
    """That video's SHA-256."""
    start: float = 0
    """The source's time, in seconds, at the views' time 0."""
    subject: str | None = None
    """What the detector took the subject for, such as "person" or "dog"."""
    placed: bool = False
    """The camera was estimated from one video, with the subject starting at the origin."""
    path: tuple[tuple[float, float, float, float], ...] = ()
    """If the camera was placed from a fitted body: some of the source's times, each with that body's middle then."""
    bars: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    """Pixels of black padding at the left and right of the filmed pictures, and at their top and bottom."""
    generator: str | None = None
    method: str | None = None
    """The generator's own account of how it made the views."""
    notes: tuple[str, ...] = ()
    """What the user should know about the input, for the run's summary."""

    @field_serializer("source")
    def _without_folders(self, source: str | None) -> str | None:
        """Actors get passed on, and a path can name the user."""
        return source and PureWindowsPath(source).name  # which splits at either kind of slash

    def middles(self, times: Sequence[float]) -> np.ndarray:
        """[N, 3]: where the `path` is at some of the views' times."""
        known, *axes = np.transpose(self.path)
        return np.stack([np.interp(np.add(times, self.start), known, axis) for axis in axes], 1)

    def but(self, *notes: str, **changes: object) -> Origin:
        return self.model_copy(update={"notes": (*self.notes, *notes), **changes})


def not_stored(frame: int) -> np.ndarray:
    raise InputError("These views' generated pictures were not stored. Make them with `flex4d generate`.")


def _nothing_hidden(frame: int) -> None:
    return None


@dataclass(frozen=True)
class Track:
    """What one camera saw."""

    cameras: Sequence[Camera]
    """One for each frame."""
    read: Callable[[int], np.ndarray]
    """A frame's picture: uint8 [height, width, 4], RGB with straight alpha. Safe to call from threads."""
    has_alpha: bool
    real: bool = True
    """Filmed rather than generated."""
    files: Sequence[Path] = ()
    """Every file that `read` depends on. Without them, `Views.fingerprint` reads the pictures instead."""
    distortion: Distortion = field(default_factory=Distortion)
    """That of the files, which `read` takes out."""
    whole: Track | None = None
    """If frames were selected, the track with all that there were."""
    hidden: Callable[[int], np.ndarray | None] = _nothing_hidden
    """A frame's pixels in which another subject may be in front of this one, if any: bool [height, width]."""

    @property
    def is_drawn(self) -> bool:
        """It has no pictures: the fit draws those that it needs from the views' avatar."""
        return self.read is not_stored

    @property
    def threads(self) -> int:
        """How many pictures to work on at once."""
        return thread_count(self.cameras[0].width * self.cameras[0].height)

    @contextmanager
    def mapped[T](self, function: Callable[[int, np.ndarray], T], frames: Iterable[int]) -> Iterator[Iterator[T]]:
        """Gives `function(frame, picture)` for the frames in order, which threads read and compute ahead."""
        is_video = any(path.suffix.lower() not in PICTURE_ENDINGS for path in self.files)
        readers = 1 if is_video else self.threads  # a video decodes in order
        with (
            prefetched(lambda frame: (frame, self.read(frame)), frames, readers) as pictures,
            prefetched(lambda pair: function(*pair), pictures, self.threads) as results,
        ):
            yield results

    def each(self, function: Callable[[int, np.ndarray], object], frames: Iterable[int]) -> None:
        """Call `function(frame, picture)` for the frames, on threads."""
        with self.mapped(function, frames) as results:
            deque(results, 0)

    def select(self, frames: Sequence[int]) -> Track:
        cameras = [self.cameras[i] for i in frames]
        return replace(
            self,
            cameras=cameras,
            read=not_stored if self.is_drawn else lambda i: self.read(frames[i]),
            hidden=lambda i: self.hidden(frames[i]),
            whole=self.whole or self,
        )


@dataclass(frozen=True)
class Views:
    """Synchronised RGBA pictures with their cameras, read only when asked for. Its length is its frame count."""

    tracks: Mapping[str, Track]
    times: Sequence[float]
    """Seconds, rising."""
    fps: float
    calibrated: bool = True
    """False for a plain video, whose camera is a guess until `matte` places it."""
    origin: Origin = field(default_factory=Origin)
    point_files: Sequence[Path] = ()
    """One for each frame, or none."""
    source_times: Sequence[float] = ()
    """If frames were selected, the times of all that there were."""
    sound: Soundtrack | None = None
    avatar_folder: Path | None = None
    """That of the avatar from which the generated views were drawn."""
    subjects: Sequence[Views] = ()
    """If there are several, each one alone, the main one first: the same labels and times, its own alpha and origin."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def duration(self) -> float:
        """Seconds, with the last frame lasting as long as the others."""
        return self.times[-1] - self.times[0] + 1 / self.fps

    @property
    def labels(self) -> list[str]:
        return list(self.tracks)

    @property
    def cameras(self) -> dict[str, Sequence[Camera]]:
        return {label: track.cameras for label, track in self.tracks.items()}

    @property
    def files(self) -> list[Path]:
        own = [path for track in self.tracks.values() for path in track.files]
        return own + [path for subject in self.subjects for path in subject.files]

    @property
    def has_alpha(self) -> bool:
        return all(track.has_alpha for track in self.tracks.values())

    @property
    def threads(self) -> int:
        """How many frames to work on at once."""
        return min(track.threads for track in self.tracks.values())

    def camera(self, label: str, frame: int) -> Camera:
        return self.tracks[label].cameras[frame]

    def picture(self, label: str, frame: int) -> np.ndarray:
        """uint8 [height, width, 4], RGB with straight alpha."""
        return self.tracks[label].read(frame)

    def points(self, frame: int) -> Points | None:
        return Points.load(self.point_files[frame]) if self.point_files else None

    def select(self, labels: Sequence[str] | None = None, frames: Sequence[int] | None = None) -> Views:
        """Some of the cameras and frames. Time starts again from 0 at the first chosen frame."""
        if missing := [label for label in labels or () if label not in self.tracks]:
            raise InputError(f"There is no camera {missing[0]!r}. The cameras are {', '.join(self.tracks)}.")
        tracks = {label: self.tracks[label] for label in labels or self.tracks}
        subjects = tuple(subject.select(labels, frames) for subject in self.subjects)
        if frames is None:
            return replace(self, tracks=tracks, subjects=subjects)
        first = self.times[frames[0]]
        return replace(
            self,
            tracks={label: track.select(frames) for label, track in tracks.items()},
            times=[self.times[i] - first for i in frames],
            origin=self.origin.but(start=self.origin.start + first),
            point_files=[self.point_files[i] for i in frames] if self.point_files else (),
            source_times=self.source_times or [self.origin.start + time for time in self.times],
            subjects=subjects,
        )

    def cameras_at(self, source_times: Sequence[float]) -> dict[str, Sequence[Camera]]:
        """Each camera as it stood nearest to times on the source's clock: these views used as a rig."""
        frames = nearest_frames(np.add(self.times, self.origin.start), source_times)
        return {label: [track.cameras[i] for i in frames] for label, track in self.tracks.items()}

    def fingerprint(self) -> str:
        """A digest that changes whenever a picture, camera or time does, and not when files are moved."""
        origin = self.origin.model_dump(exclude={"source"})
        digest = hashlib.sha256(repr((np.asarray(self.times).tolist(), self.fps, self.calibrated, origin)).encode())
        for label, track in self.tracks.items():
            files = [file_digest(path) for path in track.files]
            digest.update(repr((label, track.has_alpha, track.real, track.distortion, files)).encode())
            for frame, camera in enumerate(track.cameras):
                digest.update(
                    camera.numbers.tobytes() + (b"" if track.files or track.is_drawn else track.read(frame).tobytes())
                )
        avatar_files = sorted(self.avatar_folder.rglob("[!.]*.safetensors")) if self.avatar_folder else []
        digest.update(repr([file_digest(path) for path in (*self.point_files, *avatar_files)]).encode())
        for subject in self.subjects:
            digest.update(subject.fingerprint().encode())
        return digest.hexdigest()


def nearest_frames(times: Sequence[float] | np.ndarray, wanted: Sequence[float] | np.ndarray) -> np.ndarray:
    """For each wanted time, the index of the nearest of the rising `times`; the earlier of two equally near."""
    times = np.asarray(times)
    return np.searchsorted((times[1:] + times[:-1]) / 2 + 1e-6, wanted)
