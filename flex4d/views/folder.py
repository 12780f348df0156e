"""Reading a views folder: nerfstudio's transforms.json with a camera label, frame and time in each entry."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from flex4d.cameras.distortion import DistortionRecord, check_lens_keys
from flex4d.cameras.keys import check_keys
from flex4d.cameras.records import CameraRecord
from flex4d.errors import InputError
from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.media.soundtrack import Soundtrack
from flex4d.storage.files import read_json
from flex4d.storage.records import AVATAR_FOLDER, SUBJECTS_FOLDER, VIEWS_MANIFEST
from flex4d.views.clocks import mean_rate
from flex4d.views.tracks import picture_track, synchronised, undistorted, video_clocks, video_track
from flex4d.views.undrawn import with_undrawn
from flex4d.views.views import Origin, Track, Views
from flex4d.views.world import in_our_world

VERSION = 1
DEFAULT_FPS = 30.0
_INHERITED = ("w", "h", "fl_x", "fl_y", "cx", "cy", *DistortionRecord.model_fields)
_RATE_TOLERANCE = 0.02  # the share by which the times' rate may differ from fps
_LONGEST_STEP_FRAMES = 500  # our own variable rates stay far below this; milliseconds come to 1,000
_MAX_DRIFT_FRAMES = 0.25


class Entry(CameraRecord, DistortionRecord):
    file_path: str = Field(pattern=r"^[^\x00]{1,1000}$")
    frame: int = Field(default=0, ge=0)
    time: float | None = Field(default=None, gt=-1e10, lt=1e10)
    generated: bool = False

    @property
    def is_picture(self) -> bool:
        return self.file_path.lower().endswith(PICTURE_ENDINGS)

    def path(self, folder: Path) -> Path:
        return folder / self.file_path.replace("\\", "/")


class Transforms(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: int | None = Field(default=None, alias="flex4d_version")
    fps: float | None = Field(default=None, ge=1e-3, le=1e5)
    origin: Origin = Origin()
    frames: list[Entry] = Field(min_length=1)
    references: list[Entry] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _inherit_intrinsics(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("frames"), list):
            return data
        if isinstance(version := data.get("flex4d_version"), int) and version > VERSION:
            raise ValueError(f"a newer flex4d wrote these views (format {version}), so flex4d needs upgrading")
        shared = {key: data[key] for key in _INHERITED if key in data}
        lists = {key: data[key] for key in ("frames", "references") if isinstance(data.get(key), list)}
        lists = {key: [shared | e if isinstance(e, dict) else e for e in entries] for key, entries in lists.items()}
        _check_keys(data, [entry for entries in lists.values() for entry in entries if isinstance(entry, dict)])
        return data | lists

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        unlabelled = [entry for entry in self.frames if entry.camera_label is None]
        if unlabelled and len(unlabelled) < len(self.frames):
            raise ValueError(f"the entry for {unlabelled[0].file_path} has no camera_label, though others have")
        if len({(entry.frame, entry.time) for entry in unlabelled if entry.is_picture}) > 1:
            raise ValueError("the pictures have different times or frames, so each needs a camera_label and a frame")
        return self


def _check_keys(data: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    """Other tools' keys pass, unless they would change the result if they were spelled as ours."""
    labels = [str(entry["camera_label"]) for entry in entries if "camera_label" in entry]
    is_sequence = len(set(labels)) < len(labels)
    unused = () if is_sequence else ("fps", "frame", "time")
    in_every_entry = [key for key in _INHERITED if all(key in entry for entry in entries)]
    check_keys(data, ("fps", *_INHERITED), ignored=(*unused, *in_every_entry))
    check_lens_keys(data, _INHERITED)
    known = tuple(Entry.model_fields)
    for entry in entries:
        check_keys(entry, known, ignored=unused)
        check_lens_keys(entry, _INHERITED)


def points_file(folder: Path, frame: int) -> Path:
    return folder / "points" / f"{frame:06d}.safetensors"


def subject_folder(folder: Path, index: int) -> Path:
    """Where a result of several subjects keeps one of them. `index` counts from 0, and the names from 1."""
    return folder / SUBJECTS_FOLDER / str(index + 1)


def read_views_folder(folder: Path) -> Views:
    """The views of all that was filmed, with those of each subject if there are several."""
    views = _read(folder)
    count = sum(path.parent.name.isdecimal() for path in folder.glob(f"{SUBJECTS_FOLDER}/*/{VIEWS_MANIFEST}"))
    subjects = tuple(_read(subject_folder(folder, index)) for index in range(count))
    for index, subject in enumerate(subjects):
        if subject.labels != views.labels or len(subject) != len(views):
            raise InputError(
                f"{subject_folder(folder, index)} has other cameras or frames than {folder}. Give every subject the "
                "same camera labels and frames."
            )
    return replace(views, subjects=subjects)


def _read(folder: Path) -> Views:
    """Entries without a camera label, as in a plain nerfstudio folder, are each a camera of one still frame."""
    source = folder / VIEWS_MANIFEST
    transforms = read_json(source, Transforms)
    groups = defaultdict(list)
    for index, entry in enumerate(transforms.frames + transforms.references):
        groups[entry.camera_label or f"{index:02d}"].append(entry)
    tracks = {}
    videos = {}
    clocks = {}
    for label, entries in groups.items():
        entries.sort(key=lambda entry: entry.frame)
        first = entries[0]
        if len(entries) == 1 and not first.is_picture:
            track, videos[label] = video_track(first.camera(), first.path(folder))
        else:
            track = _pictures(entries, label, source)
            if any(entry.time is not None for entry in entries):
                clocks[label] = _clock(entries, label, source)
        tracks[label] = replace(undistorted(track, first.distortion), real=not first.generated)
    is_still = all(len(track.cameras) == 1 for track in tracks.values())
    if len({entries[0].frame for entries in groups.values()}) > 1 and not is_still:
        raise InputError(f"In {source}, the cameras start at different frames. Trim every camera to the same frames.")
    notes = _check_times(clocks, transforms, source)
    rates = [video.fps for video in videos.values()] + [mean_rate(clock, DEFAULT_FPS) for clock in clocks.values()]
    for label, clock in video_clocks(videos, transforms.fps, source).items():
        clocks[label] = clock + (groups[label][0].time or 0)
    views = synchronised(tracks, transforms.fps or next(iter(rates), DEFAULT_FPS), source, clocks)
    points = [points_file(folder, frame) for frame in range(len(views))]
    origin = transforms.origin.but(*views.origin.notes, *notes)
    avatar_folder = folder / AVATAR_FOLDER if (folder / AVATAR_FOLDER / "avatar.safetensors").is_file() else None
    views = replace(views, sound=Soundtrack.kept_in(folder, origin.start), avatar_folder=avatar_folder)
    views = replace(views, tracks=with_undrawn(views.tracks, folder))
    views = replace(views, origin=origin, point_files=points if all(map(Path.is_file, points)) else ())
    return in_our_world(views, source) if transforms.version is None else views


def _pictures(entries: list[Entry], label: str, source: Path) -> Track:
    for before, after in pairwise(entries):
        if after.frame != before.frame + 1:
            fault = (
                f"has frame {after.frame} twice" if after.frame == before.frame else f"lacks frame {before.frame + 1}"
            )
            raise InputError(f"In {source}, camera {label} {fault}. Give each camera one entry for every frame.")
        if after.distortion != before.distortion:
            raise InputError(f"In {source}, camera {label} changes its distortion. Undistort its pictures first.")
    return picture_track([entry.camera() for entry in entries], [entry.path(source.parent) for entry in entries])


def _clock(entries: list[Entry], label: str, source: Path) -> np.ndarray:
    if untimed := next((entry for entry in entries if entry.time is None), None):
        raise InputError(f"In {source}, frame {untimed.frame} of camera {label} has no time. Give all or none a time.")
    times = np.array([entry.time for entry in entries])
    if (np.diff(times) < 1e-6).any():
        raise InputError(f"In {source}, the times of camera {label} do not rise from frame to frame. Correct them.")
    return times


def _check_times(clocks: dict[str, np.ndarray], transforms: Transforms, source: Path) -> list[str]:
    """Refuse times that cannot be seconds. Gives a note for those that may not be."""
    sequences = [clock for clock in clocks.values() if len(clock) > 1]
    if not sequences:
        return []
    times = sequences[0]
    fps = transforms.fps
    found = f"In {source}, time runs from {times[0]:g} to {times[-1]:g} in {len(times)} frames"
    fix = "Give time in seconds, not in milliseconds, frames or shares of the clip"
    if fps is None:
        if mean_rate(times, DEFAULT_FPS) <= 1:
            raise InputError(f"{found}. {fix}; if the clip really is so slow, state its fps.")
        is_unit_range = times[0] == 0 and times[-1] == 1
        return ["The times from 0 to 1 were taken for seconds, as no fps is stated."] if is_unit_range else []
    if transforms.version is None:
        agrees = any(_has_rate(clock, fps) for clock in sequences)
    else:
        agrees = np.diff(times).min() * fps < _LONGEST_STEP_FRAMES
    if not agrees:
        raise InputError(f"{found}, which at fps {fps:g} span {(len(times) - 1) / fps:.4g} s. {fix}, or correct fps.")
    return []


def _has_rate(times: np.ndarray, fps: float) -> bool:
    """Whether rounding, jitter or dropped frames explain how the times differ from that rate."""
    steps = np.diff(times) * fps
    typical = np.array([steps.mean(), np.quantile(steps, 0.5, method="lower")])
    drift = np.abs(np.cumsum(steps - 1)).max()  # in frames
    return bool(np.abs(typical - 1).min() < _RATE_TOLERANCE or drift < _MAX_DRIFT_FRAMES)
