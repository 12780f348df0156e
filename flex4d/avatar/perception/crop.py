"""What the surface network looks at: an upright, centred view of the subject, cut into the patches that show it."""

from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.media.pictures import alpha_box, crop, grown, premultiplied, resize
from flex4d.meshes import unit

PATCH = 14  # pixels: DINOv2's patch size
GRID = 37  # patches along a side of its position table
TOKENS = 192  # patches kept: the network skips the rest, which are backdrop
CELLS = 4  # the network's dense outputs along a patch's side
_AREA = 112  # patches that the silhouette's area is scaled to
_SIDE = PATCH * GRID
_BACKDROP = 170  # the grey behind the subject
_UNSEEN = 60  # the grey beyond the picture's edge
_MIN_SIDE = 4  # pixels across the subject's box
_MIN_SAMPLES = 16  # of the subject, taken at every second pixel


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
    if box is None or min(box[2:]) < _MIN_SIDE:
        return None
    box = grown(box, 2, camera.width, camera.height)
    scale = min(1, 1.1 * _SIDE / max(box[2:]))
    size = max(round(box[2] * scale), 1), max(round(box[3] * scale), 1)
    source = camera.cropped(*box).resized(*size)
    pixels = resize(premultiplied(crop(picture, box)), *size)
    rows, columns = np.nonzero(pixels[::2, ::2, 3] > 127)
    if len(rows) < _MIN_SAMPLES:
        return None
    aimed = _aim(source, np.c_[columns, rows] * 2 + 0.5)

    pixels = cv2.warpPerspective(pixels, _homography(source, aimed), (_SIDE, _SIDE))
    coverage = cv2.resize(pixels[..., 3], (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.float32)
    priority = coverage + 0.1 * cv2.GaussianBlur(coverage, (0, 0), 1.5)  # the subject first, then what is near it
    kept = np.argsort(-priority.ravel(), kind="stable")[:TOKENS]
    rows, columns = np.divmod(np.sort(kept), GRID)
    patches = pixels.reshape(GRID, PATCH, GRID, PATCH, 4)[rows, :, columns]
    backdrop = _backdrop(camera, aimed).reshape(GRID, PATCH, GRID, PATCH)[rows, :, columns]
    behind = backdrop * (1 - patches[..., 3] / np.float32(255))
    patches[..., :3] = np.minimum(patches[..., :3] + behind[..., None], 255)
    return Crop(aimed, patches, np.c_[columns, rows])


def _backdrop(camera: Camera, aimed: Camera) -> np.ndarray:
    """The greys behind the subject, which tell the network where the real picture ends."""
    greys = np.full((_SIDE, _SIDE), _BACKDROP, np.uint8)
    corners = [(0, 0), (camera.width, 0), (camera.width, camera.height), (0, camera.height)]
    outline = aimed.project(camera.unproject(corners, np.ones(4)))
    if (outline[:, 2] > 0.05).all():
        greys[:] = _UNSEEN
        cv2.fillConvexPoly(greys, outline[:, :2].round().astype(np.int32), _BACKDROP)
    return greys


def _aim(camera: Camera, pixels: np.ndarray) -> Camera:
    """A camera that holds the subject, which is sampled at every second pixel."""
    rays = camera.unproject(pixels, np.ones(len(pixels))) - camera.position
    forward = unit(unit(rays).mean(0))
    # Looking straight up or down, the world's up says nothing, so keep the camera's own.
    down = np.array([0, 0, -1.0]) if abs(forward[2]) < 0.95 else camera.camera_to_world[:3, 1]
    right = unit(np.cross(down, forward))
    camera_to_world = camera.camera_to_world.copy()
    camera_to_world[:3, :3] = np.stack([right, np.cross(forward, right), forward], 1)
    local = rays @ camera_to_world[:3, :3]
    plane = local[:, :2] / local[:, 2:]
    low, high = plane.min(0), plane.max(0)
    area = 4 * (local[:, 2] ** -3).sum() / (camera.fx * camera.fy)
    focal = min(PATCH * np.sqrt(_AREA / area), (_SIDE - PATCH) / (high - low).max())
    cx, cy = _SIDE / 2 - focal * (low + high) / 2
    return Camera(camera_to_world, focal, focal, cx, cy, _SIDE, _SIDE)


def _homography(source: Camera, target: Camera) -> np.ndarray:
    """Between two cameras at one place, for OpenCV, whose pixel centres lie at whole numbers."""
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    source_to_target = target.world_to_camera[:3, :3] @ source.camera_to_world[:3, :3]
    return np.linalg.inv(half) @ target.K @ source_to_target @ np.linalg.inv(source.K) @ half
