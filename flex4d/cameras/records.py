"""A camera as JSON, with nerfstudio's keys."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from flex4d.cameras.camera import Camera
from flex4d.settings import MAX_SIDE


def rigid_pose(matrix: Any) -> list[list[float]]:
    """A 3×4 or 4×4 pose as 4×4. Raises ValueError unless it is finite, and only turns and moves."""
    if [len(row) for row in matrix] not in ([4] * 3, [4] * 4):
        raise ValueError("a pose must be a 4×4 matrix")
    pose = np.eye(4)
    pose[: len(matrix)] = matrix
    if not (np.abs(pose) < 1e6).all():
        raise ValueError("the pose is not finite, or lies over 1,000 km from the origin")
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-4:
        raise ValueError("the pose's last row must be 0 0 0 1 (is it transposed?)")
    rotation = pose[:3, :3]
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > 0.02 or np.linalg.det(rotation) < 0:
        raise ValueError("the pose is singular, scaled or mirrored; it must be a rotation and a translation")
    return pose.tolist()


def _folder_name(label: str) -> str:
    if not label.strip(". ") or len(label.encode()) > 100 or not label.isprintable() or set(label) & set('/\\:*?"<>|,'):
        raise ValueError(f"{label!r} cannot name a camera: a label must be a plain folder name without commas")
    return label


Pose = Annotated[list[list[float]], AfterValidator(rigid_pose)]
Label = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v), AfterValidator(_folder_name)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Focal = Annotated[float, Field(gt=1e-2, lt=1e7)]
Centre = Annotated[float, Field(gt=-1e6, lt=1e6)]


class CameraRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    camera_label: Label | None = None
    transform_matrix: Pose
    w: Side
    h: Side
    fl_x: Focal
    fl_y: Focal | None = None
    cx: Centre | None = None
    cy: Centre | None = None

    def camera(self) -> Camera:
        cx = self.w / 2 if self.cx is None else self.cx
        cy = self.h / 2 if self.cy is None else self.cy
        return Camera.from_opengl(self.transform_matrix, self.fl_x, self.fl_y or self.fl_x, cx, cy, self.w, self.h)


def camera_fields(camera: Camera) -> dict[str, Any]:
    return {
        "transform_matrix": camera.opengl_to_world.tolist(),
        "fl_x": float(camera.fx),
        "fl_y": float(camera.fy),
        "cx": float(camera.cx),
        "cy": float(camera.cy),
        "w": int(camera.width),
        "h": int(camera.height),
    }
