"""What the surface network looks at: an upright, centred view of the subject or a part of it, cut into patches."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.avatar.perception.framing import Framing
from flex4d.cameras import Camera
from flex4d.media.pictures import Box, alpha_box, crop, grown, premultiplied, resize
from flex4d.meshes import unit

PATCH = 14  # pixels: DINOv2's patch size
GRID = 37  # patches along a side of its position table
CELLS = 4  # the network's dense outputs along a patch's side
_FILL = 7 / 12  # of a crop's patches, that the silhouette's area is scaled to
_SIDE = PATCH * GRID
_BACKDROP = 170  # the grey behind the subject
_UNSEEN = 60  # the grey beyond the picture's edge
_MIN_SIDE = 4  # pixels across the subject's box
_MIN_SAMPLES = 16  # of the subject, taken at every second pixel
_WORLD_UP = np.array([0, 0, 1.0])


@dataclass(frozen=True)
class Crop:
    framing: Framing
    camera: Camera  # at the real camera's place, aimed at the subject
    patches: np.ndarray  # (tokens, PATCH, PATCH, 4) uint8: the subject over grey, and its alpha
    places: np.ndarray  # (tokens, 2) each patch's column and row

    @property
    def shown(self) -> np.ndarray:
        """(tokens, CELLS²) whether the subject covers the middle of each cell."""
        return self.patches[:, 1::4, 1::4, 3].reshape(-1, CELLS**2) > 127


def crop_subject(picture: np.ndarray, camera: Camera, framing: Framing, up: np.ndarray = _WORLD_UP) -> Crop | None:
    """The patches that show the subject, or None if it is not there.

    Aiming takes away the effect of roll and of standing off-centre.
    """
    box = alpha_box(picture)
    if box is None or min(box[2:]) < _MIN_SIDE:
        return None
    box = grown(box, 2, camera.width, camera.height)
    pixels, source = _shrunk(picture, camera, box, 1.1 * _SIDE / max(box[2:]))
    rows, columns = np.nonzero(pixels[::2, ::2, 3] > 127)
    if len(rows) < _MIN_SAMPLES:
        return None
    aimed = _holding(source, np.c_[columns, rows] * 2 + 0.5, up, _FILL * framing.tokens)
    pixels = cv2.warpPerspective(pixels, source.homography_to(aimed), (_SIDE, _SIDE))
    coverage = cv2.resize(pixels[..., 3], (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.float32)
    priority = coverage + 0.1 * cv2.GaussianBlur(coverage, (0, 0), 1.5)  # the subject first, then what is near it
    kept = np.argsort(-priority.ravel(), kind="stable")[: framing.tokens]
    rows, columns = np.divmod(np.sort(kept), GRID)
    return Crop(framing, aimed, _patches(pixels, _backdrop(camera, aimed), rows, columns), np.c_[columns, rows])


def crop_close_up(
    picture: np.ndarray, camera: Camera, framing: Framing, wide: Camera, keypoints: np.ndarray
) -> Crop | None:
    """A square about a part, from the keypoints (K, 3) in a `wide` crop's pixels. None if nothing shows there."""
    field = max(framing.field_of(keypoints), _MIN_SIDE)
    middle = keypoints[framing.indices(framing.centred_on), :2].mean(0)
    forward = unit(wide.unproject(middle, 1) - wide.position)
    count = math.isqrt(framing.tokens)
    first = (GRID - count + framing.is_mirrored) // 2
    focal = wide.fx * count * PATCH / field
    centre = (first + count / 2) * PATCH
    pose = _aimed(camera, forward, upward(framing, wide, keypoints))
    aimed = Camera(pose, focal, focal, centre, centre, _SIDE, _SIDE)
    box = _close_up_box(framing, aimed, camera)
    if box is None:
        return None
    window = _window(framing, aimed)
    pixels, source = _shrunk(picture, camera, box, 1.1 * focal / camera.fx)
    pixels = cv2.warpPerspective(pixels, source.homography_to(window), (window.width, window.height))
    rows, columns = np.divmod(np.arange(framing.tokens), count)
    patches = _patches(pixels, _backdrop(camera, window), rows, columns)
    found = Crop(framing, aimed, patches, np.c_[columns, rows] + first)
    return found if found.shown.sum() >= _MIN_SAMPLES else None


def _close_up_box(framing: Framing, aimed: Camera, camera: Camera) -> Box | None:
    """The part of a real camera's picture that a close-up covers."""
    corners = _corners_in(_window(framing, aimed), camera)
    left, top = corners[:, :2].min(0).clip(0).astype(int).tolist()
    right, bottom = np.minimum(corners[:, :2].max(0) + 2, (camera.width, camera.height)).astype(int).tolist()
    is_inside = corners[:, 2].min() > 0 and min(right - left, bottom - top) >= _MIN_SIDE
    return (left, top, right - left, bottom - top) if is_inside else None


def _window(framing: Framing, aimed: Camera) -> Camera:
    side = math.isqrt(framing.tokens) * PATCH
    return aimed.cropped(round(aimed.cx - side / 2), round(aimed.cy - side / 2), side, side)


def upward(framing: Framing, wide: Camera, keypoints: np.ndarray) -> np.ndarray:
    """The direction (3,) in the world that a crop should have upwards, from the keypoints in a `wide` one."""
    bottom, top = keypoints[framing.indices(framing.upright)]
    return unit(wide.camera_to_world[:3, :3] @ (top - bottom))


def _shrunk(picture: np.ndarray, camera: Camera, box: Box, scale: float) -> tuple[np.ndarray, Camera]:
    """A premultiplied part of a picture, never enlarged, with its camera."""
    size = max(round(box[2] * min(scale, 1)), 1), max(round(box[3] * min(scale, 1)), 1)
    return resize(premultiplied(crop(picture, box)), *size), camera.cropped(*box).resized(*size)


def _patches(pixels: np.ndarray, backdrop: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    count = len(pixels) // PATCH
    patches = pixels.reshape(count, PATCH, count, PATCH, 4)[rows, :, columns]
    behind = backdrop.reshape(count, PATCH, count, PATCH)[rows, :, columns] * (1 - patches[..., 3] / np.float32(255))
    patches[..., :3] = np.minimum(patches[..., :3] + behind[..., None], 255)
    return patches


def _corners_in(framed: Camera, camera: Camera) -> np.ndarray:
    """Where the corners (4, 3) of one camera's picture lie in that of another at its place."""
    corners = [(0, 0), (framed.width, 0), (framed.width, framed.height), (0, framed.height)]
    return camera.project(framed.unproject(corners, np.ones(4)))


def _backdrop(camera: Camera, aimed: Camera) -> np.ndarray:
    """The greys behind the subject, which tell the network where the real picture ends."""
    greys = np.full((aimed.height, aimed.width), _BACKDROP, np.uint8)
    outline = _corners_in(camera, aimed)
    if (outline[:, 2] > 0.05).all():
        greys[:] = _UNSEEN
        cv2.fillConvexPoly(greys, outline[:, :2].round().astype(np.int32), _BACKDROP)
    return greys


def _aimed(camera: Camera, forward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The camera's pose when it is turned to look `forward`."""
    # Looking straight along `up`, that says nothing, so keep the camera's own.
    down = -up if abs(forward @ up) < 0.95 else camera.camera_to_world[:3, 1]
    right = unit(np.cross(down, forward))
    camera_to_world = camera.camera_to_world.copy()
    camera_to_world[:3, :3] = np.stack([right, np.cross(forward, right), forward], 1)
    return camera_to_world


def _holding(camera: Camera, pixels: np.ndarray, up: np.ndarray, patches: float) -> Camera:
    """A camera that holds the subject, which is sampled at every second pixel, over that many `patches`."""
    rays = camera.unproject(pixels, np.ones(len(pixels))) - camera.position
    camera_to_world = _aimed(camera, unit(unit(rays).mean(0)), up)
    local = rays @ camera_to_world[:3, :3]
    plane = local[:, :2] / local[:, 2:]
    low, high = plane.min(0), plane.max(0)
    area = 4 * (local[:, 2] ** -3).sum() / (camera.fx * camera.fy)
    focal = min(PATCH * np.sqrt(patches / area), (_SIDE - PATCH) / (high - low).max())
    cx, cy = _SIDE / 2 - focal * (low + high) / 2
    return Camera(camera_to_world, focal, focal, cx, cy, _SIDE, _SIDE)
