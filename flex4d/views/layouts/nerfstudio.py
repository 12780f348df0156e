"""The three layouts that have a transforms.json: ours, a plain nerfstudio still, and Diffuman4D's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.storage.files import read_json
from flex4d.views.folder import Transforms, read_views_folder
from flex4d.views.layouts.common import check_labels, frames_in, numbered_track, numbered_views
from flex4d.views.views import Views
from flex4d.views.world import in_our_world

_DIFFUMAN4D_FPS = 15.0


class _LooseTransforms(BaseModel):
    flex4d_version: Any = None
    frames: list[dict[str, Any]]


def matches(folder: Path) -> bool:
    return (folder / "transforms.json").is_file()


def read(folder: Path, fps: float | None) -> Views:
    source = folder / "transforms.json"
    loose = read_json(source, _LooseTransforms)
    entries = loose.frames
    if loose.flex4d_version is not None or any("frame" in entry for entry in entries):
        return read_views_folder(folder)
    are_pictures = all(str(entry.get("file_path")).lower().endswith(PICTURE_ENDINGS) for entry in entries)
    camera_folders = {path.name for path in folder.glob("images/*/")}
    labels = [str(entry.get("camera_label")) for entry in entries]
    is_diffuman4d = are_pictures and len(set(labels)) == len(labels) and not camera_folders.isdisjoint(labels)
    return _read_diffuman4d(folder) if is_diffuman4d else read_views_folder(folder)


def _read_diffuman4d(folder: Path) -> Views:
    """One entry for each camera. In a result, transforms_input.json lists those that were filmed."""
    source = folder / "transforms.json"
    inputs = folder / "transforms_input.json"
    transforms = read_json(source, Transforms)
    check_labels([str(entry.camera_label) for entry in transforms.frames], source)
    entries = {str(entry.camera_label): entry for entry in transforms.frames}
    filmed = set(entries)
    made_by = {}
    if inputs.is_file():  # a result keeps the whole rig's cameras, but holds pictures only for those it was asked for
        filmed = {str(entry.camera_label) for entry in read_json(inputs, Transforms).frames}
        entries = {label: entry for label, entry in entries.items() if (folder / "images" / label).is_dir()}
        made_by = {"generator": "Diffuman4D", "method": "imported"}
    frames = {label: frames_in(folder / "images" / label) for label in entries}
    tracks = {}
    for label, entry in entries.items():
        masks = frames_in(folder / "fmasks" / label) if (folder / "fmasks").is_dir() else None
        track = numbered_track(entry.camera(), frames[label], masks, entry.distortion)
        tracks[label] = replace(track, real=label in filmed)
    views = numbered_views(tracks, frames, transforms.fps or _DIFFUMAN4D_FPS, source)
    return in_our_world(replace(views, origin=views.origin.but(**made_by)), source)
