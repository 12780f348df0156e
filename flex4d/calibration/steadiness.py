"""How a hand-held camera turns, from corners tracked on the backdrop. Cuts and real camera moves are refused."""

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

_SIDE = 480
_MIN_CORNERS = 20
_MAX_TURN = 12.0  # degrees; beyond this the guessed focal length, or a sideways walk, would matter
_MAX_PARALLAX = 0.02  # how far, as a share of the long side, the backdrop may stray from a pure turn
_STILL = 0.1  # degrees; less is noise


@dataclass(frozen=True)
class Steadiness:
    turns: np.ndarray
    """[frames, 3, 3]: each frame's camera axes in those of the first frame."""
    notes: tuple[str, ...]


def measure_steadiness(views: Views, subject: np.ndarray | None, moving_camera: bool, progress: Progress) -> Steadiness:
    """For a single uncalibrated camera. `subject` is a box [2, 2] in which no corners are taken."""
    footage = views.tracks[views.labels[0]]
    full = footage.cameras[0]
    scale = min(1, _SIDE / max(full.width, full.height))
    camera = full.resized(max(round(full.width * scale), 1), max(round(full.height * scale), 1))
    backdrop = np.full((camera.height, camera.width), 255, np.uint8)
    if subject is not None:
        cv2.rectangle(backdrop, *(subject * scale).astype(int).tolist(), 0, cv2.FILLED)

    def small(_: int, picture: np.ndarray) -> np.ndarray:
        return resize(cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY), camera.width, camera.height)

    with footage.mapped(small, range(len(views))) as greys:
        times = track([views.origin.start + time for time in views.times], "Checking the camera", progress)
        return _steadiness(zip(times, greys, strict=True), camera, backdrop, moving_camera)


def _steadiness(
    frames: Iterable[tuple[float, np.ndarray]], camera: Camera, backdrop: np.ndarray, moving_camera: bool
) -> Steadiness:
    """From each frame's time and grey picture."""
    turns, travels_at = [], None
    turn, before, corners, rays = Rotation.identity(), None, np.zeros((0, 2), np.float32), np.zeros((0, 3))
    for time, grey in frames:
        if before is not None:
            moved, kept = _follow_corners(before, grey, corners)
            if kept.sum() <= 0.25 * len(kept) and _looks_unrelated(before, grey):
                raise InputError(
                    f"The clip has a cut at {time:.2f} s. Lift one shot at a time, "
                    f"with --end {time:.2f} or --start {time:.2f}."
                )
            corners, rays = moved[kept], rays[kept]
            if _is_spread(corners, camera):
                turn, parallax = _best_turn(rays, _rays(corners, camera))
                if travels_at is None and (parallax > _MAX_PARALLAX or np.degrees(turn.magnitude()) > _MAX_TURN):
                    travels_at = time
            if travels_at is not None and not moving_camera:
                raise InputError(
                    f"The camera moves or zooms (by {time:.2f} s), and flex4d needs one that stays in place. Use "
                    f"--end {time:.2f}, or pass --moving-camera to accept an actor whose path and size are off."
                )
        if len(corners) < 120:
            fresh = _new_corners(grey, backdrop, corners)
            corners, rays = np.vstack([corners, fresh]), np.vstack([rays, _rays(fresh, camera) @ turn.as_matrix().T])
        turns.append(turn)
        before = grey
    drift = np.degrees(Rotation.concatenate(turns).magnitude().max())
    if travels_at is None and drift < _STILL:
        return Steadiness(np.tile(np.eye(3), (len(turns), 1, 1)), ())
    note = f"Camera drift of up to {drift:.1f}° was taken out."
    if travels_at is not None:
        note = f"The camera moves (by {travels_at:.2f} s), so the actor's path and size are not reliable."
    return Steadiness(Rotation.concatenate(turns).as_matrix(), (note,))


def _new_corners(grey: np.ndarray, backdrop: np.ndarray, known: np.ndarray) -> np.ndarray:
    free = backdrop.copy()
    for corner in known.round().astype(int).tolist():
        cv2.circle(free, corner, 12, 0, cv2.FILLED)
    free[cv2.cornerMinEigenVal(grey, 5) < 2e-4] = 0  # on a plain wall the best corners are only noise
    found = cv2.goodFeaturesToTrack(grey, 250 - len(known), 0.005, 12, mask=free, blockSize=5)
    return np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def _follow_corners(before: np.ndarray, after: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners went, and which of them track back to their start and move with the rest."""
    if not len(corners):
        return corners, np.zeros(0, bool)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None, winSize=(15, 15), maxLevel=4)
    back = cv2.calcOpticalFlowPyrLK(after, before, moved, None, winSize=(15, 15), maxLevel=4)[0]
    moved = moved.reshape(-1, 2)
    kept = found.ravel().astype(bool) & (np.linalg.norm(back.reshape(-1, 2) - corners, axis=1) < 0.5)
    if kept.sum() >= _MIN_CORNERS:
        kept[kept] = cv2.findHomography(corners[kept], moved[kept], cv2.RANSAC, 1.0)[1].ravel() > 0
    return moved, kept


def _is_spread(corners: np.ndarray, camera: Camera) -> bool:
    """Corners in one clump are more likely the subject, on a plain backdrop, than the backdrop itself."""
    return len(corners) >= _MIN_CORNERS and np.ptp(np.quantile(corners[:, 0], (0.05, 0.95))) > 0.55 * camera.width


def _rays(corners: np.ndarray, camera: Camera) -> np.ndarray:
    rays = np.c_[corners + 0.5, np.ones(len(corners))] @ np.linalg.inv(camera.K).T
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _best_turn(first: np.ndarray, now: np.ndarray) -> tuple[Rotation, float]:
    """The turn that takes most of the rays `now` to `first`, and the typical angle that it leaves, in radians."""
    weights = np.ones(len(now))
    for _ in range(4):
        turn = Rotation.align_vectors(first, now, weights)[0]
        misses = np.linalg.norm(turn.apply(now) - first, axis=1)
        weights = 1 / (misses + 1e-3)
    return turn, float(np.median(misses))


def _looks_unrelated(before: np.ndarray, after: np.ndarray) -> bool:
    """Much of the picture changed, and not just in brightness."""
    a, b = (resize(grey, 24, 24).astype(np.float32) for grey in (before, after))
    return bool((np.abs(a - b) > 16).mean() > 0.35 and cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0] < 0.7)
