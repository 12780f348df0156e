"""An EasyVolcap or EasyMocap capture: intri.yml, extri.yml, and images/CAMERA or videos/CAMERA.mp4."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, Field
from scipy.spatial.transform import Rotation

from flex4d.cameras import Camera
from flex4d.cameras.distortion import Distortion
from flex4d.cameras.records import Label
from flex4d.errors import InputError
from flex4d.media.video import Video
from flex4d.storage.files import validate
from flex4d.views.folder import DEFAULT_FPS
from flex4d.views.layouts import common
from flex4d.views.tracks import synchronised, undistorted, video_track
from flex4d.views.views import Views
from flex4d.views.world import in_our_world

_DISTORTIONS = (4, 5, 8, 12, 14)  # the lengths of OpenCV's models


class _Names(common.Pinhole):
    names: list[Label]


class _Matrix(BaseModel):
    data: list[common.Bounded]


class _Size(BaseModel):
    W: float = Field(default=0, lt=1e6, allow_inf_nan=False)
    H: float = Field(default=0, lt=1e6, allow_inf_nan=False)


class _FileStorage:
    """OpenCV's dialect of YAML. The base loader builds only text, lists and mappings, so names such as 01 stay."""

    def __init__(self, path: Path) -> None:
        text = re.sub(r"(?m)^\s*%YAML.*", "", common.read_text(path))
        self.path = path
        try:
            self.fields: Any = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
        if not isinstance(self.fields, dict):
            raise InputError(f"{path} holds no cameras. Restore it.")

    def matrix(self, *keys: str, sizes: tuple[int, ...]) -> np.ndarray:
        """The first of the keys that the file has, flat."""
        key = next((key for key in keys if key in self.fields), keys[0])
        data = validate(self.fields[key], _Matrix, f"{self.path}, {key}").data if key in self.fields else []
        if len(data) not in sizes:
            raise InputError(f"In {self.path}, {key} must be a matrix of {sizes[0]} numbers. Correct it.")
        return np.array(data)

    def distortion(self, label: str) -> Distortion:
        """Distortion is optional, so a key for it that is spelled otherwise must not pass for none."""
        keys = f"D_{label}", f"dist_{label}"
        other = re.compile(rf"(d|dist[a-z_]*|[kp]\d|xi)_{re.escape(label)}", re.IGNORECASE)
        if typed := next((key for key in self.fields if key not in keys and other.fullmatch(key)), None):
            raise InputError(f"In {self.path}, {typed} is not read. Give OpenCV's coefficients as {keys[1]}.")
        return Distortion(tuple(self.matrix(*keys, sizes=(*_DISTORTIONS, 0))))


def matches(folder: Path) -> bool:
    return (folder / "intri.yml").is_file() or (folder / "extri.yml").is_file()


def read(folder: Path, fps: float | None) -> Views:
    intrinsics = _FileStorage(folder / "intri.yml")
    extrinsics = _FileStorage(folder / "extri.yml")
    labels = [label for label in validate(intrinsics.fields, _Names, intrinsics.path).names if label != "none"]
    common.check_labels(labels, intrinsics.path)
    distortions = {label: intrinsics.distortion(label) for label in labels}

    def camera(label: str, size: tuple[int, int]) -> Camera:
        stored = extrinsics.matrix(f"R_{label}", f"Rot_{label}", sizes=(3, 9))
        rotation = Rotation.from_rotvec(stored).as_matrix() if len(stored) == 3 else stored.reshape(3, 3)
        pose = np.column_stack([rotation.T, -rotation.T @ extrinsics.matrix(f"T_{label}", sizes=(3,))])
        given = {side: intrinsics.fields[key] for side in "WH" if (key := f"{side}_{label}") in intrinsics.fields}
        stated = validate(given, _Size, f"{intrinsics.path}, camera {label}")
        source = f"{folder}, camera {label}"
        matrix = intrinsics.matrix(f"K_{label}", sizes=(9,)).reshape(3, 3)
        return common.calibrated(matrix, pose, (stated.W, stated.H) if min(stated.W, stated.H) > 0 else size, source)

    tracks = {}
    if (folder / "videos").is_dir() and not (folder / "images").is_dir():
        clocks = {}
        for label in labels:
            path = folder / "videos" / f"{label}.mp4"
            if not path.is_file():
                raise InputError(f"{path} is missing. Restore it, or drop that camera from {intrinsics.path.name}.")
            video = Video(path)
            track = video_track(camera(label, (video.width, video.height)), path)[0]
            tracks[label] = undistorted(track, distortions[label])
            clocks[label] = video.times
        return in_our_world(synchronised(tracks, video.fps, folder, clocks), folder)
    frames = {label: common.frames_in(folder / "images" / label) for label in labels}
    for label, own in frames.items():
        masks = common.frames_in(folder / "masks" / label) if (folder / "masks").is_dir() else None
        tracks[label] = common.numbered_track(camera(label, common.size_of(own)), own, masks, distortions[label])
    return in_our_world(common.numbered_views(tracks, frames, fps or DEFAULT_FPS, folder), folder)
