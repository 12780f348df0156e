"""The pinhole camera. The world is in metres with +Z up; pixel centres lie at half-integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

_FLIP_YZ = np.diag([1.0, -1.0, -1.0, 1.0])

WORLD_TO_SPLAT_FILE = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
"""Splat files have −Y up: file (x, y, z) = world (x, −z, y)."""
WORLD_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""glTF and three.js have +Y up."""
_DEFAULT_FOCAL = 1.3  # × the picture's height


@dataclass(frozen=True, eq=False)
class Camera:
    camera_to_world: np.ndarray
    """[4, 4], with OpenCV's axes: x right, y down, z forward."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @classmethod
    def from_opengl(
        cls, camera_to_world: ArrayLike, fx: float, fy: float, cx: float, cy: float, width: int, height: int
    ) -> Camera:
        """From a pose whose axes are x right, y up, z backward, as nerfstudio stores it."""
        return cls(np.asarray(camera_to_world, float) @ _FLIP_YZ, fx, fy, cx, cy, width, height)

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> Camera:
        fx, fy, cx, cy, width, height = numbers[16:].tolist()
        return cls(numbers[:16].reshape(4, 4), fx, fy, cx, cy, int(width), int(height))

    @property
    def opengl_to_world(self) -> np.ndarray:
        return self.camera_to_world @ _FLIP_YZ

    @cached_property
    def world_to_camera(self) -> np.ndarray:
        return np.linalg.inv(self.camera_to_world)

    @property
    def K(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @property
    def position(self) -> np.ndarray:
        return self.camera_to_world[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        return self.camera_to_world[:3, 2]

    @property
    def numbers(self) -> np.ndarray:
        """[22]: everything that defines the camera, for comparing and hashing."""
        return np.concatenate(
            [self.camera_to_world.ravel(), (self.fx, self.fy, self.cx, self.cy, self.width, self.height)]
        )

    def project(self, points: np.ndarray) -> np.ndarray:
        """World points [..., 3] as (pixel x, pixel y, depth along the axis) [..., 3]."""
        local = points @ self.world_to_camera[:3, :3].T + self.world_to_camera[:3, 3]
        depth = local[..., 2]
        scale = 1 / np.where(np.abs(depth) < 1e-9, 1e-9, depth)
        return np.stack(
            [local[..., 0] * scale * self.fx + self.cx, local[..., 1] * scale * self.fy + self.cy, depth], -1
        )

    def unproject(self, pixels: ArrayLike, depth: ArrayLike) -> np.ndarray:
        """World points [..., 3] at pixels [..., 2] and depths [...] along the axis."""
        plane = (np.asarray(pixels, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        local = np.concatenate([plane, np.ones_like(plane[..., :1])], -1) * np.asarray(depth)[..., None]
        return local @ self.camera_to_world[:3, :3].T + self.position

    def resized(self, width: int, height: int) -> Camera:
        x, y = width / self.width, height / self.height
        return Camera(self.camera_to_world, self.fx * x, self.fy * y, self.cx * x, self.cy * y, width, height)

    def cropped(self, left: int, top: int, width: int, height: int) -> Camera:
        """The camera of a part of the picture. The part may reach outside it."""
        return Camera(self.camera_to_world, self.fx, self.fy, self.cx - left, self.cy - top, int(width), int(height))

    def homography_to(self, target: Camera) -> np.ndarray:
        """[3, 3] to another camera at the same place, for OpenCV, whose pixel centres lie at whole numbers."""
        half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        to_target = target.world_to_camera[:3, :3] @ self.camera_to_world[:3, :3]
        return np.linalg.inv(half) @ target.K @ to_target @ np.linalg.inv(self.K) @ half

    def moved(self, transform: np.ndarray) -> Camera:
        """The camera after a rigid [4, 4] move of the world."""
        return replace(self, camera_to_world=transform @ self.camera_to_world)


def focal_length(fov: float, pixels: int) -> float:
    """The focal length in pixels at which `pixels` span `fov` degrees."""
    return float(pixels / 2 / np.tan(np.radians(fov) / 2))


def orbit_camera(
    azimuth: float,
    pitch: float,
    distance: float,
    target: ArrayLike = (0, 0, 0.9),
    *,
    width: int = 512,
    height: int | None = None,
    focal: float | None = None,
) -> Camera:
    """An upright camera that looks at `target`. Degrees: azimuth 0 stands on −Y and 90 on +X; pitch looks down.

    The picture is square and the focal length 1.3 × its height unless they are given.
    """
    height = height or width
    focal = focal or _DEFAULT_FOCAL * height
    yaw = np.radians(azimuth)
    tilt = np.radians(pitch)
    right = np.array([np.cos(yaw), np.sin(yaw), 0])
    forward = np.array([-np.sin(yaw) * np.cos(tilt), np.cos(yaw) * np.cos(tilt), -np.sin(tilt)])
    down = np.array([np.sin(yaw) * np.sin(tilt), -np.cos(yaw) * np.sin(tilt), -np.cos(tilt)])
    pose = np.eye(4)
    pose[:3] = np.stack([right, down, forward, np.asarray(target) - distance * forward], 1)
    return Camera(pose, focal, focal, width / 2, height / 2, width, height)


def azimuth_of(position: np.ndarray, target: np.ndarray) -> float:
    """The azimuth in degrees at which `orbit_camera` would stand at `position`."""
    x, y, _ = position - target
    return float(np.degrees(np.arctan2(x, -y)))


def nearest_to_rays(origins: np.ndarray, directions: np.ndarray, spread: float = 5) -> np.ndarray | None:
    """The point [3] nearest to lines [N, 3], or None if they are closer to parallel than two `spread` degrees apart."""
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]
    if np.linalg.eigvalsh(projectors.mean(0))[0] < np.sin(np.radians(spread) / 2) ** 2:
        return None
    return np.linalg.solve(projectors.sum(0), np.einsum("nij,nj->i", projectors, origins))


def convergence(cameras: Sequence[Camera]) -> np.ndarray | None:
    """The point that the cameras look at, if there is one."""
    return nearest_to_rays(np.array([c.position for c in cameras]), np.array([c.forward for c in cameras]))


def angles_of(camera: Camera) -> tuple[float, float, float]:
    """Azimuth, pitch and vertical field of view, in degrees."""
    azimuth = round(azimuth_of(np.zeros(3), camera.forward), 6) % 360
    pitch = np.arcsin(np.clip(-camera.forward[2], -1, 1))
    half_fov = np.arctan(camera.height / 2 / camera.fy)
    return azimuth, float(np.degrees(pitch)), float(np.degrees(2 * half_fov))
