"""What the readers of other tools' layouts share."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from flex4d.cameras import Camera
from flex4d.cameras.distortion import Distortion, check_lens_keys
from flex4d.cameras.records import Centre, Focal, Pose, Side
from flex4d.errors import InputError
from flex4d.media.pictures import pictures_in, read_picture
from flex4d.settings import MAX_CAMERAS
from flex4d.storage.files import validate
from flex4d.views.tracks import picture_track, synchronised, undistorted
from flex4d.views.views import Track, Views

Frames = dict[int, Path]
"""One camera's files by their frame numbers."""
Bounded = Annotated[float, Field(gt=-1e6, lt=1e6)]
_Zero = Annotated[float, Field(gt=-1e-3, lt=1e-3)]
_One = Annotated[float, Field(gt=0.999, lt=1.001)]
_Skew = Annotated[float, Field(gt=-5, lt=5)]  # calibration leaves a trace of it, which a pinhole camera drops


class Pinhole(BaseModel):
    """A record in a layout that has no distortion, so that any is refused."""

    @model_validator(mode="before")
    @classmethod
    def _check_lens(cls, data: Any) -> Any:
        if isinstance(data, dict):
            check_lens_keys(data)
        return data


class Calibration(Pinhole):
    """A camera with OpenCV's axes."""

    model_config = ConfigDict(allow_inf_nan=False)

    K: tuple[tuple[Focal, _Skew, Centre], tuple[_Zero, Focal, Centre], tuple[_Zero, _Zero, _One]]
    camera_to_world: Pose
    image_width: Side
    image_height: Side

    def camera(self) -> Camera:
        (fx, _, cx), (_, fy, cy), _ = self.K
        return Camera(np.array(self.camera_to_world), fx, fy, cx, cy, self.image_width, self.image_height)


def calibrated(matrix: Any, camera_to_world: np.ndarray, size: Sequence[float], source: str) -> Camera:
    fields = {"K": np.asarray(matrix).tolist(), "camera_to_world": camera_to_world.tolist()}
    return validate(fields | {"image_width": size[0], "image_height": size[1]}, Calibration, source).camera()


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def check_labels(labels: Collection[str], source: Path) -> None:
    if not 1 <= len(labels) <= MAX_CAMERAS:
        raise InputError(f"{source} has {len(labels)} cameras. There must be between 1 and {MAX_CAMERAS}.")
    if len(set(labels)) < len(labels):
        raise InputError(f"{source} names a camera twice. Give each camera one entry.")


def by_number(paths: Iterable[Path]) -> Frames:
    """Files or folders by the number that ends their names, in rising order."""
    found: Frames = {}
    for path in paths:
        number = re.search(r"([0-9]{1,9})[^0-9]*$", path.stem)
        if not number:
            raise InputError(f"The name of {path} has no frame number. Rename it, or move it away.")
        other = found.setdefault(int(number[1]), path)
        if other != path:
            raise InputError(f"{other} and {path.name} are the same frame. Move one of them away.")
    return dict(sorted(found.items()))


def frames_in(folder: Path) -> Frames:
    frames = by_number(pictures_in(folder)) if folder.is_dir() else {}
    if not frames:
        raise InputError(f"{folder} should hold a camera's pictures, but has none. Restore them, or drop that camera.")
    return frames


def size_of(frames: Frames) -> tuple[int, int]:
    height, width, _ = read_picture(next(iter(frames.values()))).shape
    return width, height


def numbered_track(camera: Camera, frames: Frames, masks: Frames | None, distortion: Distortion | None = None) -> Track:
    if masks is not None and (missing := frames.keys() - masks.keys()):
        raise InputError(f"{frames[min(missing)]} has no mask, though others have. Restore it, or remove all masks.")
    mask_files = [] if masks is None else [masks[number] for number in frames]
    track = picture_track([camera] * len(frames), list(frames.values()), mask_files)
    return undistorted(track, distortion) if distortion else track


def numbered_views(tracks: Mapping[str, Track], frames: Mapping[str, Frames], fps: float, source: Path) -> Views:
    """Views whose times come from frame numbers at `fps`, which may skip but must be the same for all but the last."""
    numbers = sorted(set().union(*frames.values()))
    for label, own in frames.items():
        if missing := set(numbers[:-1] or numbers) - own.keys():
            raise InputError(
                f"In {source}, camera {label} lacks frame {min(missing)}. Give every camera the same frames."
            )
    step = float(np.median(np.diff(numbers))) if len(numbers) > 1 else 1
    clocks = {label: np.subtract(list(own), numbers[0]) / fps for label, own in frames.items()}
    return synchronised(tracks, fps / step, source, clocks)
