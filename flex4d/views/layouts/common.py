"""What the readers of other tools' layouts share."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from flex4d.cameras import Camera
from flex4d.cameras.records import Centre, Focal, Pose, Side
from flex4d.cameras.upright import upright_turn
from flex4d.errors import InputError
from flex4d.files import validate
from flex4d.settings import MAX_CAMERAS
from flex4d.views.pictures import pictures_in, read_picture
from flex4d.views.tracks import picture_track, synchronised, undistorted
from flex4d.views.views import Track, Views

Frames = dict[int, Path]
"""One camera's files by their frame numbers."""
Bounded = Annotated[float, Field(gt=-1e6, lt=1e6)]
_Zero = Annotated[float, Field(gt=-1e-3, lt=1e-3)]
_One = Annotated[float, Field(gt=0.999, lt=1.001)]
_Skew = Annotated[float, Field(gt=-5, lt=5)]  # calibration leaves a trace of it, which a pinhole camera drops


class Calibration(BaseModel):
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
        if not (number := re.search(r"([0-9]{1,9})[^0-9]*$", path.stem)):
            raise InputError(f"The name of {path} has no frame number. Rename it, or move it away.")
        if (other := found.setdefault(int(number[1]), path)) != path:
            raise InputError(f"{other} and {path.name} are the same frame. Move one of them away.")
    return dict(sorted(found.items()))


def frames_in(folder: Path) -> Frames:
    if not folder.is_dir() or not (frames := by_number(pictures_in(folder))):
        raise InputError(f"{folder} should hold a camera's pictures, but has none. Restore them, or drop that camera.")
    return frames


def size_of(frames: Frames) -> tuple[int, int]:
    height, width, _ = read_picture(next(iter(frames.values()))).shape
    return width, height


def numbered_track(camera: Camera, frames: Frames, masks: Frames | None, distortion: Sequence[float] = ()) -> Track:
    if masks is not None and (missing := frames.keys() - masks.keys()):
        raise InputError(f"{frames[min(missing)]} has no mask, though others have. Restore it, or remove all masks.")
    mask_files = [] if masks is None else [masks[number] for number in frames]
    return undistorted(picture_track([camera] * len(frames), list(frames.values()), mask_files), distortion)


def numbered_views(tracks: Mapping[str, Track], frames: Mapping[str, Frames], fps: float, source: Path) -> Views:
    """Views whose times come from frame numbers at `fps`, which may skip but must be the same for every camera."""
    numbers = sorted(set().union(*frames.values()))
    for label, own in frames.items():
        if missing := set(numbers) - own.keys():
            raise InputError(
                f"In {source}, camera {label} lacks frame {min(missing)}. Give every camera the same frames."
            )
    step = float(np.median(np.diff(numbers))) if len(numbers) > 1 else 1
    return synchronised(tracks, fps / step, source, [(number - numbers[0]) / fps for number in numbers])


def upright(views: Views, turn: np.ndarray | None = None) -> Views:
    """The views in a world whose +Z is up. Without a `turn` [3, 3], the cameras tell which way that is."""
    move = np.eye(4)
    move[:3, :3] = upright_turn([c[0] for c in views.cameras.values()]) if turn is None else turn
    if np.array_equal(move, np.eye(4)):
        return views
    tracks = {
        label: replace(track, cameras=[track.cameras[0].moved(move)] * len(views))
        for label, track in views.tracks.items()
    }
    up = ", ".join(f"{round(value, 2) + 0:g}" for value in move[2, :3])
    return replace(views, tracks=tracks, origin=views.origin.but(f"The world was turned so that ({up}) is +Z, up."))
