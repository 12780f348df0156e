"""A hand-held camera's rotation, from KLT tracks on the background. Cuts and camera translation are refused."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras import Camera
from flex4d.errors import InputError
from flex4d.media.pictures import resize
from flex4d.runtime.progress import Progress, track
from flex4d.views import Views

_SIDE = 480  # pixels along the longer side, at which corners are tracked
_CORNER_SPACING = 12  # pixels
_MIN_CORNERS = 20
_MAX_ROTATION = 12.0  # degrees; beyond this the guessed focal length, or a sideways walk, would matter
_MAX_PARALLAX = 0.02  # how far, as a share of the long side, the background may stray from a pure rotation
_STILL = 0.1  # degrees; less is noise
_CUT_SURVIVORS = 0.25  # share of the tracks; if no more survive a frame, it may be a cut
_REFILL_BELOW = 120  # corners
_MAX_CORNERS = 250
_MIN_EIGENVALUE = 2e-4  # Shi-Tomasi corner response
_MAX_FORWARD_BACKWARD_ERROR = 0.5  # pixels
_RANSAC_THRESHOLD = 1.0  # pixels
_MIN_SPREAD = 0.55  # share of the picture's width that the corners span
_IRLS_ITERATIONS = 4
_CUT_DIFFERENCE = 16  # levels of 255
_CUT_CHANGED_SHARE = 0.35  # of the picture
_CUT_CORRELATION = 0.7  # normalised cross-correlation


@dataclass(frozen=True)
class CameraRotation:
    matrices: np.ndarray
    """[frames, 3, 3]: each frame's camera axes in those of the first frame."""
    notes: tuple[str, ...]


def estimate_rotation(
    views: Views, subject: np.ndarray | None, moving_camera: bool, progress: Progress
) -> CameraRotation:
    """For a single uncalibrated camera. `subject` is a box [2, 2] in which no corners are taken."""
    footage = views.tracks[views.labels[0]]
    full = footage.cameras[0]
    scale = min(1, _SIDE / max(full.width, full.height))
    camera = full.resized(max(round(full.width * scale), 1), max(round(full.height * scale), 1))
    background = np.full((camera.height, camera.width), 255, np.uint8)
    if subject is not None:
        cv2.rectangle(background, *(subject * scale).astype(int).tolist(), 0, cv2.FILLED)

    def small(_: int, picture: np.ndarray) -> np.ndarray:
        return resize(cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY), camera.width, camera.height)

    with footage.mapped(small, range(len(views))) as greys:
        times = track([views.origin.start + time for time in views.times], "Checking the camera", progress)
        return _track_rotation(zip(times, greys, strict=True), camera, background, moving_camera)


def _track_rotation(
    frames: Iterable[tuple[float, np.ndarray]], camera: Camera, background: np.ndarray, moving_camera: bool
) -> CameraRotation:
    """From each frame's time and grey picture."""
    rotations = []
    moves_at = None
    rotation = Rotation.identity()
    before = None
    corners = np.zeros((0, 2), np.float32)
    rays = np.zeros((0, 3))
    for time, grey in frames:
        if before is not None:
            moved, kept = _track_corners(before, grey, corners)
            if kept.sum() <= _CUT_SURVIVORS * len(kept) and _looks_unrelated(before, grey):
                raise InputError(
                    f"The clip has a cut at {time:.2f} s. Lift one shot at a time, "
                    f"with --end {time:.2f} or --start {time:.2f}."
                )
            corners = moved[kept]
            rays = rays[kept]
            if _is_spread(corners, camera):
                rotation, parallax = _fit_rotation(rays, _rays(corners, camera))
                if moves_at is None and (parallax > _MAX_PARALLAX or np.degrees(rotation.magnitude()) > _MAX_ROTATION):
                    moves_at = time
            if moves_at is not None and not moving_camera:
                raise InputError(
                    f"The camera moves or zooms (by {time:.2f} s), and flex4d needs one that stays in place. Use "
                    f"--end {time:.2f}, or pass --moving-camera to accept an actor whose path and size are off."
                )
        if len(corners) < _REFILL_BELOW:
            fresh = _new_corners(grey, background, corners)
            corners = np.vstack([corners, fresh])
            rays = np.vstack([rays, _rays(fresh, camera) @ rotation.as_matrix().T])
        rotations.append(rotation)
        before = grey
    drift = np.degrees(Rotation.concatenate(rotations).magnitude().max())
    if moves_at is None and drift < _STILL:
        return CameraRotation(np.tile(np.eye(3), (len(rotations), 1, 1)), ())
    note = f"Camera drift of up to {drift:.1f}° was taken out."
    if moves_at is not None:
        note = f"The camera moves (by {moves_at:.2f} s), so the actor's path and size are not reliable."
    return CameraRotation(Rotation.concatenate(rotations).as_matrix(), (note,))


def _new_corners(grey: np.ndarray, background: np.ndarray, known: np.ndarray) -> np.ndarray:
    free = background.copy()
    for corner in known.round().astype(int).tolist():
        cv2.circle(free, corner, _CORNER_SPACING, 0, cv2.FILLED)
    free[cv2.cornerMinEigenVal(grey, 5) < _MIN_EIGENVALUE] = 0  # on a plain wall the best corners are only noise
    found = cv2.goodFeaturesToTrack(grey, _MAX_CORNERS - len(known), 0.005, _CORNER_SPACING, mask=free, blockSize=5)
    return np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def _track_corners(before: np.ndarray, after: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners went, and which of them track back to their start and move with the rest."""
    if not len(corners):
        return corners, np.zeros(0, bool)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None, winSize=(15, 15), maxLevel=4)
    back = cv2.calcOpticalFlowPyrLK(after, before, moved, None, winSize=(15, 15), maxLevel=4)[0]
    moved = moved.reshape(-1, 2)
    round_trip_error = np.linalg.norm(back.reshape(-1, 2) - corners, axis=1)
    kept = found.ravel().astype(bool) & (round_trip_error < _MAX_FORWARD_BACKWARD_ERROR)
    if kept.sum() >= _MIN_CORNERS:
        kept[kept] = cv2.findHomography(corners[kept], moved[kept], cv2.RANSAC, _RANSAC_THRESHOLD)[1].ravel() > 0
    return moved, kept


def _is_spread(corners: np.ndarray, camera: Camera) -> bool:
    """Corners in one clump are more likely the subject, on a plain background, than the background itself."""
    return (
        len(corners) >= _MIN_CORNERS and np.ptp(np.quantile(corners[:, 0], (0.05, 0.95))) > _MIN_SPREAD * camera.width
    )


def _rays(corners: np.ndarray, camera: Camera) -> np.ndarray:
    rays = np.c_[corners + 0.5, np.ones(len(corners))] @ np.linalg.inv(camera.K).T
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _fit_rotation(first: np.ndarray, now: np.ndarray) -> tuple[Rotation, float]:
    """The rotation that takes most of the rays `now` to `first`, and the typical angle that it leaves, in radians."""
    weights = np.ones(len(now))
    for _ in range(_IRLS_ITERATIONS):
        rotation = Rotation.align_vectors(first, now, weights)[0]
        residuals = np.linalg.norm(rotation.apply(now) - first, axis=1)
        weights = 1 / (residuals + 1e-3)
    return rotation, float(np.median(residuals))


def _looks_unrelated(before: np.ndarray, after: np.ndarray) -> bool:
    """Much of the picture changed, and not just in brightness."""
    a, b = (resize(grey, 24, 24).astype(np.float32) for grey in (before, after))
    return bool(
        (np.abs(a - b) > _CUT_DIFFERENCE).mean() > _CUT_CHANGED_SHARE
        and cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0] < _CUT_CORRELATION
    )
