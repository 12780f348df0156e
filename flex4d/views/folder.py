"""Reading a views folder: nerfstudio's transforms.json with a camera label, frame and time in each entry."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from flex4d.cameras.records import CameraRecord
from flex4d.errors import InputError
from flex4d.files import read_json
from flex4d.views.pictures import PICTURE_ENDINGS
from flex4d.views.tracks import picture_track, synchronised, undistorted, video_track
from flex4d.views.views import Origin, Track, Views

VERSION = 1
DEFAULT_FPS = 30.0
_INHERITED = ("w", "h", "fl_x", "fl_y", "cx", "cy", "k1", "k2", "k3", "p1", "p2")


class Entry(CameraRecord):
    file_path: str = Field(pattern=r"^[^\x00]{1,1000}$")
    frame: int = Field(default=0, ge=0)
    time: float | None = Field(default=None, gt=-1e10, lt=1e10)
    generated: bool = False
    k1: float = 0
    k2: float = 0
    k3: float = 0
    p1: float = 0
    p2: float = 0

    @property
    def distortion(self) -> tuple[float, ...]:
        return self.k1, self.k2, self.p1, self.p2, self.k3

    def path(self, folder: Path) -> Path:
        return folder / self.file_path.replace("\\", "/")


class Transforms(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: int = Field(default=VERSION, alias="flex4d_version")
    camera_model: Literal["OPENCV", "PINHOLE", "SIMPLE_PINHOLE"] = "OPENCV"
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
        if not shared:
            return data
        return data | {"frames": [shared | entry if isinstance(entry, dict) else entry for entry in data["frames"]]}


def points_file(folder: Path, frame: int) -> Path:
    return folder / "points" / f"{frame:06d}.safetensors"


def read_views_folder(folder: Path) -> Views:
    """Entries without a camera label, as in a plain nerfstudio folder, are each a camera of one still frame."""
    source = folder / "transforms.json"
    transforms = read_json(source, Transforms)
    groups = defaultdict(list)
    for index, entry in enumerate(transforms.frames + transforms.references):
        groups[entry.camera_label or f"{index:02d}"].append(entry)
    tracks, clocks, fps = {}, {}, transforms.fps
    for label, entries in groups.items():
        entries.sort(key=lambda entry: entry.frame)
        first = entries[0]
        if len(entries) == 1 and first.path(folder).suffix.lower() not in PICTURE_ENDINGS:
            track, video = video_track(first.camera(), first.path(folder))
            fps = fps or video.fps
            if abs(video.fps / fps - 1) < 0.002:  # otherwise the stated rate stands, as for slow-motion files
                clocks[label] = video.times
        else:
            track = _pictures(entries, label, source)
            if all(entry.time is not None for entry in entries):
                clocks[label] = np.array([entry.time for entry in entries])
        tracks[label] = replace(undistorted(track, first.distortion), real=not first.generated)
    views = synchronised(tracks, fps or DEFAULT_FPS, source)
    if len({entries[0].frame for entries in groups.values()}) > 1 and len(views) > 1:
        raise InputError(f"In {source}, the cameras start at different frames. Trim every camera to the same frames.")
    if clocks:
        times = _common_times(clocks, source)
        rate = fps or ((len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else DEFAULT_FPS)
        views = replace(views, times=times, fps=rate)
    points = [points_file(folder, frame) for frame in range(len(views))]
    return replace(views, origin=transforms.origin, point_files=points if all(map(Path.is_file, points)) else ())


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


def _common_times(clocks: dict[str, np.ndarray], source: Path) -> list[float]:
    leader, times = next(iter(clocks.items()))
    steps = np.diff(times)
    if (steps < 1e-6).any():
        raise InputError(f"In {source}, the times of camera {leader} do not rise from frame to frame. Correct them.")
    for label, clock in clocks.items():
        if len(steps) and np.abs(clock - times).max() > np.median(steps) / 2:
            raise InputError(
                f"In {source}, cameras {leader} and {label} are over half a frame apart. Synchronise them."
            )
    return times.tolist()
