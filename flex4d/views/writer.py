"""Writing a views folder."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.records import camera_fields
from flex4d.media.pictures import write_picture
from flex4d.storage.files import write_json
from flex4d.views.folder import VERSION, points_file
from flex4d.views.picture_cache import cached_picture, remember
from flex4d.views.points import Points
from flex4d.views.undrawn import save_undrawn
from flex4d.views.views import Origin


class ViewsWriter:
    """Takes pictures in any order and from any thread. Each appears whole, so `has` tells a rerun what to skip."""

    def __init__(
        self,
        folder: Path,
        cameras: Mapping[str, Sequence[Camera]],
        times: Sequence[float],
        fps: float,
        *,
        is_compact: bool = False,
    ) -> None:
        self._is_compact = is_compact
        self.folder = folder
        self.cameras = cameras
        self.times = times
        self.fps = fps
        self.notes: list[str] = []
        """What the user should know about the pictures, for the run's summary."""
        self.undrawn: Collection[str] = ()
        """The cameras whose pictures are left for the fit to draw from an avatar."""

    def path(self, label: str, frame: int) -> Path:
        return self.folder / _name(label, frame)

    def has(self, label: str, frame: int) -> bool:
        return self.path(label, frame).exists()

    def read(self, label: str, frame: int) -> np.ndarray:
        return cached_picture(self.path(label, frame))

    def write(self, label: str, frame: int, picture: np.ndarray) -> None:
        """Store uint8 [height, width, 4] with straight alpha, at the size of that camera."""
        camera = self.cameras[label][frame]
        if picture.shape != (camera.height, camera.width, 4) or picture.dtype != np.uint8:
            raise ValueError(f"camera {label} takes uint8 {camera.height}×{camera.width}×4, not {picture.shape}")
        write_picture(self.path(label, frame), picture, is_compact=self._is_compact)
        if self._is_compact:  # which is slow to decode
            remember(self.path(label, frame), picture)

    def write_points(self, frame: int, points: Points) -> None:
        points.save(points_file(self.folder, frame))

    def finish(
        self, origin: Origin | None = None, *, generated: Collection[str] = (), aside: Collection[str] = ()
    ) -> None:
        """Write transforms.json. Cameras in `aside` are references that the fit uses but the rig does not hold."""

        def entries(labels: Collection[str]) -> list[dict[str, object]]:
            return [
                {"file_path": _name(label, frame), "camera_label": label, "frame": frame, "time": float(time)}
                | camera_fields(self.cameras[label][frame])
                | ({"generated": True} if label in generated else {})
                for label in labels
                for frame, time in enumerate(self.times)
            ]

        stored = [label for label in self.cameras if label not in self.undrawn]
        if self.undrawn:
            save_undrawn(self.folder, self.cameras, self.undrawn)
            aside = ()  # or it might list no frames at all
        transforms = {
            "flex4d_version": VERSION,
            "camera_model": "OPENCV",
            "fps": self.fps,
            "origin": (origin or Origin()).but(*self.notes).model_dump(exclude_defaults=True),
            "frames": entries([label for label in stored if label not in aside]),
            "references": entries(aside),
        }
        write_json(self.folder / "transforms.json", transforms, indent=None)


def _name(label: str, frame: int) -> str:
    return f"images/{label}/{frame:06d}.png"
