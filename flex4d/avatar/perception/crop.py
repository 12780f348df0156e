"""What the surface network looks at: an upright, centred view of the subject, cut into the patches that show it."""

from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.media.pictures import alpha_box, crop, grown, premultiplied, resize
from flex4d.meshes import unit

PATCH, GRID = 14, 37  # DINOv2's patch size, and the patches along a side of its position table
TOKENS = 192  # patches kept: the network skips the rest, which are backdrop
CELLS = 4  # the network's dense outputs along a patch's side
_AREA = 112  # patches that the silhouette's area is scaled to
_SIDE = PATCH * GRID
_BACKDROP, _UNSEEN = 170, 60  # greys behind the subject, and beyond the picture's edge


@dataclass(frozen=True)
class Crop:
    camera: Camera  # at the real camera's place, aimed at the subject, with the world's up as its up
    patches: np.ndarray  # (TOKENS, PATCH, PATCH, 4) uint8: the subject over grey, and its alpha
    places: np.ndarray  # (TOKENS, 2) each patch's column and row

    @property
    def shown(self) -> np.ndarray:
        """(TOKENS, CELLS²) whether the subject covers the middle of each cell."""
        return self.patches[:, 1::4, 1::4, 3].reshape(TOKENS, CELLS**2) > 127


def crop_subject(picture: np.ndarray, camera: Camera) -> Crop | None:
    """None if the picture shows no subject. Aiming takes away the effect of roll and of standing off-centre."""
    box = alpha_box(picture)
    if box is None or min(box[2:]) < 4:
        return None
    box = grown(box, 2, camera.width, camera.height)
    scale = min(1, 1.1 * _SIDE / max(box[2:]))
    size = max(round(box[2] * scale), 1), max(round(box[3] * scale), 1)
    source, pixels = camera.cropped(*box).resized(*size), resize(premultiplied(crop(picture, box)), *size)
    rows, columns = np.nonzero(pixels[::2, ::2, 3] > 127)
    if len(rows) < 16:
        return None
    aimed = _aim(source, np.c_[columns, rows] * 2 + 0.5)

    pixels = cv2.warpPerspective(pixels, _homography(source, aimed), (_SIDE, _SIDE))
    corners = [(0, 0), (camera.width, 0), (camera.width, camera.height), (0, camera.height)]
    coverage = cv2.resize(pixels[..., 3], (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.float32)
    worth = coverage + 0.1 * cv2.GaussianBlur(coverage, (0, 0), 1.5)
    rows, columns = np.divmod(np.sort(np.argsort(-worth.ravel(), kind="stable")[:TOKENS]), GRID)
    patches = pixels.reshape(GRID, PATCH, GRID, PATCH, 4)[rows, :, columns]
    greys = np.full((_SIDE, _SIDE), _BACKDROP, np.uint8)
    outline = aimed.project(camera.unproject(corners, np.ones(4)))
    if (outline[:, 2] > 0.05).all():
        greys[:] = _UNSEEN
        cv2.fillConvexPoly(greys, outline[:, :2].round().astype(np.int32), _BACKDROP)
    behind = greys.reshape(GRID, PATCH, GRID, PATCH)[rows, :, columns] * (1 - patches[..., 3] / np.float32(255))
    patches[..., :3] = np.minimum(patches[..., :3] + behind[..., None], 255)
    return Crop(aimed, patches, np.c_[columns, rows])


def _aim(camera: Camera, pixels: np.ndarray) -> Camera:
    """A camera that holds the subject, which is sampled at every second pixel."""
    rays = camera.unproject(pixels, np.ones(len(pixels))) - camera.position
    forward = unit(unit(rays).mean(0))
    # Looking straight up or down, the world's up says nothing, so keep the camera's own.
    down = np.array([0, 0, -1.0]) if abs(forward[2]) < 0.95 else camera.camera_to_world[:3, 1]
    right = unit(np.cross(down, forward))
    pose = camera.camera_to_world.copy()
    pose[:3, :3] = np.stack([right, np.cross(forward, right), forward], 1)
    local = rays @ pose[:3, :3]
    plane = local[:, :2] / local[:, 2:]
    low, high = plane.min(0), plane.max(0)
    area = 4 * (local[:, 2] ** -3).sum() / (camera.fx * camera.fy)
    focal = min(PATCH * np.sqrt(_AREA / area), (_SIDE - PATCH) / (high - low).max())
    cx, cy = _SIDE / 2 - focal * (low + high) / 2
    return Camera(pose, focal, focal, cx, cy, _SIDE, _SIDE)


def _homography(source: Camera, target: Camera) -> np.ndarray:
    """Between two cameras at one place, for OpenCV, whose pixel centres lie at whole numbers."""
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    turn = target.world_to_camera[:3, :3] @ source.camera_to_world[:3, :3]
    return np.linalg.inv(half) @ target.K @ turn @ np.linalg.inv(source.K) @ half
