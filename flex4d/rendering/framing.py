"""Choosing a render's cameras from the options that ask for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from flex4d.cameras import Rig
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.rendering.ensemble import Ensemble
from flex4d.rendering.look_at import close_up
from flex4d.rendering.shots import CLOSE_UP_FOCAL, PITCH, Aim, Shot, Timing, follow_path, orbit, reframed
from flex4d.rendering.source import SourceCameras
from flex4d.storage.files import read_json
from flex4d.views import Views
from flex4d.views.rigs import RigSource, rig_cameras

SOURCE = "source"
DEFAULT_SIZE = (512, 512)
_ORBIT = "orbit"


@dataclass(frozen=True)
class CameraOptions:
    """Those of `render`, checked against one another."""

    rig: RigSource | None
    camera_path: str | Path | None
    camera: str | None
    azimuth: float | None
    pitch: float | None
    distance: float | None
    look_at: str | Sequence[float] | None
    is_over_source: bool

    def __post_init__(self) -> None:
        if self.camera not in (None, SOURCE, _ORBIT):
            raise InputError(f"--camera is {SOURCE} or {_ORBIT}, not {self.camera!r}. A file goes to --camera-path.")
        aims = {"--azimuth": self.azimuth, "--pitch": self.pitch, "--distance": self.distance}
        aims_given = [name for name, value in (aims | {"--look-at": self.look_at}).items() if value is not None]
        chosen = {"--rig": self.rig, "--camera-path": self.camera_path, f"--camera {self.camera}": self.camera}
        choices = [name for name, value in chosen.items() if value is not None]
        if self.camera != _ORBIT:
            choices += aims_given[:1]
        if len(choices) > 1:
            raise InputError(f"{choices[0]} and {choices[1]} each choose the camera. Leave one of them out.")
        if self.is_over_source and choices and not self.names_source:
            raise InputError(f"--background source fits only the real camera. Leave out {choices[0]}.")
        self._check_numbers()

    def _check_numbers(self) -> None:
        if not abs(self.azimuth or 0) < 1e6:
            raise InputError("--azimuth must be a finite number of degrees: 0 is the front, and 180 the back.")
        if not abs(self.pitch or 0) <= 90:
            raise InputError("--pitch must be from -90 to 90 degrees: 0 is level, and 90 looks straight down.")
        if self.distance is not None and not 0.02 <= self.distance <= 1e4:
            raise InputError("--distance must be from 0.02 to 10,000 metres.")
        point = (0, 0, 0) if self.look_at is None or isinstance(self.look_at, str) else self.look_at
        if np.shape(point) != (3,) or not (np.abs(point) < 1e6).all():
            raise InputError("--look-at takes a joint, such as head, or three finite numbers, as 0,0,1.5.")

    @property
    def names_source(self) -> bool:
        """A file or folder called "source" is still a rig."""
        return self.camera == SOURCE or (self.rig == SOURCE and not Path(SOURCE).exists())


@dataclass(frozen=True)
class Framing:
    """Plans the shots, and collects what the user should know about them."""

    ensemble: Ensemble
    timing: Timing
    size: tuple[int, int] | None
    fps: float | None
    notes: list[str] = field(default_factory=list)

    def aimed(self, options: CameraOptions) -> Shot:
        """An orbit. An azimuth holds the camera there, unless an orbit is asked for or nothing else would move."""
        usual_pitch = 0 if isinstance(options.look_at, str) else PITCH  # from above, a face seems to bow
        pitch = usual_pitch if options.pitch is None else options.pitch
        turns = options.azimuth is None or options.camera == _ORBIT
        aim = Aim(options.azimuth or 0, pitch, options.distance, turns)
        if isinstance(options.look_at, str):
            target = close_up(self.ensemble.members[0], options.look_at)
            self.notes.extend([target.note] if target.note else [])
            aim = replace(aim, extent=target.extent, focal=CLOSE_UP_FOCAL)
        elif options.look_at is not None:
            point = np.array(options.look_at, float)
            radius = self.ensemble.extent([0])[1]
            aim = replace(aim, extent=lambda times: (np.tile(point, (len(times), 1)), radius))
        return orbit(self.ensemble, self.timing, self.size or DEFAULT_SIZE, self.fps, aim)

    def along(self, path: Path) -> Shot:
        return follow_path(self.ensemble, self.timing, read_json(path, CameraPath), self.size, self.fps)

    def from_rig(self, rig: Rig | Views) -> dict[str, Shot]:
        ensemble = self.ensemble
        times = list(dict.fromkeys(self.timing.samples(ensemble, self.fps)))
        follows_subject = isinstance(rig, Rig) and rig.rings
        centres, radius = ensemble.extent(times) if follows_subject else (np.zeros((len(times), 3)), 1.0)
        source_times = np.add(times, ensemble.members[0].actor.origin.start).tolist()
        shots = {}
        for label, cameras in rig_cameras(rig, source_times, centres, radius).items():
            sized = [reframed(camera, self.size) for camera in cameras] if self.size else cameras
            shots[label] = Shot(self.fps or ensemble.fps, times, sized.__getitem__)
        return shots

    def from_source_rig(self, source: SourceCameras) -> dict[str, Shot]:
        """Every real camera."""
        rate = self.fps or source.actor.fps
        asked = self.timing.samples(source.actor, self.fps)
        times = list(dict.fromkeys(source.shot(source.views.labels[0], asked, rate, None).times))
        return {label: source.shot(label, times, rate, self.size) for label in source.views.labels}

    def through_source(self, source: SourceCameras, *, is_still: bool, is_video: bool) -> Shot:
        """The first real camera, for as long as its clip lasts. It moves on past a frozen actor, except in a still."""
        actor = source.actor
        timing = self.timing
        timing.span(actor)
        clock = timing if is_still else replace(timing, freeze=None)
        is_as_filmed = self.fps is None and timing.speed == 1
        rate = self.fps or actor.fps
        needs_even_rate = is_video or not is_as_filmed
        times = clock.played(actor, rate, is_as_filmed) if needs_even_rate else clock.samples(actor, None)
        shot = source.shot(source.views.labels[0], times, rate, self.size)
        if timing.freeze is not None and not is_still:
            shot = replace(shot, times=timing.samples(actor, None) * len(times))
        self._note_unseen(shot)
        return replace(shot, live=(times[0], len(times) / rate) if timing.is_live(actor) else None)

    def _note_unseen(self, shot: Shot) -> None:
        """The real camera cannot draw back to take in further actors."""
        for number, member in enumerate(self.ensemble.members[1:], 2):
            for frame, centre in enumerate(member.extent(shot.times)[0]):
                camera = shot.camera(frame)
                x, y, depth = camera.project(centre)
                if depth > 0 and 0 < x < camera.width and 0 < y < camera.height:
                    break
            else:
                self.notes.append(f"Actor {number} is mostly outside the real camera's picture. Give it a --position.")
