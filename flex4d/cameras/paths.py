"""Paths for cameras to follow."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from flex4d.cameras.camera import Camera, focal_length
from flex4d.cameras.records import Side, rigid_pose

_PATH_SMOOTHING = 0.3  # seconds
_SAME_FRAME = 1e-4  # frames
_REACH_PADDING = 1.05  # × the farthest that the subject gets from the path


def interpolated(wanted: ArrayLike, times: ArrayLike, values: np.ndarray) -> np.ndarray:
    """Values [len(times), N] at the wanted times, on straight lines. The ends are held."""
    return np.stack([np.interp(wanted, times, column) for column in values.T], 1)  # type: ignore[arg-type]


def camera_at(times: np.ndarray, cameras: Sequence[Camera], time: float) -> Camera:
    """A filmed camera at any time: its position, turn and lens change evenly between frames. The ends are held."""
    position = float(np.interp(time, times, np.arange(len(times))))
    if abs(position - round(position)) < _SAME_FRAME:
        return cameras[round(position)]
    share = position % 1
    before, after = cameras[int(position)], cameras[int(position) + 1]
    first, last = (Rotation.from_matrix(camera.camera_to_world[:3, :3]) for camera in (before, after))
    pose = (1 - share) * before.camera_to_world + share * after.camera_to_world
    pose[:3, :3] = (first * (first.inv() * last) ** share).as_matrix()
    (fx, _, cx), (_, fy, cy), _ = (1 - share) * before.K + share * after.K
    return Camera(pose, fx, fy, cx, cy, before.width, before.height)


def smoothed(times: Sequence[float], values: np.ndarray, seconds: float) -> np.ndarray:
    """Values [frames, N] blurred over time without lagging at the ends. Gaps (NaN) are bridged."""
    known = np.isfinite(values).all(1)
    filled = interpolated(times, np.asarray(times)[known], values[known])
    if len(times) < 3:
        return filled
    sigma = seconds * (len(times) - 1) / (times[-1] - times[0])
    margin = min(int(3 * sigma) + 1, len(times) - 1)
    padded = np.pad(filled, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0, radius=margin)[margin:-margin]


def steady_path(times: Sequence[float], middles: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, float]:
    """A calm path [frames, 3] near a subject's middles (NaN where unseen), and the reach that holds it all along."""
    if np.isnan(middles).all():
        return np.tile((0, 0, 0.9), (len(times), 1)), 1.0
    path = smoothed(times, middles, _PATH_SMOOTHING)
    return path, _REACH_PADDING * float(np.nanmax(np.linalg.norm(middles - path, axis=1) + radii)) + 1e-3


def _as_rows(matrix: Any) -> Any:
    is_flat = isinstance(matrix, list) and len(matrix) in (12, 16)
    return [matrix[first : first + 4] for first in range(0, len(matrix), 4)] if is_flat else matrix


def _unscaled(matrix: list[list[float]]) -> list[list[float]]:
    """A rigid pose at the same position. Blender's cameras inherit their parent's scale, which changes no picture."""
    if [len(row) for row in matrix[:3]] == [4] * 3:
        scale = math.hypot(*(value for row in matrix[:3] for value in row[:3])) / math.sqrt(3) or 1
        matrix = [[x / scale, y / scale, z / scale, position] for x, y, z, position in matrix[:3]] + matrix[3:]
    return rigid_pose(matrix)


class _PathCamera(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    camera_to_world: Annotated[list[list[float]], BeforeValidator(_as_rows), AfterValidator(_unscaled)]
    fov: float = Field(ge=0.1, le=179, description="vertical, in degrees")
    render_time: float | None = Field(default=None, ge=-0.5, le=1.5, description="0 to 1; its spline overshoots")


class CameraPath(BaseModel):
    """nerfstudio's camera_path.json: one camera for each frame of a video."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_type: Literal["perspective"] = "perspective"
    render_width: Side
    render_height: Side
    fps: float | None = Field(default=None, ge=0.01, le=1000)
    seconds: float | None = Field(default=None, ge=1e-3, le=1e6)
    camera_path: list[_PathCamera] = Field(min_length=1)

    @property
    def rate(self) -> float:
        """Frames a second. nerfstudio spreads the cameras over `seconds`, whatever `fps` says."""
        count = len(self.camera_path)
        if self.seconds is None or (self.fps and abs(self.fps * self.seconds - count) <= 1):
            return self.fps or 30
        return min(max(count / self.seconds, 0.01), 1000)

    def camera(self, frame: int) -> Camera:
        entry = self.camera_path[frame]
        width = self.render_width
        height = self.render_height
        focal = focal_length(entry.fov, height)
        return Camera.from_opengl(entry.camera_to_world, focal, focal, width / 2, height / 2, width, height)
