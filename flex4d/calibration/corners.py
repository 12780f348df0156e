"""Corners followed through a clip by Lucas-Kanade, at the clip's own frame rate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.calibration.cuts import Change, change_between
from flex4d.media.pictures import resize

SIDE = 512
"""Pixels along the longer side, at which corners are tracked."""
_SPACING = 15  # pixels
_MAX_CORNERS = 480
_REFILL_SHARE = 0.85  # of the corners that there were after the last refill
_REFILL_FRAMES = 15  # after which there is one anyway
_MIN_EIGENVALUE = 2e-4  # Shi-Tomasi corner response
_MAX_ROUND_TRIP_ERROR = 0.6  # pixels
_WINDOW = (13, 13)
_PYRAMID_LEVELS = 4
_SUBJECT_MARGIN = 13  # pixels across; a window that holds any of the subject is dragged along by it
_KEY_SHIFT = 0.03  # of the longer side, by which most corners move from one key frame to the next...
_KEY_OVERLAP = 0.7  # ...unless no more than this share of them would last that long


@dataclass(frozen=True)
class Corners:
    """For each frame, the corners that it shows."""

    ids: Sequence[np.ndarray]
    """[N] rising. A corner keeps its number from frame to frame."""
    places: Sequence[np.ndarray]
    """[N, 2] right and down from the picture's centre, in units of its longer side."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def count(self) -> int:
        """One more than the highest number."""
        return 1 + max(int(ids.max(initial=-1)) for ids in self.ids)

    def select(self, frames: Sequence[int]) -> Corners:
        return Corners([self.ids[frame] for frame in frames], [self.places[frame] for frame in frames])

    def matches(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows, in each of two frames, of the corners that both show."""
        return np.intersect1d(self.ids[first], self.ids[second], assume_unique=True, return_indices=True)[1:]

    def covered(self, frame: int, mask: np.ndarray) -> np.ndarray:
        """The numbers of the corners on or beside a mask [height, width] of the picture."""
        mask = cv2.dilate(reduced(mask), np.ones((_SUBJECT_MARGIN, _SUBJECT_MARGIN), np.uint8))
        size = np.array(mask.shape[::-1])
        columns, rows = (self.places[frame] * size.max() + size / 2).astype(int).clip(0, size - 1).T
        return self.ids[frame][mask[rows, columns] > 0]

    def before(self, ends: np.ndarray) -> Corners:
        """Each corner up to the frame that `ends` [count] gives it."""
        kept = [frame < ends[ids] for frame, ids in enumerate(self.ids)]
        return Corners(*([rows[own] for rows, own in zip(x, kept, strict=True)] for x in (self.ids, self.places)))

    def key_frames(self) -> list[int]:
        """As few as show all of the camera's movement, with the first and the last."""
        keys = [0]
        for frame in range(1, len(self) - 1):
            before, after = self.matches(keys[-1], frame + 1)
            shifts = np.linalg.norm(self.places[frame + 1][after] - self.places[keys[-1]][before], axis=1)
            most = max(len(self.ids[keys[-1]]), len(self.ids[frame + 1]))
            if len(shifts) < _KEY_OVERLAP * most or (shifts > _KEY_SHIFT).sum() > len(shifts) / 2:
                keys.append(frame)
        return sorted({*keys, len(self) - 1})


def reduced(picture: np.ndarray, side: int = SIDE) -> np.ndarray:
    height, width = picture.shape[:2]
    scale = min(1, side / max(width, height))
    return resize(picture, max(round(width * scale), 1), max(round(height * scale), 1))


def track_corners(greys: Iterable[np.ndarray]) -> tuple[Corners, list[Change]]:
    """From `reduced` grey pictures. Also how much changes before each picture but the first."""
    all_ids: list[np.ndarray] = []
    all_places: list[np.ndarray] = []
    changes = []
    ids = np.zeros(0, np.int32)
    pixels = np.zeros((0, 2), np.float32)
    count = filled = 0
    before = None
    for frame, grey in enumerate(greys):
        if before is not None:
            pixels, kept = _followed(before, grey, pixels)
            changes.append(change_between(before, grey, kept))
            ids, pixels = ids[kept], pixels[kept]
        if len(ids) < _REFILL_SHARE * filled or frame % _REFILL_FRAMES == 0:
            fresh = _new_corners(grey, pixels)
            ids = np.r_[ids, np.arange(count, count + len(fresh), dtype=np.int32)]
            pixels = np.vstack([pixels, fresh])
            count += len(fresh)
            filled = len(ids)
        size = np.array(grey.shape[::-1], np.float32)
        all_ids.append(ids)
        all_places.append((pixels + 0.5 - size / 2) / size.max())
        before = grey
    return Corners(all_ids, all_places), changes


def _new_corners(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    # On a plain wall the best corners are only noise.
    free = cv2.compare(cv2.cornerMinEigenVal(grey, 5), _MIN_EIGENVALUE, cv2.CMP_GT)
    for corner in known.round().astype(int).tolist():
        cv2.circle(free, corner, _SPACING, 0, cv2.FILLED)
    wanted = _MAX_CORNERS - len(known)
    found = cv2.goodFeaturesToTrack(grey, wanted, 1e-3, _SPACING, mask=free, blockSize=5) if wanted > 0 else None
    return np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def _followed(before: np.ndarray, after: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners went, and which of them stay in the picture and track back to their start."""
    if not len(pixels):
        return pixels, np.zeros(0, bool)
    options = {"winSize": _WINDOW, "maxLevel": _PYRAMID_LEVELS}
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, pixels, None, **options)
    back = cv2.calcOpticalFlowPyrLK(after, before, moved, None, **options)[0]
    moved = moved.reshape(-1, 2)
    margin = _WINDOW[0] // 2
    is_inside = ((moved > margin) & (moved < np.subtract(after.shape[::-1], margin + 1))).all(1)
    returns = np.linalg.norm(back.reshape(-1, 2) - pixels, axis=1) < _MAX_ROUND_TRIP_ERROR
    return moved, found.ravel().astype(bool) & is_inside & returns
