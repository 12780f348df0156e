"""What cameras see of surface points: whether they show, and how fast they move."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.media.flow import optical_flow
from flex4d.media.pictures import alpha_box, grown, resize

_FLOW_SIDE = 256  # pixels
_DAMPING = 0.02  # Tikhonov weight, beside 1 for a camera that faces the point squarely
_Z_BUFFER_CELL = 2.5  # × the mean spacing of the projected points
_Z_BUFFER_BIAS = 3  # cells


class Snapshot(NamedTuple):
    """One camera's picture at one time."""

    camera: Camera
    picture: np.ndarray
    time: float


def sample(values: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """values [height, width, ...] at the pixels [N, 2] nearest to some places."""
    x, y = np.clip(pixels[:, :2], 0, (values.shape[1] - 1, values.shape[0] - 1)).astype(int).T
    return values[y, x]


def visibility(positions: np.ndarray, normals: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The points' pixels [N, 2], and how squarely each faces the camera [N]: 0 if the camera cannot see it."""
    projected = camera.project(positions)
    pixels = projected[:, :2]
    depths = projected[:, 2]
    inside = (depths > 0) & (pixels >= 0).all(1) & (pixels < (camera.width, camera.height)).all(1)
    if not inside.any():
        return pixels, np.zeros(len(positions))
    cell = max(np.sqrt(np.ptp(pixels[inside], axis=0).prod() / inside.sum()) * _Z_BUFFER_CELL, 1)
    cells = (pixels[inside] // cell).astype(int)
    cells = cells[:, 1] * (cells[:, 0].max() + 1) + cells[:, 0]
    nearest = np.full(cells.max() + 1, np.inf)
    np.minimum.at(nearest, cells, depths[inside])
    inside[inside] = depths[inside] < nearest[cells] * (1 + _Z_BUFFER_BIAS * cell / camera.fx)
    towards = camera.position - positions
    facing = np.einsum("ij,ij->i", towards, normals) / np.sqrt(np.einsum("ij,ij->i", towards, towards))
    return pixels, inside * np.maximum(facing, 0)


def velocities(positions: np.ndarray, normals: np.ndarray, pairs: Iterable[tuple[Snapshot, Snapshot]]) -> np.ndarray:
    """Metres a second [N, 3] by optical flow, from pairs: one camera when the points are there, and a frame away.

    Motion that no camera can see, such as along a lone camera's axis, comes out as none.
    """
    normal_matrix = np.tile(_DAMPING * np.eye(3), (len(positions), 1, 1))
    right_side = np.zeros((len(positions), 3))
    for now, other in pairs:
        box = alpha_box(now.picture)
        if box is None or alpha_box(other.picture) is None:
            continue
        box = grown(box, max(box[2:]) // 12, now.camera.width, now.camera.height)
        scale = _FLOW_SIDE / max(box[2:])
        window = now.camera.cropped(*box).resized(max(round(box[2] * scale), 1), max(round(box[3] * scale), 1))
        pixels, weights = visibility(positions, normals, window)
        seen = np.flatnonzero(weights)
        # The other frame is seen through the same lens window, so that the flow is small where the subject is still.
        later = Camera(
            other.camera.camera_to_world, window.fx, window.fy, window.cx, window.cy, window.width, window.height
        )
        flow = optical_flow(_grey(now, window), _grey(other, later))
        rays = later.unproject(pixels[seen] + sample(flow, pixels[seen]), 1) - later.position
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        projectors = (np.eye(3) - rays[:, :, None] * rays[:, None]) * weights[seen, None, None]
        normal_matrix[seen] += projectors
        right_side[seen] += np.einsum("nij,nj->ni", projectors, later.position - positions[seen]) / (
            other.time - now.time
        )
    return np.linalg.solve(normal_matrix, right_side[..., None])[..., 0]


def _grey(snapshot: Snapshot, window: Camera) -> np.ndarray:
    """The snapshot through a window with the same pose; lifted off black, so that dark clothes keep an outline."""
    camera = snapshot.camera
    picture = snapshot.picture
    lifted = cv2.convertScaleAbs(cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY), alpha=0.8, beta=50)
    grey = cv2.multiply(lifted, cv2.extractChannel(picture, 3), scale=1 / 255)
    scale = min(1, window.fx / camera.fx)
    camera = camera.resized(max(round(camera.width * scale), 1), max(round(camera.height * scale), 1))
    to_window = window.K @ np.linalg.inv(camera.K)
    to_window[:2, 2] += (to_window.diagonal()[:2] - 1) / 2  # OpenCV's pixel centres are whole numbers
    return cv2.warpAffine(resize(grey, camera.width, camera.height), to_window[:2], (window.width, window.height))
