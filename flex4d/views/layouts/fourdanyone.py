"""4DAnyone's output: cameras.json, metadata.json and one generated video for each camera."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from flex4d.cameras.camera import WORLD_TO_Y_UP
from flex4d.storage.files import read_json
from flex4d.views.layouts.common import Calibration, Pinhole, check_labels
from flex4d.views.tracks import synchronised, video_clocks, video_track
from flex4d.views.views import Views
from flex4d.views.world import in_our_world


def _ratio(text: object) -> object:
    if not isinstance(text, str) or "/" not in text:
        return text
    frames, seconds = map(float, text.split("/"))
    return frames / seconds if seconds else 0


class _VideoEntry(Calibration):
    camera_id: int = Field(ge=0, lt=10**6)
    video: str = Field(pattern=r"^[^\x00]{1,250}$")


class _CamerasFile(Pinhole):
    cameras: list[_VideoEntry]


class _VideoSettings(BaseModel):
    fps: Annotated[float, BeforeValidator(_ratio), Field(ge=1e-3, le=1e5)]


class _MetadataFile(BaseModel):
    output: _VideoSettings


def matches(folder: Path) -> bool:
    return (folder / "cameras.json").is_file()


def read(folder: Path, fps: float | None) -> Views:
    source = folder / "cameras.json"
    metadata = folder / "metadata.json"
    cameras = read_json(source, _CamerasFile).cameras
    check_labels([str(entry.camera_id) for entry in cameras], source)
    tracks = {}
    videos = {}
    for entry in cameras:
        label = f"{entry.camera_id:02d}"
        track, videos[label] = video_track(entry.camera(), folder / entry.video.replace("\\", "/"))
        tracks[label] = replace(track, real=False)
    stated = read_json(metadata, _MetadataFile).output.fps if metadata.exists() else None
    views = synchronised(tracks, stated or videos[label].fps, source, video_clocks(videos, stated, metadata))
    origin = views.origin.but(subject="person", generator="4DAnyone", method="imported")
    return in_our_world(replace(views, origin=origin), source, WORLD_TO_Y_UP.T)
