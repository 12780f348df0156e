"""A camera that travels: the backdrop's corners in three dimensions, and each frame's pose among them."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from flex4d.calibration.corners import SIDE, Corners
from flex4d.calibration.focal import Focal

if TYPE_CHECKING:
    from flex4d.calibration import colmap  # noqa: F401  so that cache keys follow its code

_MAX_ERROR = 2.0  # pixels, at the size at which corners are tracked
_MIN_INLIERS = 12
_LASTING_KEYS = 3  # key frames that show a corner, for it to be expected among the points


class Structure(NamedTuple):
    """In axes and units of its own."""

    focal: Focal
    points: np.ndarray
    """[N, 3]"""
    rotations: np.ndarray
    """[frames, 3, 3] from the camera's axes. NaN in a frame that shows too few of the points."""
    positions: np.ndarray
    """[frames, 3], likewise."""
    inliers: np.ndarray
    """[frames]: the share of its lasting corners that lie where these put them."""


def find_structure(corners: Corners, frames: list[int], prior: Focal, scratch: Path) -> Structure | None:
    """With poses for the `frames`. None if COLMAP finds no solution."""
    keys = corners.select(corners.key_frames())
    with TemporaryDirectory(dir=scratch) as folder:
        ids, places = np.concatenate(keys.ids), np.concatenate(keys.places)
        np.savez(
            Path(folder, "corners.npz"), ids=ids, places=places, ends=np.cumsum([*map(len, keys.ids)]), focal=prior
        )
        _run_colmap(folder)
        if not Path(folder, "points.npz").exists():
            return None
        with np.load(Path(folder, "points.npz")) as found:
            focal = Focal(*found["focal"].tolist())
            points = np.full((corners.count, 3), np.nan)
            points[found["ids"]] = found["points"]
    is_lasting = np.bincount(ids, minlength=corners.count) >= min(_LASTING_KEYS, len(keys))
    lasting = corners.before(np.where(is_lasting, len(corners), 0))
    poses = [_resect(points[lasting.ids[frame]], lasting.places[frame], focal.length) for frame in frames]
    return Structure(focal, points[np.isfinite(points[:, 0])], *map(np.array, zip(*poses, strict=True)))


def _run_colmap(folder: str) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "GLOG_logtostderr": "1"}
    command = [sys.executable, "-P", "-m", "flex4d.calibration.colmap", folder]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if child.returncode:
        raise RuntimeError(f"COLMAP stopped with status {child.returncode}:\n{child.stderr[-2000:]}")


def _resect(points: np.ndarray, places: np.ndarray, focal: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The rotation and position of a camera that sees points [N, 3], NaN if unknown, and the share that agree."""
    is_known = np.isfinite(points[:, 0])
    if is_known.sum() >= _MIN_INLIERS:
        pairs = points[is_known], SIDE * places[is_known].astype(float)
        lens = np.diag([SIDE * focal, SIDE * focal, 1])
        search = cv2.UsacParams()
        search.threshold = _MAX_ERROR
        search.confidence = 0.9999
        is_found, _, turn, shift, inliers = cv2.solvePnPRansac(*pairs, lens, None, params=search)
        if is_found and len(inliers) >= _MIN_INLIERS:
            turn, shift = cv2.solvePnPRefineLM(*(rows[inliers.ravel()] for rows in pairs), lens, None, turn, shift)
            rotation = cv2.Rodrigues(turn)[0].T
            return rotation, -rotation @ shift.ravel(), len(inliers) / len(places)
    return np.full((3, 3), np.nan), np.full(3, np.nan), 0
